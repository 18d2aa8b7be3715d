"""The custom ops that torch.compile sees. Each picks when it runs, so the pick follows M."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gemmpick.runtime import eager, gradients
from gemmpick.runtime.products import LINEAR, MATMUL, SCALED_MM, Product

_library = torch.library.Library("gemmpick", "DEF")
Arguments = tuple[eager.Tensors, eager.Tensors]  # tensors and options, as `eager.run` takes them


def _define(product: Product, parameters: str, arrange: Callable[..., Arguments]) -> Any:
    def real(*given: Any) -> Tensor:
        tensors, options = arrange(*given[:-1])
        return eager.run(product, tensors, options, given[-1]).contiguous()

    def fake(*given: Any) -> Tensor:
        tensors, options = arrange(*given[:-1])
        result = product.by_torch(*tensors, *options)
        return result.new_empty(result.shape)

    schema = f"{product.name}({parameters}, str? instance) -> Tensor"
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(product.name, real, "CompositeExplicitAutograd")
    op = getattr(torch.ops.gemmpick, product.name).default
    torch.library.register_fake(op, fake, lib=_library)
    return op


matmul = _define(MATMUL, "Tensor a, Tensor b", lambda a, b: ((a, b, None), ()))
linear = _define(
    LINEAR, "Tensor x, Tensor weight, Tensor? bias", lambda x, w, bias: ((x, w, None, bias), ())
)
scaled_mm = _define(
    SCALED_MM,
    "Tensor a, Tensor b, Tensor? bias, Tensor scale_a, Tensor scale_b, ScalarType out_dtype, "
    "bool use_fast_accum",
    lambda a, b, *rest: ((a, b, None, *rest[:3]), rest[3:]),
)


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b, None)


torch.library.register_autograd(
    matmul,
    lambda ctx, grad: gradients.gradients(ctx, grad, _multiply, transposed=False),
    setup_context=lambda ctx, inputs, output: gradients.remember(ctx, inputs[0], inputs[1], None),
    lib=_library,
)
torch.library.register_autograd(
    linear,
    lambda ctx, grad: (*gradients.gradients(ctx, grad, _multiply, transposed=True), None),
    setup_context=lambda ctx, inputs, output: gradients.remember(ctx, *inputs[:3]),
    lib=_library,
)
