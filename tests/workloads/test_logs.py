import textwrap

import pytest

from gemmpick.workloads.listing import Listing

ROW = "GemmTunableOp_Half_TN,tn_16_8_32"
HALF = "8x16x32 rc float16"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("GemmAndBiasTunableOp_BFloat16_NN,nn_16_8_32", "8x16x32 rr bfloat16 bias"),
        ("GemmStridedBatchedTunableOp_half_NT,nt_16_8_32_B_6", "8x16x32 cr float16 batch=6"),
        ("GemmTunableOp_tf32_TT,tt_16_8_32", "8x16x32 cc float32 tf32"),
        (f"{ROW}_ld_33_34_20", f"{HALF} alignment=4,2,8"),
        (f"{ROW}_ld_32_32_16", HALF),
        ("Finding fastest for GemmTunableOp_Half_TN(tn_16_8_32) out of 9", HALF),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_Half_TN,tn_16_8_32_rw_0_bias_None",
            "8x16x32 rc float8_e5m2fnuz scale=tensor out_dtype=float16",
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_Float8_e4m3fn_TN,"
            "tn_16_16_32_ld_32_32_16_rw_1_bias_BFloat16",
            "16x16x32 rc float8_e4m3fn bias scale=row",
        ),
    ],
)
def test_tunableop(problems, row, expected):
    assert problems(f"Validator,ANY_KEY,1\n{row}") == [expected]


@pytest.mark.parametrize(
    ("rest", "time_us"),
    [
        (",Default,0.25", 250),
        (",Gemm_Rocblas_-62,2.5e-01,- { function: matmul, M: 16, N: 8, K: 32 }", 250),
        (",Default,0\N{FULLWIDTH FULL STOP}\N{FULLWIDTH DIGIT FIVE}", 500),
        (",621,inf", None),
        (",621", None),
    ],
)
def test_tunableop_times(read, rest, time_us):
    assert [(form.count, form.time_us) for form in read(ROW + rest).entries] == [(1, time_us)]


def test_tunableop_saved_with_decimal_commas(read):
    assert read('"GemmTunableOp_Half_TN";"tn_16_8_32";Default;0,25').entries[0].time_us == 250


def test_tunableop_skips(read):
    complex_row = "GemmTunableOp_c10::complex<float>_NN,nn_1_2_3"
    first, second = read(f"{ROW}\n{complex_row}\nGemmTunableOp_Float32,taT_m1_n2_k3").notes
    assert "line 2: the input type" in first
    assert "line 3: the TunableOp row is not understood" in second


def test_leading_dimensions_part_forms_but_not_the_listing(read):
    workload = read(f"{ROW}\n{ROW}_ld_64_32_16\n{ROW}_ld_33_32_16\n{ROW}_ld_32_32_16")
    assert list(workload.counts.values()) == [3, 1]
    assert len(Listing(workload.entries)) == 1
    assert [form.leading[1] for form in workload.entries] == [None, 64, 33]


def trace(
    a="rows=32 cols=16 ld=32", d="rows=16 cols=8 ld=16", compute="transa=OP_T", level="Trace"
):
    return (
        f"[2025-01-01][cublasLt][7][{level}][cublasLtTSTMatmul] A=0X1 Adesc=[type=R_16F {a}] "
        f"Bdesc=[type=R_16F rows=32 cols=8] Ddesc=[type=R_16F {d}] "
        f"computeDesc=[computeType=COMPUTE_32F {compute}] algo=[algoId=1]\n"
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (trace(), HALF),
        (trace(a="rows=16 cols=32 ld=16", compute=""), "8x16x32 rr float16"),
        (trace(a="rows=16 cols=32 ld=32 order=ORDER_ROW", compute=""), HALF),
        (trace(a="rows=32 cols=16 ld=36 batchCount=3"), f"{HALF} batch=3 alignment=16,8,16"),
        (trace(d="rows=16 cols=8 ld=8 order=ORDER_ROW"), "16x8x32 rc float16"),
        (trace(compute="transA=OP_T transB=OP_T"), "8x16x32 cc float16"),
        (trace(compute="transa=OP_T epilogue=**EPILOGUE_RELU_BIAS**"), f"{HALF} bias"),
        (trace(compute="transa=OP_T epilogue=EPILOGUE_DEFAULT biasPointer=0x0"), HALF),
    ],
)
def test_cublaslt(problems, line, expected):
    assert problems(line) == [expected]


@pytest.mark.parametrize("width", [67, 80, 93, 120, 1000])
@pytest.mark.parametrize("prefix", ["", "> "])
def test_cublaslt_counts_wrapped_traces_and_not_api_lines(read, width, prefix):
    calls = [trace(level="Api"), trace(), trace()]
    lines = [call.strip()[i : i + width] for call in calls for i in range(0, len(call), width)]
    counts = read(textwrap.indent("\n".join(lines), prefix)).counts
    assert {str(problem): count for problem, count in counts.items()} == {HALF: 2}


def test_cublaslt_cut_off(read):
    workload = read(trace()[:130] + "\n" + trace())
    assert list(workload.counts.values()) == [1]
    assert "line 1: the trace line is cut off" in workload.notes[0]


@pytest.mark.parametrize("newline", ["\n", " "])
def test_mnk_blocks_keep_their_least_time(read, newline):
    lines = [
        "M:8 N:16 K:32",
        "GRID_DIM:4 BLOCK_DIM:5",
        "DIM:1 N:2 K:3",
        "[a] iter 0: 9.000 ms elapsed, 9.000 ms min.",
        "[a] iter 1: 0.500 ms elapsed, 0.500 ms min.",
        "K: 3, M: 1, N: 2, batch: 4",
        "[a] iter 0: 0.250 ms elapsed, 0.250 ms min.",
    ]
    workload = read(newline.join(lines), layout="rr", dtype="float16")
    assert [(str(form.problem), form.count, form.time_us) for form in workload.entries] == [
        ("8x16x32 rr float16", 1, 500),
        ("1x2x3 rr float16 batch=4", 1, 250),
    ]
    assert "no layout given, so rr fills in" in workload.notes[0]
    assert "no dtype given, so float16 fills in" in workload.notes[1]


def test_cublaslt_fp8_keeps_fast_accumulation_and_skips_block_scales(read):
    settings = [
        "fastAccumulationFlag=1",
        "aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F",
        "aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F",
        "bScaleMode=VEC32_UE8M0",
    ]
    lines = "".join(trace(compute=f"transa=OP_T {each}") for each in settings)
    workload = read(lines.replace("R_16F", "R_8F_E4M3"))
    variants = [problem.variant for problem in workload.counts]
    assert [(each.scale, each.fast_accum) for each in variants] == [
        ("tensor", True),
        ("row", False),
    ]
    assert "skipped 2, first on line 3: the scales are per block" in workload.notes[0]
