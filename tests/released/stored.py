"""Reading what a release stored, without gemmpick."""

import json
from pathlib import Path

import pyarrow.parquet as pq

HERE = Path(__file__).parent


def json_lines(path):
    return list(map(json.loads, path.read_text().splitlines()))


def picks_of(name):
    """Each has the keywords of `rank_for`, the names that it gave, and any predicted times."""
    return json_lines(HERE / "selectors" / f"{name}.picks.jsonl")


def kept(old, new):
    """`new`, less the keys that a later release has added."""
    if isinstance(old, dict):
        return {key: kept(old[key], new[key]) for key in old}
    if isinstance(old, list):
        return [kept(*pair) for pair in zip(old, new, strict=True)]
    return new


def header_and_rows(dataset):
    header = json.loads(pq.read_metadata(dataset).metadata[b"gemmpick"])
    del header["version"]
    return [header, pq.read_table(dataset).to_pylist()]


def assert_nothing_lost(old_dataset, new_dataset):
    old = header_and_rows(old_dataset)
    assert kept(old, header_and_rows(new_dataset)) == old
