"""Random routing for timing, in which no call finds its weights in the cache."""

import math

import torch

_COLD_BYTES = 2**28  # several times any L2 cache


def routings(
    tokens: int, top_k: int, experts: int, skew: float, copies: int, device: torch.device
) -> list[torch.Tensor]:
    """Ids for each token. The i-th most popular expert has a weight of i ** -skew.

    The copies differ only in the experts' numbers, and each goes on to experts not yet used.
    """
    generator = torch.Generator(device).manual_seed(tokens * experts + top_k)
    weights = torch.arange(1, experts + 1, dtype=torch.float32, device=device) ** -skew
    rows = weights.expand(tokens, experts)
    drawn = torch.multinomial(rows, top_k, top_k > experts, generator=generator)
    used, ranks = drawn.unique(return_inverse=True)
    numbers = torch.randperm(experts, generator=generator, device=device)
    return [numbers[(ranks + copy * len(used)) % experts] for copy in range(copies)]


def weight_copies(weight_bytes: int, copies: int) -> int:
    """Large weights leave the cache before `routings` comes back to an expert."""
    return min(copies, math.ceil(_COLD_BYTES / weight_bytes))
