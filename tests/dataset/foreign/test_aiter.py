import pytest

from gemmpick.core.errors import InputError
from gemmpick.dataset import load
from tests.dataset.samples import results

HEAD = "gfx,cu_num,M,N,K,dtype,libtype,solidx,splitK,us,kernelName\n"
TWO_CARDS = HEAD + "".join(
    f"{card},8,16,32,torch.bfloat16,asm,1,0,{us},wide\n"
    for card, us in [("gfx942,80", 1), ("gfx942,304", 2), ("gfx950,256", 3)]
)


def test_an_instance_is_a_kernel_with_its_split_or_a_librarys_solution(read):
    kernels = ["ck,3,2,1,bf16_batched_256x32x128x64_v1", "hipblaslt,77,0,2,", "torch,0,0,3,native"]
    data = read(HEAD + "".join(f"gfx942,80,8,16,32,torch.bfloat16,{each}\n" for each in kernels))
    assert {name: (one.family, one.params) for name, one in data.instances.items()} == {
        "bf16_batched_256x32x128x64_v1 splitK=2": (
            "external", {"block_m": 32, "block_n": 128, "block_k": 64, "warps": 4},
        ),
        "hipblaslt_77": ("external", {}),
        "torch": ("vendor", {}),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("gpu", "sms", "time_us"),
    [("gfx950", None, 3), ("gfx942", 80, 1), ("AMD Instinct MI300X", None, 2), ("ours", 304, 2)],
)
def test_the_named_cards_rows_are_kept(tmp_path, gpu, sms, time_us):
    (path := tmp_path / "a.csv").write_text(TWO_CARDS)
    with pytest.warns(UserWarning, match="left out 2 timings of other cards"):
        assert list(results(load([path], gpu, sms)).values()) == [time_us]


@pytest.mark.parametrize("gpu", [None, "gfx942", "H100"])
def test_cards_are_never_pooled(tmp_path, gpu):
    (path := tmp_path / "a.csv").write_text(TWO_CARDS)
    with pytest.raises(InputError, match=r"3 cards.*--gpu 'gfx942' --sms 80, or"):
        load([path], gpu)


def test_a_gpu_column_names_cards_across_files_unless_it_holds_indices(read):
    table = "m,n,k,gpu,instance,time_us\n1,2,3,{},a,5\n"
    assert len(read(table.format(0), table.format(1)).rows) == 1
    with pytest.raises(InputError, match="--gpu 'A100', or --gpu 'H100'"):
        read(table.format("A100"), table.format("H100"))


@pytest.mark.filterwarnings("ignore")
def test_a_real_table_of_two_cards(shared):
    data = load([shared / "faults/dsv3_a8w8_bpreshuffle_tuned_gemm.csv"], "gfx950")
    assert len(data.problems) == 131
    assert all(problem.variant.preshuffled for problem in data.problems)
