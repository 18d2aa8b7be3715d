import gzip
import io

import pandas as pd
import pytest

from gemmpick.core.errors import InputError
from gemmpick.dataset import load, save
from gemmpick.dataset.foreign import reading, timings
from gemmpick.workloads import text
from tests.dataset.samples import dataset, results, sweep

TABLE = """\
m,n,k,layout,dtype,instance,param_block_m,param_cache,time_us
8,4096,1024,rc,float16,cuBLAS,,,14.464
8,4096,1024,rc,float16,narrow,16,cg,9.5
512,64,32,rr,bfloat16,cuBLAS,,,1200.25
512,64,32,rr,bfloat16,wide,128,ca,1100
"""
HEAD = "m,n,k,layout,dtype,instance,time_us\n"
ROW = "1,2,3,rc,float16,"
PROBLEM = "1x2x3 rc float16"


def as_parquet(table):
    return pd.read_csv(io.StringIO(table)).to_parquet()


def test_a_clean_table(read, remarks):
    data = read(TABLE)
    assert results(data) == {
        ("8x4096x1024 rc float16", "cuBLAS"): 14.464,
        ("8x4096x1024 rc float16", "narrow"): 9.5,
        ("512x64x32 rr bfloat16", "cuBLAS"): 1200.25,
        ("512x64x32 rr bfloat16", "wide"): 1100,
    }
    assert [(one.family, one.params, one.legality.kinds) for one in data.instances.values()] == [
        ("vendor", {}, (("rc", "float16"), ("rr", "bfloat16"))),
        ("external", {"block_m": 16, "cache": "cg"}, (("rc", "float16"),)),
        ("external", {"block_m": 128, "cache": "ca"}, (("rr", "bfloat16"),)),
    ]
    assert (data.gpu, remarks) == (None, [])


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(TABLE.encode()),
        as_parquet(TABLE),
        pd.read_csv(io.StringIO(TABLE)).to_csv(),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", ";").replace(".", ",").replace("1200,", "1.200,"),
        TABLE.replace(",", "\t").replace("\n", "\r\n"),
        TABLE.replace("1200.25", '"1,200.25"').replace("4096", '"4,096"'),
        "\ufeffMy timings,,\n\n" + TABLE.replace("time_us", " Time US").replace("\n", "\n,,,\n"),
        TABLE.replace("m,n,k", "M,N,K").replace("param_block_m", "param_BLOCK_M"),
        TABLE.replace("\n512", "\n" + TABLE.splitlines()[0] + "\n512", 1),
    ],
    ids=lambda _: "",
)
def test_however_it_is_saved(read, saved):
    assert read(saved).digest() == read(TABLE).digest()


def test_optional_columns_and_defaults(read, remarks):
    data = read("instance,k,n,m,batch,bias,count,time_ms,tflops\na,3,2,1,4,TRUE,7,0.5,9\n")
    assert results(data) == {("1x2x3 rc bfloat16 batch=4 bias", "a"): 500}
    assert data.counts.tolist() == [7]
    for remark in "not read: 'tflops'", "no layout given", "no dtype given":
        assert remark in "".join(remarks)


@pytest.mark.parametrize("time", ["", "inf", "-inf", "NaN", "0", "-1", "failed", "#DIV/0!", "1e99"])
def test_a_failed_time_gives_no_legality(read, remarks, time):
    data = read(f"{HEAD}{ROW}a,5\n1,2,3,rr,float16,a,{time}\n")
    assert results(data)["1x2x3 rr float16", "a"] == "crashed"
    assert data.instances["a"].legality.kinds == (("rc", "float16"),)
    assert "1 of 2 timings count as failures" in remarks[0]


def test_repeats_within_a_file_give_one_median(read, remarks):
    data = read(f"{HEAD}{ROW}a,1\n{ROW}a,2\n{ROW}a,inf\n{ROW}a,90\n")
    assert results(data) == {(PROBLEM, "a"): 2}
    assert "the median is used" in remarks[-1]


def test_a_later_files_timing_replaces_an_earlier_ones(read):
    old, new = f"{HEAD}{ROW}a,10\n{ROW}a,10\n{ROW}b,14\n", f"{HEAD}{ROW}a,17\n"
    assert results(read(old, new)) == {(PROBLEM, "a"): 17, (PROBLEM, "b"): 14}
    assert results(read(new, old))[PROBLEM, "a"] == 10
    assert results(read(old, f"{HEAD}{ROW}a,failed\n"))[PROBLEM, "a"] == "crashed"


def test_the_order_of_files_holds_between_tables_winners_and_saved_datasets(read, tmp_path):
    winner, table = "GemmTunableOp_Half_TN,tn_2_1_3,a,0.25\n", f"{HEAD}{ROW}a,17\n"
    assert results(read(winner, table)) == {(PROBLEM, "a"): 17}
    save(read(table, winner), tmp_path / "saved.parquet")
    assert results(read(table, (tmp_path / "saved.parquet").read_bytes())) == {(PROBLEM, "a"): 250}


def test_one_wrong_result_outweighs_good_ones(read):
    rows = f"{ROW}a,1,ok\n{ROW}a,1,Incorrect\n{ROW}b,2,\n"
    data = read(HEAD.replace("\n", ",status\n") + rows)
    assert results(data) == {(PROBLEM, "a"): "wrong", (PROBLEM, "b"): 2}


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("vendor", "cuBLASLt torch aten::mm torch.matmul hipBLASLt ROCBLAS cublasGemmEx"),
        ("external", "rocblas_17 torch_triton_64x64 my_cublas_killer 007"),
    ],
)
def test_vendor_calls(read, family, names):
    data = read(HEAD + "".join(f"{ROW}{name},1\n" for name in names.split()))
    assert {name: one.family for name, one in data.instances.items()} == dict.fromkeys(
        names.split(), family
    )


def test_a_name_that_each_layout_uses(read, remarks):
    data = read(
        "m,n,k,layout,dtype,instance,param_index,time_us\n"
        f"{ROW}a,3,1\n1,2,3,rr,float16,a,5,2\n9,2,3,rr,float16,a,,\n{ROW}b,4,3\n{ROW}torch,,4\n"
    )
    assert {name: one.params.get("index") for name, one in data.instances.items()} == {
        "a@rc": 3, "a@rr": 5, "b@rc": 4, "torch": None,
    }  # fmt: skip
    assert results(data)["1x2x3 rr float16", "a@rr"] == 2
    assert "differ with the layout" in remarks[0]


def test_a_time_that_may_be_the_faster_or_the_slower_is_refused(read):
    table = (HEAD + f"{ROW}a,950\n{ROW}b,1.234\n").replace(",", ";")
    with pytest.raises(InputError, match=r"line 3: time_us is '1\.234', which is ambiguous"):
        read(table)
    assert results(read(table.replace("950", "9.5")))[PROBLEM, "b"] == 1.234


def keyed(*cells, delimiter=";"):
    rows = [("key_rows", "instance", "time_us"), *((cell, "a", "14") for cell in cells)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("table", "values"),
    [
        (keyed("64", "1.024", "2.000.000", "'7"), [7, 64, 1024, 2_000_000]),
        (keyed('"1,000"', "64", delimiter=","), [64, 1000]),
        (keyed("1.125", "0.5", delimiter=","), [0.5, 1.125]),
        (keyed("1.125", "2.0", delimiter=","), [1.125, 2]),
        (keyed("relu", "n/a"), ["n/a", "relu"]),
    ],
)
def test_a_keys_cell_is_read_like_the_rest_of_its_column(read, table, values):
    assert [key.as_dict()["rows"] for key in read(table).problems] == values


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([keyed("64", "1.000")], "line 3: key_rows is '1.000', which is ambiguous"),
        ([keyed("1.024", delimiter=",")], "line 2: key_rows is '1.024', which is ambiguous"),
        ([keyed("1.125", "0.5")], "line 2: key_rows is '1.125', which is ambiguous"),
        ([keyed("64", "1.31E+05")], "line 3: .* may have been rounded"),
        ([keyed("64", "n/a", "128")], "line 3: key_rows is 'n/a', but .* the number 64"),
        ([keyed("n/a", "64")], "line 2: key_rows is 'n/a'"),
        ([keyed("64"), keyed("n/a")], "timings1.txt: line 2: key_rows is 'n/a'"),
        (["m;n;k;instance;param_x;us\n1;2;3;a;1.000;4\n"], "param_x is '1.000', which is ambig"),
    ],
)
def test_a_keys_cell_is_never_guessed(read, tables, cause):
    with pytest.raises(InputError, match=cause):
        read(*tables)


def test_a_float_in_a_parquet_table_is_never_ambiguous(read):
    table = as_parquet(keyed("1.125", "1.375", delimiter=","))
    assert [key.as_dict()["rows"] for key in read(table).problems] == [1.125, 1.375]


def test_skipped_rows_are_reported(read, remarks):
    assert len(read(f"{HEAD}{ROW}a,1\n1,2,3,rc,int4,a,1\n").rows) == 1
    assert "skipped 1, first on line 3" in remarks[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "the file is empty"),
        ("hello", "no line names the columns m, n and k"),
        ("m,n,k\n1,2,3\n", "no column instance"),
        (as_parquet("m,n,instance\n1,2,a\n"), "no column k"),
        ("m,n,k,instance,time\n1,2,3,a,4\n", "no column time_us"),
        (HEAD, "the table has no rows"),
        (f"{HEAD}{ROW}a,\n", "none of the 1 timings is usable"),
        (f"{HEAD}{ROW}a,1e31\n", r"not between 1e-30 and 1e\+30 us"),
        (f"{HEAD}{ROW},1\n", "line 2: instance is empty"),
        (f"{HEAD}{ROW}größe,1\n".encode("cp1252"), "line 2: instance is .* not UTF-8"),
        (f"{HEAD}{ROW}a,12 ms\n", "line 2: time_us is '12 ms'"),
        (f"{HEAD}{ROW}a,12,5\n", "line 2 has 8 cells"),
        (f"{HEAD}{ROW}{'a' * 1001},1\n", "limit of 1,000 characters"),
        (TABLE + "9,64,32,rr,bfloat16,wide,64,ca,1\n", "'wide' has block_m 128 in one row and 64"),
        (TABLE.replace(",16,", ",16 rows,"), "line 3: param_block_m is '16 rows'"),
        (gzip.compress(TABLE.encode())[:-20], "cut off"),
        (as_parquet(TABLE)[:-20], "cut off"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"timings0.txt.*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("module", "limit", "saved"),
    [
        (timings, "MAX_TIMINGS", str),
        (timings, "MAX_PROBLEMS", str),
        (timings, "MAX_INSTANCES", str),
        (reading, "MAX_LINES", str),
        (reading, "MAX_TIMINGS", as_parquet),
        (text, "MAX_FILE_BYTES", lambda table: as_parquet(table + f"{ROW}{'a' * 10_000},,,1")),
        (text, "MAX_FILE_BYTES", lambda table: gzip.compress(table.encode() * 1000)),
    ],
)
def test_limits(read, monkeypatch, module, limit, saved):
    monkeypatch.setattr(module, limit, 10_000 if module is text else 1)
    with pytest.raises(InputError, match="limit of"):
        read(saved(TABLE))


def test_foreign_timings_can_be_saved_but_not_mixed_with_ours(read, tmp_path):
    table = read(TABLE)
    save(table, tmp_path / "theirs.parquet")
    assert load([tmp_path / "theirs.parquet"]).digest() == table.digest()
    save(dataset(sweep(1)), tmp_path / "ours.parquet")
    with pytest.raises(InputError, match=r"Test card.*timings from elsewhere"):
        load([tmp_path / "ours.parquet", tmp_path / "timings0.txt"])


def test_public_inductor_timings(shared):
    data = load([shared / "datasets" / "inductor_h100_train.csv.gz"])
    assert (len(data.problems), len(data.instances)) == (1125, 267)


def test_a_tunableop_time_in_full_width_digits(read):
    time = "".join(chr(ord(each) + 0xFEE0) for each in "0.25")
    data = read(f"GemmTunableOp_Half_TN,tn_2_1_3,Gemm_Rocblas_7,{time}\n")
    assert results(data) == {(PROBLEM, "Gemm_Rocblas_7"): 250}
