import pytest

from gemmpick.core.errors import InputError
from gemmpick.workloads import read_workload

SHAPE = "[aiter] shape is M:8, N:16, K:32"
MISSED = ", not found tuned config in /models/a4w4/{}_tuned_gemm.csv, will use default config!"
FP8 = "8x16x32 rc float8_e4m3fn scale=row out_dtype=bfloat16"
HEAD = "gfx,cu_num,M,N,K,us,kernelName\ngfx950,256,8,16,32,9.5,"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{SHAPE} dtype='torch.float16' otype='torch.float32' bias=True, scaleAB=False, "
            f"bpreshuffle=False{MISSED.format('bf16')}",
            "8x16x32 rc float16 bias out_dtype=float32",
        ),
        (f"{SHAPE}, q_dtype_w:torch.float8_e4m3fn{MISSED.format('a8w8')}", FP8),
        (SHAPE.replace(" ", "\N{NO-BREAK SPACE}") + MISSED.format("a8w8"), FP8),
        (SHAPE + MISSED.format("a8w8_bpreshuffle"), f"{FP8} preshuffled"),
        (f"{SHAPE}, found padded_M: 16, N:16, K:32 is tuned, kernel name is a8w8_rowwise!", FP8),
        ("shape is B:4, M:8, N:16, K:32 dtype is bf16, not found", "8x16x32 rc bfloat16 batch=4"),
        (f"{HEAD}a8w8_bpreshuffle_128x16x32x512", f"{FP8} preshuffled"),
        (f"{HEAD}bf16_batched_64x16x16x64", "8x16x32 rc bfloat16"),
    ],
)
def test_types_come_from_settings_and_names(problems, text, expected):
    assert problems(text, layout="cc", dtype="float32") == [expected]


def test_the_default_dtype_says_which_8_bit_type_is_meant(read):
    workload = read(f"{HEAD}a8w8_batched_rowwise", dtype="int8")
    assert [problem.dtype for problem in workload.counts] == ["int8"]
    assert "8-bit inputs of no given type" in workload.notes[0]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (SHAPE + MISSED.format("a4w4_blockscale"), "input type"),
        (SHAPE + MISSED.format("a8w8_blockscale"), "per block"),
        (f"{HEAD}_ZN5aiter9f4gemm_bf16_32x128E", "input type"),
        (f"{HEAD}a8w8_blockscale_1x128x128", "per block"),
    ],
)
def test_4_bit_and_block_scaled_products_are_skipped_and_counted(read, text, reason):
    with pytest.raises(InputError, match=f"skipped 1, .*{reason}"):
        read(text)


def test_a_tables_name_counts_where_its_rows_say_nothing(tmp_path):
    (path := tmp_path / "ours_a8w8_blockscale_untuned_gemm.csv").write_text("M,N,K\n8,16,32\n")
    with pytest.raises(InputError, match="per block"):
        read_workload([path])


def test_a_real_4_bit_table(shared):
    with pytest.raises(InputError, match="skipped 30, "):
        read_workload([shared / "faults/dsv3_a4w4_blockscale_tuned_gemm.csv"])
