import io

import pytest

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.experiments.api.inputs import problems_in
from gemmpick.workloads import read_workload
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.spreadsheet import write_csv

KEY = {"operation": "grouped_mm", "rows": 4096, "layout": "rr"}


@pytest.fixture
def read(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_text(text, encoding)
        return read_workload([tmp_path / "a.csv"])

    return run


def keys_in(workload):
    return [(key.as_dict(), calls) for key, calls in workload.counts.items() if key.key_names]


def test_a_spreadsheets_copy_reads_as_the_plain_table(read):
    plain = read("key_operation,key_rows,key_layout,count\ngrouped_mm,4096,rr,2\n")
    header = "Key_Operation;Key_Rows;Key_Layout;Count;Owner"
    found = read(f"Layers\r\n\r\n{header}\r\ngrouped_mm;4096,0;rr;2;me\r\n", "utf-8-sig")
    assert keys_in(plain) == keys_in(found) == [(KEY, 2)]
    assert found.notes[-1].endswith("columns not read: 'owner'")


def test_one_table_holds_dense_problems_and_keys_of_several_operations(read):
    found = read(
        "m,n,k,layout,dtype,key_operation,key_rows,key_layout,key_m\n"
        "1,2,3,rc,bf16,,,,\n,,,,,grouped_mm,4096,rr,\n,,,,,other,,,7\n"
    )
    assert len(found.counts) == 3 and found.counts[Problem(1, 2, 3)] == 1
    listing = Listing(found.entries)
    write_csv(listed := io.StringIO(), listing.columns, listing)
    assert read(listed.getvalue()).counts == found.counts
    assert keys_in(found) == [(KEY, 1), ({"operation": "other", "m": 7}, 1)]
    assert found.notes == []


def test_a_default_that_fills_in_is_noted(read):
    found = read("key_operation,key_m,key_n,key_k,key_out_dtype\nblock_scaled_mm,1,128,256,\n")
    assert problems_in(found, "block_scaled_mm")[1] == ["no out_dtype given, so bfloat16 fills in"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("key_rows,key_n\n1,2\n", "there is no column key_operation"),
        ("key_operation,key_rows,key_n\n,1,2\n", "line 2: key_operation is empty"),
        ("key_operation;key_rows\na;1.000\n", "line 2: key_rows is '1.000', which is ambiguous"),
        ("key_operation,key_rows,key_n\na,1,2\na,n/a,2\n", "line 3: key_rows is 'n/a'"),
        (f"key_operation,key_rows\na,{2**54}\n", "line 2: the key rows must be"),
    ],
)
def test_mistakes_are_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
