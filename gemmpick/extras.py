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
        raise InputError(f"this needs {', '.join(missing)}. Run: {install_command(*extras)}")


def install_command(*extras: str) -> str:
    from importlib.metadata import distributions

    # gemmpick is not on PyPI. This environment's pip adds extras to the installed copy, wherever
    # that came from; any other pip would look the name up.
    source = "gemmpick" if any(distributions(name="gemmpick")) else Path(__file__).parents[1]
    return shlex.join([sys.executable, "-m", "pip", "install", f"{source}[{','.join(extras)}]"])
