"""The `gemmpick` command."""

import importlib
import inspect
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from gemmpick.cli import commands
from gemmpick.core.errors import InputError
from gemmpick.report.text import printable

_NAMES = [module.name for module in pkgutil.iter_modules(commands.__path__)]
_EXAMPLE = "Example: "
_UNWRAPPED = "\b\n"  # click's mark for a paragraph whose lines must stay as they are


def build_app() -> typer.Typer:
    """Every command. `main` builds less where it can, to start sooner."""
    app = _group()
    for name in _NAMES:
        _add(app, name)
    return app


def _app(**settings: Any) -> typer.Typer:
    return typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, **settings
    )


def _group(epilog: str = "") -> typer.Typer:
    purpose = "Pick the fastest GEMM kernel for a shape, with no tuning."
    app = _app(help=purpose, epilog=epilog, no_args_is_help=True)
    app.callback()(lambda: None)
    return app


def _command(name: str) -> Callable[..., None]:
    return importlib.import_module(f"{commands.__name__}.{name}").command


def _add(app: typer.Typer, name: str) -> None:
    text = inspect.getdoc(_command(name)) or ""
    app.command(name, help=text.replace(_EXAMPLE, _UNWRAPPED + _EXAMPLE))(_command(name))


def _overview() -> typer.Typer:
    """The top-level help. Its commands have no options, which typer is slow to build."""
    texts = {name: inspect.getdoc(_command(name)) or "" for name in _NAMES}
    examples = [f"  {text.rpartition(_EXAMPLE)[2]}" for text in texts.values()]
    app = _group(epilog=_UNWRAPPED + "\n".join(["Examples:", *examples]))
    for name, text in texts.items():
        app.command(name, short_help=text.partition("\n")[0])(lambda: None)
    return app


def _run(arguments: list[str]) -> None:
    if arguments in ([], ["--help"]):
        _overview()(arguments, prog_name="gemmpick")
    elif (name := arguments[0]) in _NAMES:
        # With no group above it, typer answers --help before it loads pydantic.
        _add(app := _app(), name)
        app(arguments[1:], prog_name=f"gemmpick {name}")
    else:
        build_app()(arguments, prog_name="gemmpick")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(message)}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # XGBoost's threads spin as they wait, which is several times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        _run(sys.argv[1:])
    except InputError as error:
        sys.exit(printable(f"error: {error}"))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(printable(f"error: {place}{error.strerror or error}"))
