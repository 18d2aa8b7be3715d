import pytest

from gemmpick.core.errors import InputError

CK = "ckProfiler gemm 1 1 0 0 0 1 8 16 32 -1 -1 -1"
CUTLASS = "cutlass_profiler --m=8 --n=16 --k=32"
HIP = "hipblaslt-bench -m 16 -n 8 -k 32 --transA T"
ROC = "-f gemm_ex -r h --transposeA T -m 16 -n 8 -k 32"
HALF = "8x16x32 rc float16"
FP8 = "8x16x32 rc float8_e4m3fn"
SCALED = "0 0 0 1 8 16 32 -1 -1 0 0 -1 1 20 50 512"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (CK, HALF),
        ("ckProfiler gemm 2 2 0 0 0 1 8 16 32 9 16 16", "8x16x32 cr bfloat16 alignment=2,16,16"),
        ("ckProfiler gemm_splitk 1 1 0 0 0 1 8 16 32 -1 -1 -1 4", HALF),
        ("ckProfiler batched_gemm 1 1 0 0 0 1 8 16 32 -1 -1 -1 6 2>&1", f"{HALF} batch=6"),
        ("ckProfiler batched_gemm 1 1 0 0 0 1 8 16 32 -1 -1 -1 9 9 9 2 >x", f"{HALF} batch=2"),
        (f"ckProfiler gemm_multiply_multiply 10 1 {SCALED}", f"{FP8} scale=row out_dtype=float16"),
        (
            f"ckProfiler gemm_multiply_multiply_weight_preshuffle 1 0 {SCALED}",
            f"{FP8} scale=row out_dtype=bfloat16 preshuffled",
        ),
        (f"{CUTLASS} --A=f16:column --B=f16:column", "16x8x32 rr float16"),
        (f"{CUTLASS} --A=f16:t --B=f16:n --C=f16:col", "16x8x32 rc float16"),
        (f"{CUTLASS} --A=f16:column --B=f16:row --kernels=sgemm", "16x8x32 cr float16"),
        (f"{CUTLASS} --A=f16:row --B=f16:row --cta_m=4", "16x8x32 cc float16"),
        (f"{CUTLASS} --A=f16:row --B=f16:col --C=f16:col --D=f16:row", HALF),
        (f"{CUTLASS} --A=f16:row:36 --B=*:col --C=*:row", f"{HALF} alignment=8,16,16"),
        (f"{CUTLASS} --A=tf32:col --batch-count=3", "16x8x32 rr float32 batch=3 tf32"),
        ('cutlass_profiler --kernels="a b*" --problem-size::m=8', "1024x8x1024 rc bfloat16"),
        (f"{HIP} --bias_type f32_r --compute_type f32_r", HALF),
        (f"{HIP} --bias_vector --batch_count 2", f"{HALF} batch=2 bias"),
        (f"{HIP} --lda 33 --alpha -1", f"{HALF} alignment=16,2,16"),
        (f"{HIP} -r f8_r --d_type f16_r --scaleA 1", f"{FP8} scale=tensor out_dtype=float16"),
        (f"{HIP} --a_type f8_r --b_type f8_r --scaleB 2", f"{FP8} scale=row out_dtype=float16"),
        (f"{HIP} -r f8_r --scaleA 0 --swizzleA", f"{FP8} preshuffled"),
        (f"{HIP} -r f32_r --compute_type x", "8x16x32 rc float32 tf32"),
        (
            "ckProfiler gemm_universal 1 1 0 0 0 1 8 7 32 33 -1 -1 1",
            "7x8x32 rc float16 alignment=16,2,16",
        ),
        ("ckProfiler gemm_universal 1 1 0 0 0 1 9 8 32 -1 -1 -1 1", "9x8x32 rc float16"),
        ("rocblas-bench -f gemm --transposeB C --sizem 4", "128x4x128 cr float32"),
        (f"./rocblas-bench {ROC} --batch 5", f"{HALF} batch=5"),
        (f"${{bench}} {ROC}", HALF),
        ("- { function: matmul, M: 16, N: 8, K: 32, transA: T, a_type: f16_r }", HALF),
    ],
)
def test_command(problems, command, expected):
    assert problems(command) == [expected]


@pytest.mark.parametrize("command", [CK, HIP, f"${{bench}} {ROC}"])
@pytest.mark.parametrize(
    "script",
    [
        "$ HIP_VISIBLE_DEVICES=0 /opt/bin/{0}\r\nroot@box:/# {0}",
        "bash -xc \"{0} | grep Best\"; bash -c '{0}'",
        "# ./{0} # ./{0}",
        "bench=./rocblas-bench echo start {0} {0} ",
        "| {0} | |\n> {0} 2>&1\n",
        "({0}) && {0}>log",
        "\x1b[32m{0}\x1b[0m\n{0} # -m 99",
    ],
)
def test_commands_are_found_inside_other_text(read, command, script):
    counts = read(script.format(command)).counts
    assert {str(problem): count for problem, count in counts.items()} == {HALF: 2}


@pytest.mark.parametrize("join", [" \\\n  ", " \\\r\n", " \\\n# ", " \\ # ", " \\\n|\n"])
def test_continuations(problems, join):
    assert problems(join.join(["hipblaslt-bench", "-m 16", "-n 8 -k 32", "--transA T"])) == [HALF]


def test_commented_commands_are_marked(read):
    workload = read(f"#{CK}\n{CUTLASS}\n# {CUTLASS}\n")
    assert [(form.commented, form.line) for form in workload.entries] == [(True, 1), (False, 2)]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("ckProfiler gemm 1 1 0 0 0 1 $m 16 32 -1 -1 -1", "variable"),
        ("ckProfiler gemm 1 1 0 0 0 1 8 16", "number of arguments"),
        ("ckProfiler grouped_gemm 1 1 0 0 0 1 8,8 16,16", "not a single GEMM"),
        ("ckProfiler gemm_splitk 7 1 0 0 0 1 8 16 32 -1 -1 -1 4", "input type"),
        ("cutlass_profiler --m=${m} --n=4 --k=4", "variable"),
        ("cutlass_profiler --operation=gemm $SIZES", "variable"),
        ("cutlass_profiler --operation=Conv2d --n=8 --k=64", "not a single GEMM"),
        ("cutlass_profiler --kernels=*fprop* --n=8 --h=7 --k=64", "not a single GEMM"),
        ("cutlass_profiler --m=rand:1:9", "random"),
        ("cutlass_profiler --m=1:9:0", "range"),
        (f"{CUTLASS} --A=s8:nk32", "neither row- nor column-major"),
        (f"{CUTLASS} --A=cf32:row", "input type"),
        ('hipblaslt-bench -m "$m" -n 8 -k 8', "variable"),
        ("hipblaslt-bench -r bf16_r $SIZES", "variable"),
        ("hipblaslt-bench -r bf16_r -m $(touch x)", "variable"),
        ("hipblaslt-bench -m 0 -n 8 -k 8", "size is not"),
        (f"{HIP} -r f8_r --scaleA 3 --scaleB 3", "per block"),
        (f"{HIP} --swizzleB", "neither row- nor column-major"),
        (f"{HIP} -r f32_r --compute_type f32_bf16_r", "multiplied in 16 bits"),
        ("hipblaslt-bench --yaml sizes.yaml", "YAML"),
        ("rocblas-bench -f gemv -m 8 -n 8", "not a single GEMM"),
        ("- { rocblas_function: rocblas_sgbmv, M: 1, N: 2, K: 3 }", "not a single GEMM"),
    ],
)
def test_skips_are_counted_with_a_reason(read, command, reason):
    workload = read(f"{CK}\n{command}\n{command}\n")
    assert list(workload.counts.values()) == [1]
    (note,) = workload.notes
    assert "skipped 2, first on line 2" in note
    assert reason in note


def test_mentions_of_a_program_are_not_runs(read):
    text = "make cutlass_profiler -j8\nhipblaslt-bench --help\nckProfiler is a tool\n"
    with pytest.raises(InputError, match=r"no GEMM found\. Known formats: TunableOp"):
        read(text)


def test_ranges_include_their_end(read):
    workload = read("cutlass_profiler --m=64:256:96,7 --n=1:2 --k=8 --C=*:row --beta=0,1")
    assert [(p.m, p.n) for p in workload.counts] == [
        (m, n) for m in (64, 160, 256, 7) for n in (1, 2)
    ]


def test_mixed_inputs_take_the_type_of_our_a(read):
    workload = read(f"{HIP} --a_type f8_r --b_type f16_r")
    assert [str(problem) for problem in workload.counts] == [HALF]
    assert "A is float16 and B is float8_e4m3fn" in workload.notes[0]


def test_yaml_call_count(read):
    line = (
        "- { rocblas_function: \"rocblas_hgemm\", transA: 'T', M: 16, N: 8, K: 32, call_count: 9 }"
    )
    assert {str(problem): count for problem, count in read(line).counts.items()} == {HALF: 9}


def test_results_time_their_command_without_counting_again(read):
    result = "[{}]:transA,transB,M,N,K,us\n    T,N,16,8,32,{}\nDevice ID 0 : gfx942\n"
    (form,) = read(f"{HIP}\n" + result.format(0, 9.5) + result.format(1, 7.25)).entries
    assert (str(form.problem), form.count, form.time_us) == (HALF, 1, 7.25)


def test_results_alone(read):
    workload = read("transA,transB,m,n,k,a_type,b_type,us\nT,N,16,8,32,f16_r,f16_r,3\nT,N,16")
    assert [(str(form.problem), form.time_us) for form in workload.entries] == [(HALF, 3)]
    assert "cut off" in workload.notes[0]


@pytest.mark.parametrize("delimiter", ",;")
def test_results_keep_their_variant(read, delimiter):
    table = (
        "transA,transB,m,n,k,a_type,d_type,compute_type,scaleA,scaleB,us\n"
        "T,N,16,8,32,f8_r,f16_r,f32_r,1,1,3\nT,N,16,8,32,f32_r,f32_r,xf32_r,0,0,3\n"
        "T,N,16,8,32,f8_r,f16_r,f32_r,3,3,3\n"
    )
    workload = read(table.replace(",", delimiter))
    expected = [f"{FP8} scale=tensor out_dtype=float16", "8x16x32 rc float32 tf32"]
    assert list(map(str, workload.counts)) == expected
    (note,) = workload.notes
    assert "skipped 1, first on line 4: the scales are per block" in note


def test_long_ranges_keep_their_place_in_the_file(read):
    workload = read(f"cutlass_profiler --m=1:3000 --n=9 --C=*:row\n{CK}\n")
    assert [form.line for form in workload.entries] == [1] * 3000 + [2]


@pytest.mark.parametrize("delimiter", [";", "\t", ", "])
def test_results_saved_by_a_spreadsheet_keep_their_first_column(problems, delimiter):
    table = "[0]:transA,transB,grouped_gemm,m,n,k,a_type,us\nT,N,0.0,16,8,32,f16_r,3\n"
    assert problems(table.replace(",", delimiter)) == [HALF]
