"""A few instances that stand for the whole space."""

import random

from gemmpick.kernels.dense.space import SPACE


def _kind(instance):
    """Instances of one kind take the same path through the same kernels."""
    params = instance.params
    flags = (name in params for name in ("swap", "persistent", "split_k", "tma"))
    return instance.family, params.get("subtiles"), params.get("block_k") == 1, *flags


def one_of_each_kind(instances):
    ours = [each for each in instances if each.family != "vendor"]
    return list({_kind(each): each for each in reversed(ours)}.values())


def thinned(instances, count, seed=0):
    """All those of small families, and a seeded sample of the others."""
    large = list(filter(SPACE.is_sampled, instances))
    kept = set(random.Random(seed).sample(large, min(count, len(large))))
    return [each for each in instances if each in kept or not SPACE.is_sampled(each)]
