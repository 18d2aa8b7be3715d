"""Telling the user which extra a command or function needs."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from gemmpick.core.errors import InputError

_MODULES = {
    # mlflow-skinny is `mlflow` too, and comes without sqlalchemy.
    "train": (
        *("pandas", "pyarrow", "sklearn", "xgboost"),
        *("mlflow", "sqlalchemy", "matplotlib", "jinja2"),
    ),
    "gpu": ("torch", "triton", "pandas", "pyarrow", "pynvml"),
    "cluster": ("ray",),
}


def require(*extras: str) -> None:
    needed = dict.fromkeys(module for extra in extras for module in _MODULES[extra])
    if missing := [module for module in needed if find_spec(module) is None]:
        line = shlex.join([sys.executable, "-m", "pip", "install", _requirement(extras)])
        raise InputError(f"this needs {', '.join(missing)}. Run: {line}")


def _requirement(extras: tuple[str, ...]) -> str:
    from importlib.metadata import distributions

    # pip adds extras to an installed copy, wherever that came from, and fetches no other.
    installed = any(distributions(name="gemmpick"))
    return f"{'gemmpick' if installed else Path(__file__).parents[2]}[{','.join(extras)}]"
