import statistics

import pytest
import torch

from gemmpick.kernels.grouped.sizes import groups_used


@pytest.mark.parametrize(("skew", "error"), [(0, 0.03), (0.5, 0.03), (1, 0.03), (4, 0.15)])
@pytest.mark.parametrize(
    ("tokens", "top_k", "groups"), [(1, 8, 128), (8, 2, 8), (64, 10, 512), (40, 1, 16), (3, 4, 4)]
)
def test_the_roofline_counts_the_groups_that_routing_uses(tokens, top_k, groups, skew, error):
    generator = torch.Generator().manual_seed(0)
    weights = (torch.arange(1.0, groups + 1) ** -skew).expand(tokens, groups)
    draws = (torch.multinomial(weights, top_k, generator=generator) for _ in range(200))
    used = statistics.mean(len(each.unique()) for each in draws)
    assert groups_used(tokens, top_k, groups, skew) == pytest.approx(used, rel=error)
