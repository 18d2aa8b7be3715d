import json

import pytest

from gemmpick.workloads import read_workload
from tests.workloads.configs import DENSE

ROW = "GemmTunableOp_Half_TN,tn_16_8_32"


def test_csv_lists_each_problem_once_and_is_a_workload(cli, tmp_path):
    (tmp_path / "=a.txt").write_text(f"{ROW},Default,0.5\n{ROW}\n{ROW}_ld_33_32_16\n")
    (tmp_path / "b.txt").write_text("M:1 N:2 K:3\n")
    result = cli("workloads", "=a.txt", "b.txt", "--layout", "rr", "--dtype", "int8", "--csv")
    header, *rows = result.stdout.splitlines()
    assert header.startswith("m,n,k,batch,layout,dtype,bias,count,")
    assert rows == [
        "8,16,32,1,rc,float16,False,3,,|33,,,,,,,2|1,500,,'=a.txt:1",
        "1,2,3,1,rr,int8,False,1,,,,,,,,,,,,b.txt:1",
    ]
    assert "note: b.txt: no layout given, so rr fills in" in result.stderr
    assert "Distinct problems: 2. Records read: 4." in result.stderr
    (tmp_path / "listed.csv").write_text(result.stdout)
    again = read_workload([tmp_path / "listed.csv"])
    assert (list(again.counts.values()), again.notes) == ([2, 1, 1], [])


def test_the_listing_leaves_out_empty_columns(cli, tmp_path):
    (tmp_path / "a.txt").write_text(ROW)
    *_, header, row = cli("workloads", "a.txt").stdout.splitlines()
    assert " ".join(header.split()) == "m n k batch layout dtype bias count source"
    assert " ".join(row.split()) == "8 16 32 1 rc float16 False 1 a.txt:1"


@pytest.mark.parametrize(("name", "message"), [("a.txt", "Known formats"), ("b.txt", "No such")])
def test_a_bad_file_gets_one_message(cli, tmp_path, name, message):
    (tmp_path / "a.txt").write_text("nothing here\n")
    result = cli("workloads", name, "--csv")
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"error: {name}: ")
    assert message in line


@pytest.mark.parametrize("content", ["M:1 N:2 K:3", "nothing"])
def test_escape_codes_in_a_name_are_shown_as_text(cli, tmp_path, content):
    (tmp_path / "a\x1b[2J.txt").write_text(content)
    result = cli("workloads", "a\x1b[2J.txt")
    assert "\x1b" not in result.stdout + result.stderr
    assert r"a\x1b[2J.txt" in result.stderr


def test_a_configs_options(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    result = cli("workloads", ".", "--tokens", "3", "--tensor-parallel", "2", "--csv")
    assert result.stdout.splitlines()[1] == "3,256,512,1,rc,float16,False,3,,,,,,,,,,,,config.json"
