"""A selector as an MLflow model: its JSON file and gemmpick's source, with no pickle.

Stored models import `SelectorModel` from this module, so neither can be renamed.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from zipfile import ZIP_DEFLATED, ZipFile

from gemmpick import selector
from gemmpick.core.errors import InputError
from gemmpick.selector.file import SelectorFile

if TYPE_CHECKING:
    from mlflow.models import ModelSignature
    from pandas import DataFrame

_SIZES = ("m", "n", "k")
# pick's keywords, with their defaults as MLflow's parameters. Empty text leaves it to `pick`.
_KEYWORDS: dict[str, str | int | bool] = {
    **{"layout": "rc", "dtype": "bfloat16", "batch": 1},
    **dict.fromkeys(("gpu", "alignment", "scale", "out_dtype"), ""),
    **dict.fromkeys(("bias", "fast_accum", "tf32", "preshuffled"), False),
}
_KEY_PREFIX = "key_"  # of a key's column in a table of timings
_LOADER_MODULE = "gemmpick_loader"
_LOADER = '''\
"""Loads the selector with the gemmpick that is installed, or else with the one that saved it."""

import sys
from importlib.util import find_spec
from pathlib import Path

if find_spec("gemmpick") is None:
    sys.path.append(str(Path(__file__).with_name("gemmpick.zip")))

from gemmpick.experiments.pyfunc import SelectorModel as _load_pyfunc
'''


def save(file: SelectorFile, folder: Path) -> None:
    """The model brings its own source, so that MLflow can build its environment from an index."""
    from mlflow import __version__, pyfunc

    package = Path(__file__).parents[1]
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # With an example, MLflow would load the model, and leave its folder in `sys.path`.
        warnings.filterwarnings("ignore", ".*input example was not provided")
        data, loader, source = (
            Path(scratch, name)
            for name in ("selector.json", f"{_LOADER_MODULE}.py", "gemmpick.zip")
        )
        data.write_bytes(file.to_json().encode())
        loader.write_text(_LOADER, encoding="utf-8")
        with ZipFile(source, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
            for module in sorted(package.rglob("*.py")):
                archive.write(module, module.relative_to(package.parent))
        needed = [f"{name}=={metadata.version(name)}" for name in ("numpy", "pandas")]
        pyfunc.save_model(
            folder,
            loader_module=_LOADER_MODULE,
            data_path=str(data),
            code_paths=[str(loader), str(source)],
            signature=_signature(file.keys),
            pip_requirements=[f"mlflow=={__version__}", *needed],
        )


def _signature(keys: tuple[str, ...]) -> ModelSignature:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    picks = Schema([ColSpec("string", "instance"), ColSpec("double", "predicted_us")])
    if keys:
        names = dict.fromkeys([*keys, *(_KEY_PREFIX + name for name in keys)])
        return ModelSignature(Schema([ColSpec(AnyType(), n, required=False) for n in names]), picks)
    kinds = {str: "string", int: "long", bool: "boolean"}
    # With a stricter type, MLflow would refuse or convert the blank cells of a column.
    optional = [ColSpec(AnyType(), name, required=False) for name in _KEYWORDS]
    return ModelSignature(
        Schema([*(ColSpec("long", name) for name in _SIZES), *optional]),
        picks,
        ParamSchema([ParamSpec(n, kinds[type(value)], value) for n, value in _KEYWORDS.items()]),
    )


class SelectorModel:
    def __init__(self, path: str) -> None:
        self.selector = selector.load(path)

    def predict(self, table: DataFrame, params: Mapping[str, Any] | None = None) -> DataFrame:
        """`params` fill in for blank cells. Where the selector has no model, the time is NaN."""
        from pandas import DataFrame

        if table.columns.empty:  # MLflow has dropped every column that the signature lacks
            raise _bad_request(f"the table needs the columns {', '.join(self.selector.file.keys)}")
        picks = []
        for label, row in zip(table.index, table.to_dict("records"), strict=True):
            cells = [*(params or {}).items(), *row.items()]
            try:
                picks.append(self._picked({n: _plain(n, v) for n, v in cells if not _is_blank(v)}))
            except (LookupError, TypeError, ValueError) as error:
                raise _bad_request(f"row {label}: {error}") from None
        picked = DataFrame(picks, table.index, ["instance", "predicted_us"])
        return picked.astype({"predicted_us": float})

    def _picked(self, row: Mapping[str, Any]) -> tuple[str, float]:
        names = self.selector.file.keys or (*_SIZES, *_KEYWORDS)
        columns = {name: name for name in names}
        columns |= {name: _KEY_PREFIX + name for name in names if _KEY_PREFIX + name in row}
        keywords = {name: row[column] for name, column in columns.items() if column in row}
        name = self.selector.pick_for(**keywords).name
        try:
            return name, self.selector.predict_for(**keywords)
        except LookupError:
            return name, math.nan


def _is_blank(cell: object) -> bool:
    import pandas as pd

    return pd.api.types.is_scalar(cell) and (pd.isna(cell) or cell == "")


def _plain(name: str, cell: Any) -> Any:
    """A cell as `pick` takes it. In a column with blanks, pandas turns integers into floats."""
    if name == "alignment":
        return tuple(map(int, cell.split(",") if isinstance(cell, str) else cell))
    if isinstance(_KEYWORDS.get(name), bool):
        if cell not in (True, False):
            raise InputError(f"{name} must be true or false, not {cell!r}")
        return bool(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _bad_request(message: str) -> Exception:
    """MLflow's server answers this with status 400 and the message."""
    from mlflow import MlflowException

    return MlflowException.invalid_parameter_value(message)
