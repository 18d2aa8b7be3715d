import pytest

from gemmpick.core.errors import InputError
from gemmpick.workloads.instance_table import instance_rows, read_instance_table
from gemmpick.workloads.spreadsheet import write_csv


def entry(b_layout="RowMajor", block_m="64", length=43):
    layouts = [f"ck::tensor_layout::gemm::{name}" for name in ("RowMajor", b_layout)]
    values = [*layouts, "x", "x", "ck::half_t", *["=x"] * 9, "1", "128", block_m, "32", "16"]
    values += ["ck::Sequence<4,2,1>"] * (length - len(values))
    return "{" + ",\n".join(f'"{value}"' for value in values) + "}"


@pytest.fixture
def read_table(tmp_path):
    def read(source):
        (tmp_path / "table").write_text(source)
        return read_instance_table(tmp_path / "table")

    return read


@pytest.mark.parametrize("newline", ["\n", " "])
def test_index_is_the_position_within_a_layout(read_table, newline):
    source = (
        f'#include "x.hpp"\nv = {{{{{entry()}, /* {entry()}, */ {entry(block_m="8")}}},\n'
        f"{{{entry('ColumnMajor')}}}}};"
    )
    instances = read_table(source.replace("\n", newline))
    assert [each[:7] for each in instances] == [
        ("rr", "float16", 0, 64, 32, 16, 128),
        ("rr", "float16", 1, 8, 32, 16, 128),
        ("rc", "float16", 0, 64, 32, 16, 128),
    ]
    assert instances[0].num_warps == 2
    assert instances[0].params["stages"] == 1
    assert instances[0].params["a_cluster_lengths"] == "ck::Sequence<4,2,1>"


def test_a_line_comment_takes_no_index(read_table):
    source = "// " + entry(block_m="8").replace("\n", "") + "\n" + entry()
    assert [(each.index, each.block_m) for each in read_table(source)] == [(0, 64)]


def test_its_csv_reads_back(read_table, tmp_path):
    instances = read_table(entry() + entry(block_m="8"))
    with (tmp_path / "listed.csv").open("w") as file:
        write_csv(file, *instance_rows(instances))
    assert ",=x" not in (tmp_path / "listed.csv").read_text()
    assert read_instance_table(tmp_path / "listed.csv") == instances


def test_a_table_of_tiles_alone(read_table):
    instances = read_table("Tiles\nLayout;Block M;Block N;Block K\nRC;64;32;16\nrc;8;8;8\n")
    assert instances[1][:7] == ("rc", "float16", 1, 8, 8, 8, 256)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (entry() + entry(length=42), "entry 2 has 42 arguments"),
        (entry()[:-1], "cut off"),
        (entry(block_m="M"), "block_m is 'M'"),
        (entry("Diagonal"), "unknown layout"),
        ("m,n,k\n1,2,3", "no kernel instance found"),
    ],
)
def test_refusals(read_table, source, message):
    with pytest.raises(InputError, match=message):
        read_table(source)
