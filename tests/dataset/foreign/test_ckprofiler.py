import pytest

from gemmpick.core.errors import InputError
from gemmpick.dataset.foreign.ck_instance_names import params_in_name
from tests.dataset.samples import results

PROBLEM = "64x512x1024 rc float16"
TENSORS = """\
a_m_k: dim 2, lengths {64, 1024}, strides {1024, 1}
b_k_n: dim 2, lengths {1024, 512}, strides {1, 1024}
found 3 instances
"""
WRONG = "Error: Incorrect results!     out[0] != ref[0]: 1 != 2\n"


def perf(name, ms=0.02):
    return f"Perf: {ms:>10} ms, 3.3 TFlops, 62.2 GB/s, {name}\n"


def best(dtype="f16", input_bytes=2):
    rate = (input_bytes * 1024 * (64 + 512) + 2 * 64 * 512) / 1e6 / 0.0123456
    return (
        f"Best Perf for datatype = {dtype} ALayout =  RowMajor BLayout =  ColumnMajor M = 64 "
        "N = 512 K = 1024 StrideA = 1024 StrideB = 1024 StrideC = 512 : 0.0123456 ms, "
        f"5.4 TFlops, {rate:g} GB/s, a\n"
    )


def test_runs_with_no_command_line(read):
    first = TENSORS + perf("a") + perf("b", 0.5) + best()
    second = TENSORS + "b does not support this problem\n" + perf("a", 3e-05) + best("bf16")
    data = read(first + second)
    assert results(data) == {
        (PROBLEM, "a"): 20,
        (PROBLEM, "b"): 500,
        ("64x512x1024 rc bfloat16", "a"): 0.03,
        ("64x512x1024 rc bfloat16", "b"): "infeasible",
    }
    assert data.instances["b"].legality.kinds == (("rc", "float16"),)


def test_a_refusal_stands_for_the_splits_not_timed(read):
    first = perf("a, KBatch 1") + perf("a, KBatch 2") + best("bf16")
    second = perf("a, KBatch 1") + "a does not support this problem\n" + best()
    found = results(read(first + second))
    assert (found[PROBLEM, "a, KBatch 1"], found[PROBLEM, "a, KBatch 2"]) == (20, "infeasible")


@pytest.mark.parametrize(
    ("suffix", "expected"), [("", ["wrong", 20]), (", KBatch 1", [20, "wrong"])]
)
def test_a_failed_check_finds_its_instance(read, suffix, expected):
    data = read(perf("a" + suffix) + WRONG + perf("b" + suffix) + best())
    assert list(results(data).values()) == expected


def test_fp8_inputs_do_not_pass_for_the_output_type(read, remarks):
    assert read(perf("a") + best("bf16", input_bytes=1)).problems[0].dtype == "float8_e4m3fn"
    assert "fp8 fills in" in remarks[0]


def test_the_command_says_what_the_output_does_not(read):
    command = "+ ./ckProfiler batched_gemm 2 0 0 1 0 1 64 512 1024 -1 -1 -1 -1 -1 -1 6\n"
    tensors = "a_g_m_k: dim 3, lengths {6, 64, 1024}, strides {65536, 1024, 1}\n"
    output = perf("a") + "Best Perf: 0.02 ms, 3.3 TFlops, 62.2 GB/s, a\n"
    assert results(read(command + tensors + output)) == {
        ("64x512x1024 rr bfloat16 batch=6", "a"): 20
    }
    for text in tensors + output, command + tensors.replace("{6,", "{7,") + output:
        with pytest.raises(InputError, match="needs its command line"):
            read(text)


def test_the_command_of_another_run_is_ignored(read):
    command = "ckProfiler gemm 1 0 0 1 0 1 8 8 8 -1 -1 -1\n"
    assert results(read(command + TENSORS + perf("a") + best())) == {(PROBLEM, "a"): 20}


def test_a_run_that_broke_off_does_not_join_the_next(read, remarks):
    data = read(TENSORS + perf("a") + TENSORS + perf("b") + best())
    assert results(data) == {(PROBLEM, "b"): 20}
    assert "skipped 1" in remarks[0]


def test_summaries_alone_are_not_enough(read):
    with pytest.raises(InputError, match="no 'Perf:' line for each instance"):
        read(best())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("DeviceGemmXdl<128, 32, 64, 4, 8, 32, 32, 1, 1> NumPrefetch: 2", (32, 64, 32, 2, 2, None)),
        ("DeviceGemmXdl<128, 32, 64, 4>", (32, 64, None, 2, None, None)),
        ("DeviceGemm_Xdl_CShuffle<MNPadding, 64, 16, 48, 32, 8, 2>", (16, 48, 32, 1, None, None)),
        ("GemmXdlSplitKCShuffle_Default_RCR_B128_Vec8x8x4_16x64x4x8", (16, 64, 32, 2, None, None)),
        (
            "DeviceGemmXdlUniversal<KPadding, RCR> BlkSize: 256, BlkTile: 96x160x64, "
            "BlkGemmPipelinePrefetchStages: 3, KBatch 4",
            (96, 160, 64, 4, 3, 4),
        ),
        ("DeviceGemmOther<256, 128, 128, 32>", (None,) * 6),
    ],
)
def test_parameters_in_names(name, expected):
    keys = "block_m", "block_n", "block_k", "warps", "stages", "split_k"
    assert tuple(map(params_in_name(name).get, keys)) == expected
