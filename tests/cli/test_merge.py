import pytest

from gemmpick.dataset import load, save
from tests.dataset.samples import SETUP, dataset, sweep, times


@pytest.fixture(autouse=True)
def datasets(tmp_path):
    save(dataset(sweep(1)), tmp_path / "a.parquet")
    save(dataset(sweep(2)), tmp_path / "b.parquet")
    save(dataset(sweep(3), setup=SETUP._replace(method="warm")), tmp_path / "warm.parquet")


@pytest.mark.parametrize("out", ["new/all.parquet", "a.parquet"])
def test_merge(cli, tmp_path, out):
    result = cli("merge", "a.parquet", "b.parquet", "--out", out)
    assert result.stdout == f"{out}: 6 measurements of 3 instances on 2 problems\n"
    assert times(load([tmp_path / out]), "torch") == {1: 10, 2: 10}
    assert not list(tmp_path.rglob("*.journal"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.parquet warm.parquet --out c.parquet", "spaced in a.parquet but warm in warm.parquet"),
        ("a.parquet absent.parquet --out a.parquet", "absent.parquet: there is no such file"),
        ("a.parquet --out b.parquet", "b.parquet has measurements that would be lost"),
    ],
)
def test_a_refusal_changes_no_file(cli, tmp_path, arguments, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("merge", *arguments.split())
    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
