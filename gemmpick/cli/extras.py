"""Telling the user which extra a command needs."""

from importlib.util import find_spec

from gemmpick.problem import InputError

_MODULES = {
    "train": ("pandas", "pyarrow", "sklearn", "xgboost", "mlflow", "matplotlib"),
    "gpu": ("torch", "triton", "pandas", "pyarrow", "pynvml"),
    "cluster": ("ray",),
}


def require(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise InputError(
            f"this command needs {', '.join(missing)}. In gemmpick's checkout, run: "
            f"pip install '.[{extra}]'"
        )
