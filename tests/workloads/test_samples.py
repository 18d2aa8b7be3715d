"""Files that other people saved, against counts that were made apart from this code."""

import csv
import io
from collections import Counter

import pytest

from gemmpick.core.errors import InputError
from gemmpick.workloads import read_workload
from gemmpick.workloads.instance_table import read_instance_table
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.spreadsheet import write_csv


def sources(folder):
    with (folder / "SOURCES.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def totals(workload):
    return sum(workload.counts.values()), len(Listing(workload.entries))


def test_samples(shared):
    folder = shared / "formats/samples"
    for source in sources(folder):
        path = folder / source["file"]
        if source["gemm_records"] == "0":
            with pytest.raises(InputError, match="not understood"):
                read_workload([path])
            continue
        workload = read_workload([path], layout="cc", dtype="float64")
        assert totals(workload) == (int(source["gemm_records"]), int(source["distinct_problems"]))
        first = source["first_record_m,n,k,batch,layout,dtype"].replace("?,?", "cc,float64")
        assert ",".join(map(str, workload.entries[0].problem[:6])) == first, path.name


def test_shapes(shared):
    folder = shared / "formats/shapes"
    for source in sources(folder):
        assert totals(read_workload([folder / source["file"]]))[1] == int(source["distinct_rows"])


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("000", (302, 149)), ("001", (18, 17)), ("003", (15, 15)), ("004", (193, 103))],
)
def test_saved_web_pages_and_their_listings(shared, read, prefix, expected):
    workload = read_workload(list(shared.glob(f"seeds/{prefix}_*")))
    assert totals(workload) == expected
    listed = io.StringIO()
    listing = Listing(workload.entries)
    write_csv(listed, listing.columns, listing)
    assert read(listed.getvalue()).counts == workload.counts


def test_migraphx_table(shared):
    instances = read_instance_table(next(shared.glob("seeds/002_*")))
    assert Counter(each.layout for each in instances) == {"rr": 19, "rc": 13, "cr": 19, "cc": 19}
    assert instances[0][:7] == ("rr", "float16", 0, 256, 128, 32, 256)
    assert [each.index for each in instances if each.layout == "rc"] == list(range(13))
    assert len({each[3:6] for each in instances}) == 10
    assert len({each[3:7] for each in instances}) == 13
