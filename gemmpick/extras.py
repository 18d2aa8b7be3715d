"""Checking that a command has its extras, and providing XGBoost, which no extra can name.

pip lets one package overwrite another's files. The wheel `xgboost-cpu` overwrites an installed
`xgboost`, which then loses CUDA. The wheel `xgboost` brings NCCL for one major version of CUDA,
which overwrites the NCCL of a torch that was built for another. So whichever is installed is used,
and with neither, `xgboost-cpu` goes into a folder of gemmpick's own.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from gemmpick.core.errors import InputError

_MODULES = {
    # mlflow-skinny is `mlflow` too, and comes without sqlalchemy.
    "train": ("pandas", "pyarrow", "sklearn", "mlflow", "sqlalchemy", "matplotlib", "jinja2"),
    "gpu": ("torch", "triton", "pandas", "pyarrow", "pynvml"),
    "cluster": ("ray",),
}
_PIP_INSTALL = (sys.executable, "-m", "pip", "install")
_XGBOOST = "xgboost-cpu>=3" if sys.platform == "linux" else "xgboost>=3"


def require(*extras: str, needs_xgboost: bool = True) -> None:
    needed = dict.fromkeys(module for extra in extras for module in _MODULES[extra])
    if missing := [module for module in needed if find_spec(module) is None]:
        raise InputError(f"this needs {', '.join(missing)}. Run: {install_command(*extras)}")
    if "train" in extras and needs_xgboost:
        import_xgboost()


def install_command(*extras: str) -> str:
    from importlib.metadata import distributions

    # gemmpick is not on PyPI. This environment's pip adds extras to the installed copy, wherever
    # that came from; any other pip would look the name up.
    source = "gemmpick" if any(distributions(name="gemmpick")) else Path(__file__).parents[1]
    return shlex.join([*_PIP_INSTALL, f"{source}[{','.join(extras)}]"])


def import_xgboost() -> None:
    """After this, `import xgboost` works."""
    if find_spec("xgboost") is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gemmpick")
        folder = cache / f"xgboost-{sysconfig.get_config_var('SOABI')}"
        if not folder.exists():
            _download_xgboost(folder)
        sys.path.append(str(folder))
        try:
            import_module("xgboost")
        finally:
            sys.path.remove(str(folder))
    import xgboost

    if int((version := xgboost.__version__).split(".")[0]) < 3:
        raise InputError(f"training needs XGBoost 3 or later, and {version} is installed")


def _download_xgboost(folder: Path) -> None:
    warnings.warn(f"XGBoost is not installed, so pip downloads a copy into {folder}", stacklevel=5)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "packages")
        options = "--no-deps", "--only-binary=:all:", f"--target={draft}"
        pip = subprocess.run([*_PIP_INSTALL, *options, _XGBOOST], capture_output=True, text=True)
        if pip.returncode:
            cause = pip.stderr.strip().rpartition("\n")[2]
            raise InputError(
                f"XGBoost could not be downloaded: {cause}. Install it into this environment, as "
                f"with `pip install {_XGBOOST!r}`, or with `uv pip` where there is no pip"
            )
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # or else another process has just downloaded it
                raise
