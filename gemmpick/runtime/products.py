"""How the arguments of each public function map to torch's own, and to a request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gemmpick.kernels.operands import torch_scaled_mm
from gemmpick.runtime.request import Request

# Not `F.linear`, which `patch` may replace.
torch_linear = torch._C._nn.linear


@dataclass(frozen=True, eq=False, slots=True)
class Product:
    """Both functions take A, B, the output, the bias, the two scales and then any options."""

    name: str
    by_torch: Callable[..., Tensor]
    request: Callable[..., Request]


def _linear_request(x: Tensor, weight: Tensor, *rest: Any) -> Request:
    # torch refuses a weight of more dimensions, and a scalar is refused here for its shape.
    return Request(x, weight.t() if weight.dim() <= 2 else weight.new_empty(()), *rest)


MATMUL = Product("matmul", lambda a, b, out: torch.matmul(a, b, out=out), Request)
LINEAR = Product("linear", lambda x, w, _, bias: torch_linear(x, w, bias), _linear_request)
SCALED_MM = Product("scaled_mm", torch_scaled_mm, Request)
