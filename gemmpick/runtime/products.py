"""How the arguments of each public function map to torch's own, and to a request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gemmpick.kernels.operands import torch_scaled_mm
from gemmpick.runtime.geometry import UnsupportedError
from gemmpick.runtime.request import Request

# Not `F.linear`, which `patch` may replace.
torch_linear = torch._C._nn.linear


@dataclass(frozen=True, eq=False, slots=True)
class Product:
    name: str
    native: Callable[..., Tensor]  # torch's function
    positions: tuple[int | None, ...]  # among its arguments, of each tensor that the next two take
    # These take A, B, the output, the bias, the two scales and then any options.
    by_torch: Callable[..., Tensor]
    request: Callable[..., Request]

    def split(self, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The tensors and the options, from the arguments of `native`."""
        tensors = [None if each is None else arguments[each] for each in self.positions]
        return tuple(tensors), arguments[len(tensors) :]


def _linear_request(x: Tensor, weight: Tensor, *rest: Any) -> Request:
    # torch refuses a weight of more dimensions, and a scalar is refused here for its shape.
    return Request(x, weight.t() if weight.dim() <= 2 else weight.new_empty(()), *rest)


def _scaled_request(*arguments: Any) -> Request:
    request = Request(*arguments)
    if request.out_dtype is None:  # which to a request means that nothing is scaled
        raise UnsupportedError("out_dtype is None")
    return request


MATMUL = Product(
    "matmul", torch.matmul, (0, 1, None), lambda a, b, out: torch.matmul(a, b, out=out), Request
)
LINEAR = Product(
    "linear",
    torch_linear,
    (0, 1, None, 2),
    lambda x, weight, _, bias: torch_linear(x, weight, bias),
    _linear_request,
)
SCALED_MM = Product(
    "scaled_mm", torch._scaled_mm, (0, 1, None, 4, 2, 3), torch_scaled_mm, _scaled_request
)
