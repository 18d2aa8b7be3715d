"""The names that a released manual shows. A later release may add, but not remove or change.

Each line of interface.txt is `NAME: POSITIONAL... | NAMED...`. A parameter that may be left out
has `=` and its default, or `=?` where that is an object. `_` is a parameter whose name the manual
does not show. Of a command's, `--flag` takes no value and `...` may be repeated.
"""

import inspect
import json
import tomllib
from fnmatch import fnmatchcase
from pkgutil import resolve_name

import pytest
from typer.main import get_command

import gemmpick
from gemmpick import experiments, selector
from gemmpick.cli import build_app
from tests.conftest import ROOT
from tests.released.stored import HERE

RELEASED = dict(line.split(":", 1) for line in (HERE / "interface.txt").read_text().splitlines())
SUMMARY = "problems efficiency speedup by"
RESULTS = {
    "TrainResult": "selector evaluation run_id path",
    "Evaluation": f"{SUMMARY} scored_on prediction_error hit_rate baselines",
    "CollectResult": "paths measured remaining outcomes",
    "TuneResult": "promoted selector path version run_id audit workload",
    "BenchResult": f"{SUMMARY} wrong failed partial results",
    "Registration": "name version run_id",
    "Estimate": "steps worthwhile notes",
}
VARIABLES = "ENABLE STRICT DISABLE SELECTOR TIME_PICKS BATCH_INVARIANT"


def learn():
    import triton

    @gemmpick.autotune([triton.Config({})], key=[])
    @triton.jit
    def kernel():
        pass

    return kernel.learn


def of_callable(name):
    function = learn() if name == "kernel.learn" else resolve_name(name)
    positional, named = [], []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_POSITIONAL:
            positional.append(f"*{each.name}=")
        elif each.kind is not each.VAR_KEYWORD:
            word = each.name if each.default is each.empty else f"{each.name}={each.default}"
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


def is_kept(old, words):
    return any(old in ("_", word) or fnmatchcase(word, old.replace("?", "*")) for word in words)


def breaches(released, positional, named):
    old_positional, old_named = (part.split() for part in released.split("|"))
    if positional == ["VALUE..."] and set(old_positional) == {"VALUE"}:  # it takes any number
        positional = old_positional
    moved = [old for at, old in enumerate(old_positional) if not is_kept(old, positional[at:][:1])]
    gone = [old for old in old_named if not is_kept(old, named)]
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


def test_a_pick_takes_the_variants_keywords_and_is_an_instance():
    variant = {"scale": "tensor", "out_dtype": "float16", "fast_accum": True, "preshuffled": False}
    instance = selector.pick(
        16, 4096, 768, dtype="float8_e4m3fn", gpu="H100", alignment=(16,) * 3, tf32=False, **variant
    )
    assert isinstance(instance, gemmpick.Instance)
    assert {instance: 1}[instance] and str(instance) == instance.name
    assert isinstance(instance.family, str) and isinstance(instance.params, dict)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_has_its_fields(name):
    """Read from its class, since some runs need a GPU."""
    result = getattr(experiments, name)
    fields = set(dir(result))
    for each in result.__mro__[:-1]:
        fields |= {*inspect.get_annotations(each), *each.__init__.__code__.co_names}
    assert {*RESULTS[name].split(), "as_dict"} <= fields


def test_an_evaluation_has_its_fields():
    pytest.importorskip("xgboost")
    result = experiments.evaluate(HERE / "datasets/dense.parquet", HERE / "selectors/dense.json")
    shown = result.as_dict()
    assert set(shown) >= {
        *("problems", "scored_on", "first_choice_untimed", "first_choice_failed", "unscored"),
        *("by", "worst"),
    }
    for figures, names in {
        "efficiency": ("mean", "p10", "p1", "min"),
        "speedup": ("geomean", "min", "share_slower"),
        "prediction_error": ("median", "p90"),
    }.items():
        assert all(getattr(getattr(result, figures), x) == shown[figures][x] for x in names)
    assert shown["speedup"]["tuned_geomean"] >= 1
    assert set(result.by) >= {"layout", "dtype", "shape_class"}


def test_an_estimate_and_a_pick_print_their_fields(command):
    config = ROOT / ".ci/inputs/config.json"
    estimate = json.loads(command("estimate", config, "--gpu", "H100", "--tokens", 8, "--json"))
    [step] = estimate["steps"]
    assert set(step) >= {"tokens", "torch_us", "picked_us", "speedup", "reached", "layers"}
    pick = json.loads(command("pick", 16, 50257, 768, "--gpu", "H100", "--json"))
    assert 0 < pick["predicted_us"] <= pick["torch_us"]


def test_the_variables_are_in_the_reference():
    """Another test holds that page to the code."""
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in VARIABLES.split() if f"`GEMMPICK_{name}`" not in reference] == []


def test_the_extras_are_there():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(project["optional-dependencies"]) >= {"gpu", "train", "cluster", "peers"}
