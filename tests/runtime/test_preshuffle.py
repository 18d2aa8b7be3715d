import pytest
import torch
from torch import nn

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem, default_variant
from gemmpick.runtime import router, settings
from gemmpick.selector import Selector
from gemmpick.selector.measured import with_winners
from gemmpick.workloads import read_workload
from tests.products import DEVICE, FP8
from tests.runtime.picks import SMALL_FP8, names, same, whole

IN_PANELS = "preshuffled_16x64x128_s5_w4_swap_fp8"
N, K = 48, 384
VARIANT = default_variant("float8_e4m3fn")._replace(scale="tensor", preshuffled=True)


@pytest.fixture
def selector_file(selector_file):
    """IN_PANELS up to M = 64, and torch above."""
    instances = (VENDOR, *map(settings.instance_of, (IN_PANELS, SMALL_FP8)))
    rankings = (1, 2, 0), (1, 2, 0), (0, 1)
    return selector_file._replace(instances=instances, rankings=rankings, fallback=(0, 1, 2))


def multiply(a, b, **options):
    half = torch.full((), 0.5, device=DEVICE)
    return gemmpick.scaled_mm(a, b, half, half, **options)


def expected(a, weight):
    return (a.double() @ weight.double().t() / 4).bfloat16()


def check(m, b, weight, product=multiply):
    a = whole(m, weight.shape[1], dtype=FP8)
    same(product(a, b), expected(a, weight))


@pytest.mark.parametrize("transposed", [False, True])
def test_either_view_of_a_weight_runs_on_our_kernel_and_on_torchs(launches, transposed):
    weight = whole(N, K, dtype=FP8)
    b = gemmpick.preshuffle(weight.t() if transposed else weight)
    assert gemmpick.preshuffle(b) is b
    for m in (5, 80):
        check(m, b, weight)
    assert launches == [(IN_PANELS, Problem(5, N, K, dtype="float8_e4m3fn", variant=VARIANT))]


def test_a_saved_weight_keeps_its_meaning(launches):
    weight = whole(N, K, dtype=FP8)
    panels = torch.stack(weight.float().split(128, dim=1))[None]
    same(gemmpick.preshuffle(weight).float(), panels)
    with gemmpick.configure(enabled=False):
        check(5, panels.to(FP8), weight)


def test_plain_and_preshuffled_calls_share_no_route(launches):
    weight = whole(N, K, dtype=FP8)
    for b in (weight.t(), gemmpick.preshuffle(weight), weight.t()):
        check(5, b, weight)
    assert names(launches) == [SMALL_FP8, IN_PANELS, SMALL_FP8]


def test_an_instance_for_the_other_order_is_refused(launches):
    a, weight = whole(5, K, dtype=FP8), whole(N, K, dtype=FP8)
    for b, instance in ((weight.t(), IN_PANELS), (gemmpick.preshuffle(weight), SMALL_FP8)):
        with pytest.raises(ValueError, match="cannot run"):
            multiply(a, b, instance=instance)


def test_another_k_gets_torchs_error(launches):
    with pytest.raises(RuntimeError, match=f"{K}x{N}"):
        multiply(whole(5, 256, dtype=FP8), gemmpick.preshuffle(whole(N, K, dtype=FP8)))


def test_a_k_that_fills_no_panel_stays_plain(launches):
    weight = whole(N, 80, dtype=FP8)
    with pytest.warns(UserWarning, match="K a multiple of 128"):
        b = gemmpick.preshuffle(weight)
    assert b.data_ptr() == weight.data_ptr()
    check(5, b, weight)


def test_a_weight_stays_plain_where_the_selector_has_no_kernel_for_it(selector_file):
    gemmpick.configure(selector=Selector(selector_file._replace(rankings=((2, 0),) * 3)))
    weight = whole(N, K, dtype=FP8)
    with pytest.warns(UserWarning, match="picks no kernel for it"):
        assert gemmpick.preshuffle(weight).shape == (K, N)


@pytest.mark.parametrize("m", [8, 128])
def test_a_tuned_winner_is_reason_enough_to_shuffle(selector_file, m):
    problem = Problem(m, N, K, dtype="float8_e4m3fn", variant=VARIANT)
    plain = selector_file._replace(rankings=((2, 0),) * 3)
    tuned = with_winners(plain, {problem: settings.instance_of(IN_PANELS)})
    gemmpick.configure(selector=Selector(tuned))
    assert gemmpick.preshuffle(whole(N, K, dtype=FP8)).shape == (1, K // 128, N, 128)


def test_what_is_no_fp8_matrix_is_named():
    for bad in (whole(N, K), whole(2, N, K, dtype=FP8), whole(N, K, dtype=FP8)[::2, ::2]):
        with pytest.raises(ValueError, match=f"not {bad.dtype} of shape"):
            gemmpick.preshuffle(bad)
    with pytest.raises(TypeError, match="not None"):
        gemmpick.preshuffle(None)


def test_it_compiles_into_one_graph_and_is_recorded(launches, tmp_path):
    weight = whole(N, K, dtype=FP8)
    b = gemmpick.preshuffle(weight)
    compiled = torch.compile(multiply, backend="aot_eager", fullgraph=True, dynamic=True)
    for m in (5, 9):
        check(m, b, weight, compiled)
    assert names(launches) == [IN_PANELS] * 2
    a, one = whole(5, K, dtype=FP8), torch.ones((), device=DEVICE)
    with gemmpick.record(tmp_path / "gemms.csv"):
        gemmpick.scaled_mm(a, b, one, one, instance=IN_PANELS)
        gemmpick.scaled_mm(a, b, one, one)
    assert list(read_workload([tmp_path / "gemms.csv"]).counts) == [launches[0][1]]


def test_warm_up_finds_a_preshuffled_layer(launches):
    layer = nn.Module()
    layer.register_buffer("weight", gemmpick.preshuffle(whole(N, K, dtype=FP8)))
    assert gemmpick.warm_up(layer) > 0
    assert {binary.kernel for ready in router.warmed.values() for binary in ready} == {"tile_gemm"}


def test_warm_up_finds_a_weight_that_stayed_plain(launches):
    layer = nn.Module()
    with pytest.warns(UserWarning, match="plain order"):
        layer.register_buffer("weight", gemmpick.preshuffle(whole(N, 80, dtype=FP8)))
    assert gemmpick.warm_up(layer) > 0
    assert {weight[:3] for weight, _ in router.warmed} == {(N, 80, "rc")}
