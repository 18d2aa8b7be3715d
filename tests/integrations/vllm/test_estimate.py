"""`estimate --engine vllm`, against vLLM's own model and what the plugin then covers."""

from collections import Counter
from types import SimpleNamespace

import pytest
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM

from benchmarks.estimate import OFFERED
from benchmarks.serving_models import QUANTISATIONS, quantised
from gemmpick.engines import problem_in
from gemmpick.estimate import reach
from gemmpick.kernels import operation_of
from gemmpick.runtime import hook, ranking
from gemmpick.selector.cards import H100
from gemmpick.workloads.model_config import read_model
from tests.integrations.vllm.plugin import (
    HALF,
    covered,
    plain_instances,
    plugged_in,
    randn,
    vllm_first,
)
from tests.integrations.vllm.worker import TINY, Group
from tests.runtime.picks import select

TOKENS, GPUS = 8, 2
# The first layer has an MLP, and the second has experts.
MODEL = HALF | {"num_hidden_layers": 2, "mlp_only_layers": [0], "num_key_value_heads": 1}


pytestmark = pytest.mark.parametrize("form", [None, *QUANTISATIONS])


@pytest.fixture
def sizes(start_worker, monkeypatch, form):
    """Runs each layer of vLLM's model once. Gives the shapes of the dense ones' weights."""
    monkeypatch.setattr(Group, "device_group", SimpleNamespace(size=lambda: GPUS))
    worker = start_worker(form, model=MODEL, tensor_parallel_size=GPUS, enforce_eager=True)
    plugged_in(worker, vllm_first)  # vLLM's own kernels are the quicker here
    model = Qwen3MoeForCausalLM(vllm_config=worker.config)
    linears = {x: x.weight.shape for x in model.modules() if isinstance(x, LinearBase)}
    worker.load(model)
    for layer, (_, k) in linears.items():
        worker.run(layer, randn(TOKENS, k))
    worker.run(model.model.layers[1].mlp, randn(TOKENS, TINY["hidden_size"]))
    return Counter([*linears.values(), model.lm_head.weight.shape])


def test_the_layers_are_vllms_and_are_reached_where_the_plugin_serves_them(sizes, form):
    products = read_model(quantised(TINY, form) | MODEL, GPUS, engine="vllm").products(TOKENS)
    dense = (x for x in products if not x.layer.routing)
    assert sizes == Counter(x.problem[1:3] for x in dense for _ in range(x.calls))
    reached = (x.vllm_problem for x in products if not reach.why_not(x, "vllm"))
    keys = {x for x in (problem_in("vllm", each) for each in reached) if x.key_names}
    assert keys and keys == {x.problem for x in covered() if x.instance or x.reason in OFFERED}


@pytest.mark.usefixtures("sizes")
def test_the_cache_holds_the_kernels_for_the_calls_as_vllm_makes_them(tmp_path, cached_for):
    calls = [(problem, form) for problem, _, form, *_ in hook.decided_in_python]
    for operation in {problem.operation for problem, _ in calls}:
        select(operation, *plain_instances(operation))
    cached = cached_for(tmp_path, "vllm", GPUS)
    assert calls
    for problem, form in calls:
        picked = ranking.picks(problem, H100, -1).instances[0]
        launched = operation_of(problem).space.plan(picked, problem, H100, form).binaries(H100)
        assert launched and cached.issuperset(launched), problem
