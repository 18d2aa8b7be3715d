"""Starting the plugin as a worker does, with selectors that rank chosen instances first."""

import torch
from vllm.v1.worker.worker_base import WorkerBase

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.core.key import DENSE
from gemmpick.integrations.vllm import register
from gemmpick.kernels import operation_named
from gemmpick.kernels.vllm.problems import BLOCK_SCALED, EXPERTS, SCALED
from tests.runtime.picks import select

HALF = {"dtype": "float16"}  # Triton's interpreter cannot multiply bfloat16


class StandInWorker(WorkerBase):
    """Its warm-up runs `step`."""

    def load_model(self):
        pass

    def compile_or_warm_up_model(self):
        self.step()


def plain_instances(operation):
    """Between them, these run any problem."""
    instances = operation_named(operation).space.instances()
    return [each.name for each in instances if each.family == f"{operation}_tiled"]


def vllm_first(operation):
    return [VENDOR.name, *plain_instances(operation)]


def plugged_in(worker, picks=plain_instances):
    """Turns the switch on, and gives vLLM's worker once it is about to build the model."""
    for operation in SCALED, BLOCK_SCALED, EXPERTS:
        select(operation, *picks(operation))
    gemmpick.enable()
    register()
    inner = StandInWorker(worker.config, 0, 0, "")
    inner.load_model()
    return inner


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def covered():
    """Since this was last asked. The stand-ins' own products are left out."""
    return [row for row in gemmpick.coverage(reset=True) if row.problem.operation != DENSE]


def both_ways(worker, layer, *inputs):
    """The layer's output under the switch, vLLM's own, and the calls that `coverage` shows."""
    worker.run(layer, *(each.clone() for each in inputs))  # on its largest step, vLLM runs too
    gemmpick.coverage(reset=True)
    worker.calls.clear()
    ours = worker.run(layer, *(each.clone() for each in inputs))
    rows, by_vllm = covered(), list(worker.calls)
    gemmpick.disable()
    theirs = worker.run(layer, *inputs)
    gemmpick.enable()
    worker.calls[:] = by_vllm
    return ours, theirs, rows


def worst_row(found, expected):
    found, expected = found.float(), expected.float()
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-6)).max())
