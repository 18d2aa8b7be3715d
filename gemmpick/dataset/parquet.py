"""The dataset file: one flat Parquet table, with the header in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.core.operation import key_names
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset.content import ROW_COLUMNS, TEXT_COLUMNS, TIME_COLUMNS, Conditions, Dataset
from gemmpick.dataset.header import Header, damage_reported
from gemmpick.dataset.records import Outcome
from gemmpick.files import replacing

MAX_ROWS = 50_000_000
_MAGIC = b"PAR1"
_HEADER_KEY = b"gemmpick"
_ROWS_PER_GROUP = 500_000
_TEXT = pa.dictionary(pa.int32(), pa.string())
# A file has the column `key`, a JSON object, or else those of a dense problem.
_DENSE_COLUMNS = {
    **dict.fromkeys(("m", "n", "k", "batch"), pa.int64()),
    **{"layout": _TEXT, "dtype": _TEXT, "bias": pa.bool_(), "alignment": _TEXT},
    **{"scale": _TEXT, "out_dtype": _TEXT},
    **dict.fromkeys(("fast_accum", "tf32", "preshuffled"), pa.bool_()),
}
_SWEEP_COLUMNS = {
    "count": pa.int64(),
    "seconds": pa.float64(),
    "sm_mhz": pa.int32(),
    "throttled": pa.bool_(),
}
_MEASURED = {name: _TEXT if name in TEXT_COLUMNS else pa.float32() for name in ROW_COLUMNS[1:]}


def _problem_columns(has_keys: bool) -> dict[str, Any]:
    return ({"key": _TEXT} if has_keys else _DENSE_COLUMNS) | _SWEEP_COLUMNS


def save(dataset: Dataset, path: Path) -> None:
    """Write the dataset. A reader finds the old file or the new one, never a part."""
    header = Header(dataset.gpu, dataset.versions, dataset.method, dataset.instances, dataset.code)
    described = zip(dataset.problems, dataset.counts.tolist(), dataset.conditions, strict=True)
    columns = _problem_columns(bool(key_names(dataset.problems)))
    schema = pa.schema({"problem": pa.int32()} | columns | _MEASURED)
    facts = [_flat(problem) | {"count": n} | sweep._asdict() for problem, n, sweep in described]
    problems = pa.Table.from_pylist(facts, pa.schema(columns))
    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            compression_level=9,
            use_dictionary=[name for name in schema.names if name not in TIME_COLUMNS],
            use_byte_stream_split=list(TIME_COLUMNS),
            write_page_checksum=True,
        ) as writer,
    ):
        for start in range(0, len(dataset.rows), _ROWS_PER_GROUP):
            rows = dataset.rows.iloc[start : start + _ROWS_PER_GROUP]
            table = problems.take(rows["problem"].to_numpy())
            for name in ROW_COLUMNS:
                table = table.append_column(name, pa.array(rows[name], from_pandas=True))
            writer.write_table(table.select(schema.names).cast(schema))
        writer.add_key_value_metadata({_HEADER_KEY: header.encoded()})


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # looking into a pipe would consume its first bytes
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def is_dataset(path: Path) -> bool:
    if not is_parquet(path):
        return False
    with opened(path) as file:
        return _HEADER_KEY in (file.metadata.metadata or {})


@contextmanager
def opened(path: Path) -> Iterator[pq.ParquetFile]:
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            if file.metadata.num_rows > MAX_ROWS:
                raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
            yield file
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{path} is cut off or damaged: {cause}") from error


def read(path: Path) -> Dataset:
    """All the rows of a file that `is_dataset`, those of outdated code too."""
    with opened(path) as file:
        header = Header.decoded(file.metadata.metadata[_HEADER_KEY], path)
        own = _problem_columns("key" in file.schema_arrow.names)
        if missing := [
            name for name in (*own, *ROW_COLUMNS) if name not in file.schema_arrow.names
        ]:
            raise InputError(f"{path} is damaged: it has no column {missing[0]!r}")
        rows = file.read(ROW_COLUMNS).to_pandas()
        _, firsts, rows["problem"] = np.unique(rows["problem"], True, True)
        # A column at a time, since each is as long as the table.
        firsts = pa.array(firsts, pa.int64())
        columns = [file.read([name])[name].take(firsts).to_pylist() for name in own]
    with damage_reported(path, "its table"):
        for outcome in rows["outcome"].unique():
            Outcome(outcome)
        facts = [dict(zip(own, one, strict=True)) for one in zip(*columns, strict=True)]
        return Dataset(
            problems=[_problem(one) for one in facts],
            counts=np.array([one["count"] for one in facts]),
            rows=rows,
            conditions=[Conditions(*(one[name] for name in Conditions._fields)) for one in facts],
            **header._asdict(),
        ).tidied()


def _flat(problem: Problem | Key) -> dict[str, Any]:
    if isinstance(problem, Key):
        return {"key": json.dumps(problem.as_dict())}
    alignment = problem.alignment and ",".join(map(str, problem.alignment))
    return problem._asdict() | problem.variant._asdict() | {"alignment": alignment}


def _problem(flat: dict[str, Any]) -> Any:
    if "key" in flat:
        return Key.checked(json.loads(flat["key"]))
    return Problem.checked(
        **{name: flat[name] for name in ("m", "n", "k", "batch", "layout", "dtype", "bias")},
        alignment=flat["alignment"] and [int(size) for size in flat["alignment"].split(",")],
        variant=Variant(*(flat[name] for name in Variant._fields)),
    )
