"""The order of a kernel's configs where no timing says more, which a trained model gives."""

import inspect
from collections.abc import Mapping
from contextlib import suppress

from triton import Config

from gemmpick.autotuning.call import KernelCall
from gemmpick.autotuning.identity import innermost
from gemmpick.autotuning.untimed import model
from gemmpick.autotuning.untimed.launch import ConfigLaunch, facts_of, outline


def prior_order(call: KernelCall, configs: Mapping[str, Config]) -> dict[str, Config]:
    """Likeliest first. Ties go by name, so the order in which they are given does not count."""
    launches, costs = {}, {}
    for name in sorted(configs):
        # Such a config comes last, and a launch with it raises the error again.
        with suppress(Exception):
            launches[name] = _launch_of(call, configs[name])
    if launches:
        facts = facts_of(innermost(call.tuner), list(launches.values()))
        costs = dict(zip(launches, model.shipped().costs(facts), strict=True))
    order = sorted(configs, key=lambda name: (name not in costs, costs.get(name, 0), name))
    return {name: configs[name] for name in order}


def _launch_of(call: KernelCall, config: Config) -> ConfigLaunch:
    has_descriptor = any(hasattr(each, "block_shape") for each in call.named().values())
    if config.pre_hook is not None and has_descriptor:  # it may set the block shape
        config.pre_hook(call.hook_arguments(config) | {"warmup": True})
    parameters = inspect.signature(call.tuner.base_fn).parameters.values()
    given = {each.name: each.default for each in parameters if each.default is not each.empty}
    given |= call.final_arguments(config)
    grid = given.pop("grid")
    sides = list(map(int, grid(given) if callable(grid) else grid))
    return ConfigLaunch({name: outline(value) for name, value in given.items()}, sides)
