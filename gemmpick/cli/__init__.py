"""The `gemmpick` command."""

import importlib
import pkgutil
import sys
import warnings

import typer

from gemmpick.cli import commands
from gemmpick.problem import InputError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Pick the fastest GEMM kernel for a shape, with no tuning.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(
            importlib.import_module(f"{commands.__name__}.{module.name}").command
        )
    return app


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        build_app()(prog_name="gemmpick")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
