"""Why the switch does not reach a layer of some form, in each engine."""

import os
from importlib.util import find_spec

from gemmpick.core.activations import CLAMPED_SWIGLU
from gemmpick.kernels.vllm.problems import DEEP_GEMM, FEWEST_ROWS_ON_DEEP_GEMM, usual_baseline
from gemmpick.serving import why_not_reached
from gemmpick.workloads.model_config import VLLM, LayerProduct, ProductKind

FLASHINFER_SWITCH = "VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER"
# Those that vLLM runs on its own fp8 kernels, which the plugin stands in for.
_VLLM_METHODS = "fp8", "compressed-tensors", "fbgemm_fp8", "modelopt as 'FP8'"
_VLLM_ACTIVATIONS = "silu", "gelu", "gelu_tanh", CLAMPED_SWIGLU


def why_not(product: LayerProduct, engine: str) -> str | None:
    """None where the layer's product is offered to a selector."""
    form, routing = product.layer.form, product.layer.routing
    if form and product.model_dtype == "float32":
        return "gemmpick runs quantised layers only in 16-bit models"
    if routing and routing.is_guessed:
        return (
            "what these experts compute is not known, since transformers is not installed or "
            "does not build them in its usual form"
        )
    if cause := (_in_vllm if engine == VLLM else _in_transformers)(product):
        return cause
    if not product.own_problem:
        return f"gemmpick has no kernels for this model's form of {product.kind}"
    return None


def _in_transformers(product: LayerProduct) -> str | None:
    form, routing = product.layer.form, product.layer.routing
    named = {name: x for name, x in form._asdict().items() if name != "scale"} if form else {}
    if cause := why_not_reached(**named):
        return cause
    return routing and (routing.refusal or why_not_reached(activation=routing.activation))


def _in_vllm(product: LayerProduct) -> str | None:
    form, routing = product.layer.form, product.layer.routing
    if form and not (form.scale and form.quantisation in _VLLM_METHODS):
        return f"gemmpick has no kernels for these weights, quantised by {form.quantisation}"
    if form and form.scale_format != "float":
        return "the scales are not float32"
    if routing and routing.activation not in _VLLM_ACTIVATIONS:
        return routing.refusal or "the gate is not one of gemmpick's activations"
    if routing and form and (product.layer.bias or routing.activation == CLAMPED_SWIGLU):
        return "gemmpick runs experts with a bias or a clamped gate only in 16 bits"
    if _runs_on_flashinfer(product):
        return (
            f"FlashInfer runs block-scaled layers of under {FEWEST_ROWS_ON_DEEP_GEMM} rows. For a "
            f"vLLM without it, set {FLASHINFER_SWITCH}=0 here too"
        )
    return None


def _runs_on_flashinfer(product: LayerProduct) -> bool:
    """vLLM comes with FlashInfer, so only the variable or a vLLM that lacks it shows otherwise."""
    if product.kind is not ProductKind.BLOCK_SCALED or product.rows >= FEWEST_ROWS_ON_DEEP_GEMM:
        return False
    if usual_baseline(product.layer.n, product.layer.k, product.model_dtype) != DEEP_GEMM:
        return False
    is_absent = find_spec("vllm") and not find_spec("flashinfer")
    return os.environ.get(FLASHINFER_SWITCH) != "0" and not is_absent
