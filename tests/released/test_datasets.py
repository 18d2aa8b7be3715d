"""Datasets and a recording that 0.1.0 wrote. Never write them again.

Each in `datasets/` has the journal of a killed run beside it, and `datasets/merged/` has what
`merge` made of the two. They are bundled timings, but for a user's kernel, whose times are made up.
"""

import csv
import json
import shutil

import pytest

from gemmpick import dataset
from tests.released.stored import HERE, assert_nothing_lost, kept

CONTENTS = json.loads((HERE / "datasets.json").read_text())


@pytest.mark.parametrize("path", CONTENTS)
def test_it_is_read_as_it_was(path):
    read = dataset.load([HERE / path])
    # Selectors know their training data by the digest.
    found = {"problems": len(read.problems), "rows": len(read.rows), "digest": read.digest()}
    assert found == CONTENTS[path]


@pytest.mark.parametrize("name", ["dense", "grouped_mm", "experts", "block_scaled_mm", "keys"])
def test_merging_keeps_every_cell_of_it_and_of_its_journal(name, command):
    command("merge", HERE / f"datasets/{name}.parquet", "--out", "merged.parquet")
    assert_nothing_lost(HERE / f"datasets/merged/{name}.parquet", "merged.parquet")


@pytest.mark.parametrize("path", [path for path in CONTENTS if path.startswith("data_folder")])
def test_merging_keeps_every_cell_of_what_tune_measured(path, command):
    command("merge", HERE / path, "--out", "merged.parquet")
    assert_nothing_lost(HERE / path, "merged.parquet")


@pytest.mark.parametrize("operation", ["dense", "grouped_mm", "block_scaled_mm"])
def test_a_recording_lists_the_problems_that_it_did(operation, command, tmp_path):
    shutil.copy(HERE / "recording/recording.csv", tmp_path)
    listing = command("workloads", "recording.csv", "--csv", "--operation", operation)
    old, new = (
        list(csv.DictReader(text.splitlines()))
        for text in ((HERE / f"recording/{operation}.csv").read_text(), listing)
    )
    assert kept(old, new) == old
