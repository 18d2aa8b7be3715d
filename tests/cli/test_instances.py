import csv

import pytest


def test_a_file(cli, tmp_path):
    (tmp_path / "tiles.csv").write_text("layout,block_k,block_n,block_m,stages\nrc,16,32,64,2\n")
    assert cli("instances", "tiles.csv", "--csv").stdout.splitlines() == [
        "layout,index,block_m,block_n,block_k,dtype,threads,num_warps,stages",
        "rc,0,64,32,16,float16,256,4,2",
    ]
    last_line = cli("instances", "tiles.csv").stdout.splitlines()[-1]
    assert " ".join(last_line.split()) == "rc 0 64 32 16 float16 256 4"


def test_our_own_space(cli):
    pytest.importorskip("triton")
    from gemmpick.kernels.dense.families import space

    rows = list(csv.DictReader(cli("instances", "--csv").stdout.splitlines()))
    assert [{name: cell for name, cell in row.items() if cell} for row in rows] == [
        {"name": each.name, "family": each.family}
        | {name: str(value) for name, value in each.settings}
        for each in space()
    ]


def test_a_large_family_takes_one_row(cli):
    lines = cli("instances").stdout.splitlines()
    [row] = [line for line in lines if "cublaslt" in line]
    assert "more, which --csv lists" in row and "cluster_m=1..4" in row
    assert len(lines) < 300
