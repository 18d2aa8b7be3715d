"""Each setting that torch's own products consult is followed, or torch gets the call."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch

import gemmpick
from tests.products import DEVICE, FP8, operands
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, ran, same, whole

pytestmark = [pytest.mark.usefixtures("selected"), pytest.mark.filterwarnings("ignore")]
MATMUL = torch.backends.cuda.matmul
needs_cuda_build = pytest.mark.skipif(not torch.version.cuda, reason="needs torch's CUDA build")


@contextmanager
def changed(setter, value, default):
    setter(value)
    try:
        yield
    finally:
        setter(default)


def matmul_setting(name, value, default):
    return changed(partial(setattr, MATMUL, name), value, default)


@contextmanager
def no_split_k(dtype="fp16"):
    """On a card, torch accepts this only with cuBLASLt."""
    with (
        matmul_setting(f"allow_{dtype}_reduced_precision_reduction", (False, False), True),
        cublaslt("cublaslt" if DEVICE == "cuda" else "default"),
    ):
        yield


def cublaslt(library="cublaslt"):
    return changed(torch.backends.cuda.preferred_blas_library, library, "default")


def carve_out():
    return changed(torch._C._set_sm_carveout_experimental, 8, None)


@contextmanager
def tunable_op():
    tunable = torch.cuda.tunable
    with changed(tunable.tuning_enable, False, True), changed(tunable.enable, True, False):
        yield


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        (no_split_k, "allow_splitk"),
        (carve_out, "carve-out"),
        pytest.param(cublaslt, "preferred_blas_library", marks=needs_cuda_build),
        pytest.param(tunable_op, "TunableOp", marks=needs_cuda_build),
    ],
)
def test_a_setting_that_only_torch_can_follow_takes_effect_and_ends_at_once(setting, reason):
    a, b = whole(4, 16), whole(16, 8)
    expected = a @ b
    with gemmpick.enable():
        for _ in range(2):
            a @ b
            assert ran() == {SMALL: 1}
            with setting():
                same(a @ b, expected)
                same(a @ b, expected)
            [row] = gemmpick.coverage(reset=True)
            assert (row.instance, row.calls) == (None, 2) and reason in row.reason


def test_a_setting_of_one_dtype_leaves_the_others_to_their_picks():
    with (
        gemmpick.enable(),
        matmul_setting("allow_bf16_reduced_precision_reduction", (False, False), True),
    ):
        whole(4, 16) @ whole(16, 8)
    one = torch.ones((), device=DEVICE)
    with no_split_k():
        gemmpick.scaled_mm(*operands(16, 32, 64, dtype=FP8), one, one)
    assert ran() == {SMALL: 1, SMALL_FP8: 1}


def test_a_named_instance_and_batch_invariance_come_before_torchs_settings():
    a, b = whole(4, 16), whole(16, 8)
    with carve_out():
        gemmpick.matmul(a, b, instance=LARGE)
        with gemmpick.configure(batch_invariant=True):
            gemmpick.matmul(a, b)
        gemmpick.matmul(a, b)
    assert ran() == {SMALL: 1, LARGE: 1, None: 1}


def test_a_recording_keeps_a_grouped_product_that_a_setting_sends_to_torch(tmp_path):
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)
    with gemmpick.enable(), carve_out(), gemmpick.record(tmp_path / "gemms.csv"):
        torch._grouped_mm(whole(16, 32), whole(2, 32, 32), offsets)
    assert "grouped_mm" in (tmp_path / "gemms.csv").read_text()
    assert [row.reason for row in gemmpick.coverage()] == ["torch has an SM carve-out"]


@pytest.mark.skipif(torch.__version__ < "2.16", reason="needs a newer torch")
def test_the_settings_of_newer_versions_send_their_products_to_torch():
    offsets = torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)
    with gemmpick.enable():
        with matmul_setting("prefer_cublaslt_grouped_gemm", True, False):
            torch._grouped_mm(whole(16, 32), whole(2, 32, 32), offsets)
        [row] = gemmpick.coverage(reset=True)
        assert "prefer_cublaslt_grouped_gemm" in row.reason
        if DEVICE == "cpu":  # on a card, torch refuses the setting before Blackwell
            with matmul_setting("fp32_precision", "bfx9", "none"):
                whole(4, 16).float() @ whole(16, 8).float()
            [row] = gemmpick.coverage()
            assert "fp32_precision" in row.reason


@pytest.mark.parametrize(
    "setting",
    [
        partial(matmul_setting, "allow_fp16_reduced_precision_reduction", False, True),
        partial(matmul_setting, "allow_fp16_accumulation", True, False),
        partial(changed, torch._C._set_deterministic_algorithms, True, False),
    ],
)
def test_sums_stay_in_float32_under_the_settings_that_the_kernels_meet(setting):
    a, b = torch.ones(2, 1024, device=DEVICE).half(), torch.ones(1024, 8, device=DEVICE).half()
    a[:, :256], a[:, -256:] = 1024, -1024  # so that the sum of a slice of K overflows float16
    pins = {gemmpick.Problem(2, 8, 1024, dtype="float16"): "split_k_32x32x64_s3_w4_k256_f2"}
    with gemmpick.configure(pins=pins), gemmpick.enable(), setting():
        assert (a @ b == 512).all()
    assert None not in ran()


@contextmanager
def tf32_by(way):
    try:
        way()
        yield
    finally:
        MATMUL.allow_tf32 = False
        for owner in (MATMUL, torch.backends.mkldnn.matmul):
            owner.fp32_precision = "none"


WAYS_TO_TF32 = {
    "allow_tf32": partial(setattr, MATMUL, "allow_tf32", True),
    "set_float32_matmul_precision": partial(torch.set_float32_matmul_precision, "high"),
    "fp32_precision": partial(setattr, MATMUL, "fp32_precision", "tf32"),
}


@pytest.mark.parametrize("way", WAYS_TO_TF32)
@pytest.mark.parametrize("rows", [8, 80], ids=["ours", "torch's"])
def test_tf32_stops_inside_torchs_guard_and_resumes_after_it(way, rows):
    x = torch.randn(rows, rows, device=DEVICE) / rows

    def uses_tf32(function, *arguments):
        function(*arguments)
        return {row.problem.variant.tf32 for row in gemmpick.coverage(reset=True)}

    with gemmpick.enable():
        with tf32_by(WAYS_TO_TF32[way]):
            assert uses_tf32(torch.mm, x, x) == {True}
            assert uses_tf32(torch.linalg.matrix_exp, x) == {False}
            assert uses_tf32(torch.mm, x, x) == {True}
        assert uses_tf32(torch.mm, x, x) == {False}


def gradient_of_cholesky(matrix):
    matrix = matrix.clone().requires_grad_()
    factor = torch.linalg.cholesky(matrix)
    return torch.autograd.grad(factor, matrix, factor.detach().cos())[0]


@pytest.mark.parametrize(
    "function", [torch.linalg.matrix_exp, torch.linalg.pinv, gradient_of_cholesky]
)
def test_linear_algebra_keeps_full_precision_where_tf32_is_allowed(function):
    size = 96 if DEVICE == "cuda" else 32
    noise = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).double() / size
    matrix = (noise + noise.T + torch.eye(size)).to(DEVICE)
    exact = function(matrix)
    torchs_error = (function(matrix.float()) - exact).norm()
    # The invariant mode never picks torch, so every product that a kernel can run meets one.
    gemmpick.configure(batch_invariant=True)
    with gemmpick.enable(), tf32_by(WAYS_TO_TF32["allow_tf32"]):
        found = function(matrix.float())
    rows = gemmpick.coverage()
    assert any(row.instance for row in rows) and not any(row.problem.variant.tf32 for row in rows)
    assert (found - exact).norm() < 2 * torchs_error + 5e-6 * exact.norm()
