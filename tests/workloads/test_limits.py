import gzip

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmpick.core.errors import InputError
from gemmpick.core.problem import Problem
from gemmpick.workloads import builder, logs, read_workload, text

TABLE = b"m,n,k\n1,2,3\n4,5,6\n7,8,9\n"
FRAGMENTS = [
    "ckProfiler ", "gemm ", "cutlass_profiler ", "--m=", "hipblaslt-bench ", "-m ", "-f gemm ",
    "--transposeA ", "GemmTunableOp_", "Half_TN,tn_", "1_", "1 ", "1,", "1:", "[cublasLt][Trace]",
    "Adesc=[", "type=", "K:", "M:1 ", "function: ", "{", "}", '"', "'", '="', "\\\n", " ", "\n",
    "m,n,k\n", "transA,transB,m,n,k,us\n", "T,N,", "|", "$", "#", "²", "9" * 30,
]  # fmt: skip


def test_a_huge_file_is_refused_unread(tmp_path):
    path = tmp_path / "sparse.log"
    with path.open("wb") as file:
        file.truncate(text.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read_workload([path])


@pytest.mark.parametrize(
    ("module", "limit", "value", "content"),
    [
        (text, "MAX_FILE_BYTES", 1000, gzip.compress(TABLE * 100)),
        (text, "MAX_LINE_CHARS", 4, TABLE),
        (builder, "MAX_PROBLEMS", 2, TABLE),
        (logs, "MAX_FILE_EXPANSION", 15, b"cutlass_profiler --m=1:10\n" * 2),
    ],
)
def test_limits(read, monkeypatch, module, limit, value, content):
    assert read(content).counts
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InputError, match="limit"):
        read(content)


def test_a_huge_range_is_refused_unexpanded(read):
    with pytest.raises(InputError, match=r"line 1: .* 1,000,000,000,000,000,000 problems"):
        read("cutlass_profiler --m=1:1000000000 --n=1:1000000000")


def test_an_empty_product_of_huge_ranges_is_not_expanded(read):
    with pytest.raises(InputError, match="random"):
        read("cutlass_profiler --m=1:1000000000000 --n=rand:1:2")


@pytest.mark.parametrize(
    ("content", "message"),
    [(gzip.compress(TABLE)[:-9], "cut off"), (TABLE.decode().encode("utf-16"), "not UTF-8")],
)
def test_bytes_that_are_not_text(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_unknown_defaults_are_refused(read):
    with pytest.raises(InputError, match="unknown layout 'nn'"):
        read(TABLE, layout="nn")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25))
def test_garbage_gives_problems_or_a_message(read, fragments):
    try:
        workload = read("".join(fragments))
    except InputError as error:
        assert "input.txt: " in str(error)
    else:
        assert all(Problem.checked(*problem) == problem for problem in workload.counts)


def test_ranges_that_add_up_past_the_limit_are_refused_unexpanded(read, monkeypatch):
    monkeypatch.setattr(builder, "MAX_PROBLEMS", 1)  # expanding any of them would pass this first
    with pytest.raises(InputError, match="line 11: the file's ranges expand past"):
        read("cutlass_profiler --m=1:100000\n" * 11)
