"""Block scales through `scaled_mm` and the switch."""

import pytest
import torch
import torch.nn.functional as F

import gemmpick
from gemmpick.kernels.block_scaled import vendor
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.runtime import router
from tests.kernels.block_scaled.cases import OUT, STRIDES, expected, scaled
from tests.products import FP8, matrix
from tests.runtime.picks import SMALL_FP8, ran, same, select

FEW_ROWS = "block_scaled_mm_swapped_16x64x256_s3_w4_swap"  # up to 64
SPLIT = "block_scaled_mm_tma_split_k_16x64x256_s3_w4_k64_f3_swap"


@pytest.fixture
def picked():
    select("block_scaled_mm", FEW_ROWS)


def ours(*given, **options):
    return gemmpick.scaled_mm(*given, **{"out_dtype": OUT} | options)


@pytest.mark.parametrize("strides", STRIDES)
def test_any_strides_whoever_runs(strides, picked):
    for m, instance in ((5, FEW_ROWS), (67, None)):
        given, bias = scaled(m, 144, 272, strides), matrix(1, 144, dtype=OUT)[0]
        same(ours(*given, bias=bias), expected(*given, bias))
        [row] = gemmpick.coverage(reset=True)
        assert (row.problem, row.calls) == (key_of(m, 144, 272, OUT), 1)
        assert (row.instance and row.instance.name, row.reason) == (instance, "picked")


def test_with_no_selector_torch_runs_and_a_range_is_decided_once(monkeypatch):
    decided, real = [], router.decide
    monkeypatch.setattr(router, "decide", lambda *x: (decided.append(x), real(*x))[1])
    for m in (73, 75, 80):
        given = scaled(m, 32, 256, "row-major")
        same(ours(*given), expected(*given))
    assert len(decided) == 1
    assert all("no selector of block_scaled_mm" in row.reason for row in gemmpick.coverage())
    assert ran() == {None: 3}


def test_a_named_or_pinned_instance_runs_with_no_selector():
    given = scaled(3, 64, 784, pad=16)
    same(ours(*given, instance=SPLIT), expected(*given))
    gemmpick.configure(pins={key_of(19, 64, 784, OUT): FEW_ROWS})
    for m in (18, 19):
        ours(*scaled(m, 64, 784))
    assert ran() == {SPLIT: 1, None: 1, FEW_ROWS: 1}
    with pytest.raises(ValueError, match="not a kernel of block_scaled_mm"):
        ours(*given, instance=SMALL_FP8)
    with pytest.raises(ValueError, match="only m from 1 to 64"):
        ours(*scaled(65, 64, 256), instance=FEW_ROWS)


def test_a_batch_invariant_weight_has_kernels_that_do_not_split_k(picked):
    gemmpick.configure(batch_invariant=True)
    for m in (1, 70):
        ours(*scaled(m, 32, 256))
    calls = ran()
    assert calls.total() == 2 and all(name and "split" not in name for name in calls)


UNUSUAL = {
    "contiguous side": lambda a, b, *scales: (a, b.contiguous(), *scales),
    "start on 16 bytes": lambda a, *rest: (matrix(*a.shape, dtype=FP8, pad=1), *rest),
    "multiples of 16": lambda a, b, *scales: (a, b[:, :20], *scales),
    "empty": lambda a, b, of_a, of_b: (a[:0], b, of_a[:0], of_b),
}


@pytest.mark.parametrize("reason", UNUSUAL)
def test_what_no_kernel_takes_goes_to_torch(reason, picked):
    given = UNUSUAL[reason](*scaled(4, 32, 256))
    same(ours(*given), expected(*given))
    [row] = gemmpick.coverage()
    assert row.instance is None and reason in row.reason


@pytest.mark.parametrize("is_torchs_form", [False, True])
def test_out_is_filled(is_torchs_form, picked, monkeypatch):
    monkeypatch.setattr(vendor, "has_kernel", lambda _: True)
    given = scaled(4 if is_torchs_form else 3, 144, 512)
    assert vendor.takes_as_they_are(*given) == is_torchs_form
    out = matrix(len(given[0]), 144, dtype=OUT)
    assert ours(*given, out=out) is out and ran() == {FEW_ROWS: 1}
    same(out, expected(*given))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("a", lambda x: x.half()),
        ("b", lambda x: x[:240]),
        ("scale_a", lambda x: x.t()),
        ("scale_a", lambda x: x.bfloat16()),
        ("scale_b", lambda x: x[:1]),
        ("scale_b", lambda x: x.flatten()),
        ("scale_b", lambda x: x.to("meta")),
        ("bias", lambda x: x[:-1]),
        ("out", lambda x: x.float()),
        ("out_dtype", lambda _: torch.int8),
    ],
)
def test_a_wrong_argument_is_named(name, wrong):
    given = dict(zip(("a", "b", "scale_a", "scale_b"), scaled(4, 144, 256), strict=True))
    out = matrix(4, 144, dtype=OUT)
    given |= {"bias": out[0].clone(), "out": out, "out_dtype": OUT}
    with pytest.raises(ValueError, match=f", {name} must be"):
        gemmpick.scaled_mm(**given | {name: wrong(given[name])})


def test_there_is_no_gradient():
    a, *rest = scaled(3, 32, 256)
    result = ours(a.requires_grad_(), *rest)
    with pytest.raises(RuntimeError, match="no gradient"):
        result.float().sum().backward()


def test_compiled(picked):
    step = torch.compile(lambda *x: ours(*x) * 2, backend="aot_eager", fullgraph=True, dynamic=True)
    for m in (3, 70):
        given = scaled(m, 32, 256, "row-major")
        same(step(*given), expected(*given) * 2)
    assert ran() == {FEW_ROWS: 1, None: 1}


def test_the_switch_takes_both_of_torchs_forms_and_then_runs_no_python(picked, monkeypatch):
    a, b, of_a, of_b = given = scaled(8, 144, 384)
    padded = F.pad(of_b.t(), (0, 1), value=torch.nan).t()
    recipes = F.ScalingType.BlockWise1x128, F.ScalingType.BlockWise128x128
    right = expected(*given)
    with gemmpick.enable():
        for _ in range(2):
            same(torch._scaled_mm(*given, out_dtype=OUT), right)
            same(F.scaled_mm(a, b, of_a, recipes[0], padded, recipes[1], output_dtype=OUT), right)
            monkeypatch.setattr(router, "decide", lambda *_: pytest.fail("decided again"))
    assert ran() == {FEW_ROWS: 4}


def test_calls_that_differ_only_in_their_scales_strides_are_told_apart(picked):
    a, b, of_a, of_b = given = scaled(4, 256, 256)
    for scales in ((of_a, of_b), (of_a.contiguous(), of_b), (of_a, of_b.contiguous())):
        same(ours(a, b, *scales), expected(*given))


def test_the_switch_does_not_hide_torchs_error(picked):
    with gemmpick.enable(), pytest.raises((RuntimeError, ValueError), match="Invalid scaling"):
        torch._scaled_mm(*scaled(8, 256, 512, "row-major"), out_dtype=OUT)
    assert "only gemmpick.scaled_mm" in gemmpick.coverage()[0].reason


@pytest.mark.gpu
def test_a_first_call_is_captured_and_follows_its_scales(picked):
    for m in (5, 8, 67):
        given = scaled(m, 256, 1024, "row-major")
        ours(*given, instance="torch")  # cuBLAS cannot make its handle during a capture
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = ours(*given)
        given[2].mul_(2)
        graph.replay()
        same(result, expected(*given))
