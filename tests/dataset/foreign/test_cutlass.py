import pytest

from gemmpick.dataset import load
from tests.dataset.samples import results

HEAD = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,m,n,k,A,B,C,split_k_slices,"
    "cta_m,cta_n,cta_k,stages,warps_m,warps_n,warps_k,Runtime\n"
)
PROBLEM = "200x100x300 rc float16"


def row(name, verdict="passed,success", output="column", split=1, ms=0.25):
    tensors = f"f16:row,f16:column,f16:{output}"
    return (
        f"1,CUTLASS,gemm,{name},{verdict},100,200,300,{tensors},{split},256,128,32,3,4,2,1,{ms}\n"
    )


@pytest.mark.parametrize(
    ("output", "problem", "tile"),
    [("column", PROBLEM, (128, 256)), ("row", "100x200x300 rc float16", (256, 128))],
)
def test_the_tile_turns_with_the_problem(read, output, problem, tile):
    data = read(HEAD + row("a", output=output))
    assert results(data) == {(problem, "a"): 250}
    assert data.instances["a"].params == dict(zip(("block_m", "block_n"), tile, strict=True)) | {
        "block_k": 32, "stages": 3, "warps": 8, "split_k": 1,
    }  # fmt: skip


def test_each_split_is_an_instance_and_failures_have_no_time(read):
    failed = row("b", "incorrect,success") + row("c", "not_supported,error_not_supported", ms="")
    assert results(read(HEAD + row("a") + row("a", split=4.0, ms=0.125) + failed)) == {
        (PROBLEM, "a"): 250,
        (PROBLEM, "a --split_k_slices=4"): 125,
        (PROBLEM, "b"): "wrong",
        (PROBLEM, "c"): "infeasible",
    }


def test_a_real_report(shared):
    data = load([shared / "formats" / "samples" / "cutlass_profiler_report.gemm.csv"])
    assert list(map(str, data.problems)) == ["4096x1152x4096 rr float16"]
    assert len(data.instances) == 12


def test_the_name_gives_the_cluster_whatever_the_columns_say(read):
    name = "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_f16_f16_256x128x32_1x2x1_0_tnn_align8"
    rows = (row(name, output="row").replace("\n", f",{cells}\n") for cells in ("1,2", "1,1", ","))
    params = (
        read(HEAD.replace("\n", ",cluster_m,cluster_n\n") + "".join(rows)).instances[name].params
    )
    assert (params["cluster_m"], params["cluster_n"]) == (1, 2)
