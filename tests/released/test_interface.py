"""What has been released stays: a later release may add, but not remove or change.

Each line of interface.txt is `NAME: POSITIONAL... | NAMED...`. A parameter that may be left out
has `=` and its default. Of a command's, `--flag` takes no value and `...` may be repeated.
"""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest
from typer.main import get_command

from gemmpick import selector
from gemmpick.cli import build_app

LINES = (Path(__file__).parent / "interface.txt").read_text().splitlines()
RELEASED = dict(line.split(":", 1) for line in LINES)


def of_callable(name):
    positional, named = [], []
    for each in inspect.signature(resolve_name(name)).parameters.values():
        if each.kind is each.VAR_KEYWORD:
            named.append("**=")
            continue
        assert each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        # A tuple of defaults may gain fields.
        default = type(each.default).__name__ if isinstance(each.default, tuple) else each.default
        word = each.name if default is each.empty else f"{each.name}={default}"
        (named if each.kind is each.KEYWORD_ONLY else positional).append(word)
    return positional, named


def of_command(name):
    positional, named = [], []
    for each in get_command(build_app()).commands[name.removeprefix("gemmpick ")].params:
        form = "..." * (each.multiple or each.nargs == -1)
        form += "" if each.required else f"={each.default}"
        if not each.opts[0].startswith("-"):
            positional.append(f"VALUE{form}")
        else:
            named += [f"{flag}{'' if each.is_flag else ':VALUE'}{form}" for flag in each.opts]
    return positional, named


def breaches(released, positional, named):
    old_positional, old_named = (part.split() for part in released.split("|"))
    moved = [word for at, word in enumerate(old_positional) if positional[at : at + 1] != [word]]
    gone = [word for word in old_named if word not in named]
    added = positional[len(old_positional) :] + [word for word in named if word not in old_named]
    return moved + gone + [word for word in added if "=" not in word]


@pytest.mark.parametrize("name", RELEASED)
def test_it_is_called_as_it_was(name):
    describe = of_command if " " in name else of_callable
    assert breaches(RELEASED[name], *describe(name)) == []


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ("a b=1 c=2 | y=4 x=3", []),
        ("a b=1 c | x=3 y", ["c", "y"]),
        ("b=1 a | x=3", ["a", "b=1"]),
        ("a b=2 | x=4", ["b=1", "x=3"]),
        ("a |", ["b=1", "x=3"]),
    ],
)
def test_only_what_may_be_left_out_may_be_added(today, expected):
    assert breaches("a b=1 | x=3", *(part.split() for part in today.split("|"))) == expected


def test_a_pick_is_an_instance():
    instance = selector.pick(16, 50257, 768, gpu="H100")
    assert isinstance(instance, resolve_name("gemmpick.Instance"))
    assert {instance: 1}[instance] and str(instance) == instance.name
    assert isinstance(instance.family, str) and isinstance(instance.params, dict)
