"""What the libraries' programs share: their form, their inputs and their backward pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

device = "cuda"  # "cpu" where kernels are only compiled, and then no input is filled


class Program(NamedTuple):
    """`run` is called at each of `sizes`, which differ only in what Triton does not compile in."""

    name: str
    variant: int  # programs of one variant that share a kernel time it once
    run: Callable[[int], Any]
    sizes: Sequence[int]
    workers: int = 1  # that share the kernels of a long program between them


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16, grad: bool = False) -> torch.Tensor:
    if device == "cpu":
        return torch.empty(shape, dtype=dtype, requires_grad=grad)
    return torch.randn(shape, device=device).mul_(0.1).to(dtype).requires_grad_(grad)


def uniform(
    *shape: int, low: float = 0.1, high: float = 0.9, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    if device == "cpu":
        return torch.empty(shape, dtype=dtype)
    return torch.empty(shape, device=device).uniform_(low, high).to(dtype)


def integers(high: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.randint(high, shape, device=device).to(dtype)


def backward(result: Any) -> None:
    if outputs := [each for each in _tensors(result) if each.requires_grad]:
        torch.autograd.backward(outputs, [normal(*x.shape, dtype=x.dtype) for x in outputs])


def _tensors(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, tuple | list):
        for each in result:
            yield from _tensors(each)
