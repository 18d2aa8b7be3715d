import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset import Measurement, Outcome, Sweep, header, load, save
from tests.dataset.samples import SETUP, SMALL, dataset, sweep

UNUSUAL = Sweep(
    Problem.checked(
        7, 2**35, 9, 3, "cr", "float8_e4m3fn", True, (16, 4, 2), Variant("row", "bfloat16", True)
    ),
    (
        Measurement("large", Outcome.CRASHED, None, None, "t1", "illegal access\n«here»"),
        Measurement("small", Outcome.OK, 2.5, 2.75, "t1"),
        Measurement("torch", Outcome.TIMED_OUT, None, None, "v1"),
    ),
    count=12,
    seconds=0.3,
    sm_mhz=1980,
    throttled=True,
)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "d.parquet"
    save(dataset(sweep(8, 1.1), UNUSUAL), path)
    return path


def test_everything_comes_back(saved):
    loaded = load([saved])
    assert next(loaded.sweeps()) == UNUSUAL
    assert list(loaded.sweeps()) == list(dataset(sweep(8, 1.1), UNUSUAL).sweeps())
    assert (loaded.gpu, loaded.versions, loaded.method) == SETUP
    assert tuple(loaded.instances["small"]) == tuple(SMALL)
    assert loaded.family_digests() == {"tiled": "t1", "vendor": "v1"}


def test_pandas_reads_one_flat_table(saved):
    row = pd.read_parquet(saved).query("instance == 'small' and m == 7").iloc[0]
    assert (row["n"], row["layout"], row["alignment"], row["time_us"]) == (
        2**35,
        "cr",
        "16,4,2",
        2.5,
    )


def test_digest_follows_content_alone(saved):
    digest = load([saved]).digest()
    reordered = UNUSUAL._replace(measurements=UNUSUAL.measurements[::-1], seconds=9.0)
    upgraded = SETUP._replace(versions={"driver": "999"})
    assert dataset(reordered, sweep(8, 1.1), setup=upgraded).digest() == digest
    for other in sweep(8, 1.2), sweep(9, 1.1), sweep(8, 1.1, count=2):
        assert dataset(other, UNUSUAL).digest() != digest


def test_a_wrong_result_has_no_time():
    wrong = sweep(8)._replace(measurements=(Measurement("small", Outcome.WRONG, 0.1, 0.1),))
    assert dataset(wrong).rows[["time_us", "score_us"]].isna().all(axis=None)


def test_missing_and_empty_files(tmp_path):
    path = tmp_path / "d.parquet"
    with pytest.raises(InputError, match="no such file"):
        load([path])
    path.touch()
    with pytest.raises(InputError, match="is empty"):
        load([path])
    save(dataset(), path)
    with pytest.raises(InputError, match="is empty"):
        load([path])


@pytest.mark.parametrize("length", [4, 100, -1, -500])
def test_cut_off_file(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(InputError, match="cut off"):
        load([saved])


def test_a_changed_bit_in_a_time_is_noticed(saved):
    group = pq.read_metadata(saved).row_group(0)
    column = group.column(pq.read_schema(saved).names.index("time_us"))
    content = bytearray(saved.read_bytes())
    content[column.data_page_offset + column.total_compressed_size - 1] ^= 1
    saved.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load([saved])


def test_newer_format(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(header, "FORMAT_VERSION", 2)
        save(dataset(sweep(8)), saved)
    with pytest.raises(InputError, match=r"format 2.*format 1: upgrade"):
        load([saved])


@pytest.mark.parametrize(
    ("names", "unwanted"),
    [("Sweep", "pandas pyarrow numpy"), ("Recorder, load", "torch triton xgboost mlflow")],
)
def test_imports_stay_light(names, unwanted):
    script = f"import sys; from gemmpick.dataset import {names}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(unwanted.split()) & set(loaded)
