"""An order of configs that a test can put in the place of the model's."""

import math


def nearest_64_first(call, named):
    """It also prefers 4 warps and 3 stages."""

    def distance(name):
        config = named[name]
        [block] = config.kwargs.values()
        doublings = abs(math.log2(block / 64)) + abs(math.log2(config.num_warps / 4))
        return doublings, abs(config.num_stages - 3), name

    return {name: named[name] for name in sorted(named, key=distance)}
