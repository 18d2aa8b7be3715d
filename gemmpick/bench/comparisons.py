"""What is timed beside a problem's own instances: a peer, or a kernel on a plain weight.

A comparison is listed in a job as an instance, after the others, so a crash is recorded for it.
It always runs on a plain weight, since only our kernels can read a preshuffled one.
"""

from gemmpick.core.instance import Instance
from gemmpick.core.problem import Problem
from gemmpick.kernels import operation_of

PEER, PLAIN = "peer", "plain"


def is_comparison(instance: Instance) -> bool:
    return instance.family in (PEER, PLAIN)


def plain_twin(problem: Problem) -> Problem:
    return operation_of(problem).plain_twin(problem)


def peer(name: str, cache: str = "", ahead_s: float = 0.0) -> Instance:
    """`cache` is the folder that it has filled ahead, in so many seconds."""
    settings = ("name", name), ("cache", cache), ("ahead_s", ahead_s)
    return Instance(f"{PEER}:{name}", PEER, settings)


def on_plain_weight(instance: Instance) -> Instance:
    settings = (("family", instance.family), *instance.settings)
    return Instance(f"{PLAIN}:{instance}", PLAIN, settings, instance.legality)


def instance_of(comparison: Instance) -> Instance:
    """Undoes `on_plain_weight`."""
    name = comparison.name.removeprefix(f"{PLAIN}:")
    return Instance(name, comparison.params["family"], comparison.settings[1:], comparison.legality)
