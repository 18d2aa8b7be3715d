"""The dataset file: one flat Parquet table, with the header in its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gemmpick.dataset.content import ROW_COLUMNS, TEXT_COLUMNS, TIME_COLUMNS, Conditions, Dataset
from gemmpick.dataset.header import Header, damage_reported
from gemmpick.dataset.records import Outcome
from gemmpick.files import replacing
from gemmpick.problem import InputError, Problem, Variant

MAX_ROWS = 50_000_000
_MAGIC = b"PAR1"
_HEADER_KEY = b"gemmpick"
_ROWS_PER_GROUP = 500_000
_TEXT = pa.dictionary(pa.int32(), pa.string())
_PROBLEM_COLUMNS = {
    **dict.fromkeys(("m", "n", "k", "batch"), pa.int64()),
    **{"layout": _TEXT, "dtype": _TEXT, "bias": pa.bool_(), "alignment": _TEXT},
    **{"scale": _TEXT, "out_dtype": _TEXT},
    **dict.fromkeys(("fast_accum", "tf32", "preshuffled"), pa.bool_()),
    **{"count": pa.int64(), "seconds": pa.float64(), "sm_mhz": pa.int32(), "throttled": pa.bool_()},
}
_SCHEMA = pa.schema(
    {"problem": pa.int32()}
    | _PROBLEM_COLUMNS
    | {name: _TEXT if name in TEXT_COLUMNS else pa.float32() for name in ROW_COLUMNS[1:]}
)


def save(dataset: Dataset, path: Path) -> None:
    """Write the dataset. A reader finds the old file or the new one, never a part."""
    header = Header(dataset.gpu, dataset.versions, dataset.method, dataset.instances, dataset.code)
    described = zip(dataset.problems, dataset.counts.tolist(), dataset.conditions, strict=True)
    problems = pa.Table.from_pylist(
        [_flat(*facts) for facts in described], pa.schema(_PROBLEM_COLUMNS)
    )
    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(
            file,
            _SCHEMA,
            compression="zstd",
            compression_level=9,
            use_dictionary=[name for name in _SCHEMA.names if name not in TIME_COLUMNS],
            use_byte_stream_split=list(TIME_COLUMNS),
            write_page_checksum=True,
        ) as writer,
    ):
        for start in range(0, len(dataset.rows), _ROWS_PER_GROUP):
            rows = dataset.rows.iloc[start : start + _ROWS_PER_GROUP]
            table = problems.take(rows["problem"].to_numpy())
            for name in ROW_COLUMNS:
                table = table.append_column(name, pa.array(rows[name], from_pandas=True))
            writer.write_table(table.select(_SCHEMA.names).cast(_SCHEMA))
        writer.add_key_value_metadata({_HEADER_KEY: header.encoded()})


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # looking into a pipe would eat its first bytes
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
        if missing := [name for name in _SCHEMA.names if name not in file.schema_arrow.names]:
            raise InputError(f"{path} is damaged: it has no column {missing[0]!r}")
        rows = file.read(ROW_COLUMNS).to_pandas()
        _, firsts, rows["problem"] = np.unique(rows["problem"], True, True)
        # A column at a time, since each is as long as the table.
        firsts = pa.array(firsts, pa.int64())
        columns = [file.read([name])[name].take(firsts).to_pylist() for name in _PROBLEM_COLUMNS]
    with damage_reported(path, "its table"):
        for outcome in rows["outcome"].unique():
            Outcome(outcome)
        facts = [
            dict(zip(_PROBLEM_COLUMNS, one, strict=True)) for one in zip(*columns, strict=True)
        ]
        return Dataset(
            *header[:4],
            problems=[_problem(one) for one in facts],
            counts=np.array([one["count"] for one in facts]),
            rows=rows,
            conditions=[Conditions(*(one[name] for name in Conditions._fields)) for one in facts],
            code=header.code,
        ).tidied()


def _flat(problem: Problem, count: int, conditions: Conditions) -> dict[str, Any]:
    alignment = problem.alignment and ",".join(map(str, problem.alignment))
    fields = problem._asdict() | problem.variant._asdict() | conditions._asdict()
    return fields | {"alignment": alignment, "count": count}


def _problem(flat: dict[str, Any]) -> Problem:
    return Problem.checked(
        **{name: flat[name] for name in Problem._fields[:7]},
        alignment=flat["alignment"] and [int(size) for size in flat["alignment"].split(",")],
        variant=Variant(*(flat[name] for name in Variant._fields)),
    )
