"""`patch` and `warm_up`."""

import copy
import gc
import json
import os
import pickle
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, prune

import gemmpick
from gemmpick.core.problem import Problem
from gemmpick.integrations import warming
from tests.conftest import PYTHONPATH
from tests.products import DEVICE, FP8
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, cache_with_the_hook, names, same, whole


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * F.linear(x, weight=self.weight, bias=self.bias)


def filled(model):
    model.to(DEVICE, torch.float16).requires_grad_(False)
    for parameter in model.parameters():
        parameter.copy_(whole(*parameter.shape))
    return model


def test_patch_keeps_the_model_and_can_be_undone(launches):
    model = filled(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4, bias=False), Doubled(4, 2)))
    model[1].weight = model[0].weight
    x, keys = whole(3, 4), list(model.state_dict())
    expected = model(x)
    assert gemmpick.patch(model) == 2
    same(model(x), expected)
    assert len(launches) == 2 and list(model.state_dict()) == keys
    assert model[1].weight is model[0].weight and type(model[0]) is nn.Linear
    twin = copy.deepcopy(model)
    twin[1].weight.zero_()
    assert not twin[1](x).any() and len(launches) == 3
    assert gemmpick.unpatch(model) == 2
    same(model(x), expected)
    assert len(launches) == 3


def as_a_buffer(layer):
    weight = -layer.weight
    del layer.weight
    layer.register_buffer("weight", weight)


WAYS_TO_REPLACE_A_PARAMETER = {
    "assigned": lambda layer: setattr(layer, "weight", nn.Parameter(-layer.weight, False)),
    "shadowed": lambda layer: vars(layer).update(weight=-layer.weight),
    "shadowed bias": lambda layer: vars(layer).update(bias=layer.bias + 1),
    "buffer": as_a_buffer,
    "pruned": lambda layer: prune.random_unstructured(layer, "weight", 1.0),
    "parametrized": lambda layer: parametrize.register_parametrization(layer, "weight", nn.ReLU()),
}


@pytest.mark.parametrize("way", WAYS_TO_REPLACE_A_PARAMETER)
def test_a_patched_layer_uses_the_parameters_that_it_has_now(launches, way):
    layer, x = filled(nn.Linear(4, 4)), whole(3, 4).fill_(1)
    layer.weight.fill_(-1)
    gemmpick.patch(layer)
    before = layer(x)
    WAYS_TO_REPLACE_A_PARAMETER[way](layer)
    same(layer(x), F.linear(x, layer.weight, layer.bias))
    assert not torch.equal(layer(x), before) and len(launches) == 3


def test_patch_warns_if_nothing_changes():
    with pytest.warns(UserWarning, match="changed no layer of Doubled"):
        assert gemmpick.patch(Doubled(2, 2)) == 0
    with pytest.raises(TypeError, match="gpt2"):
        gemmpick.patch("gpt2")


def test_patch_warns_of_the_layers_that_it_does_not_reach():
    with pytest.warns(UserWarning, match=r"reaches 20% .* not those of Doubled.*enable\(\)"):
        gemmpick.patch(nn.Sequential(nn.Embedding(99, 4), nn.Linear(4, 4), Doubled(4, 16)))
    with pytest.warns(UserWarning, match="not those of TransformerEncoderLayer"):
        gemmpick.patch(nn.TransformerEncoderLayer(16, 2, 64, batch_first=True))


def test_a_second_patch_changes_nothing_and_says_nothing():
    layer = nn.Linear(4, 4)
    with warnings.catch_warnings(action="error"):
        assert [gemmpick.patch(layer), gemmpick.patch(layer)] == [1, 0]
    assert gemmpick.unpatch(layer) == 1 and vars(layer).keys() == vars(nn.Linear(4, 4)).keys()


def test_a_patched_model_is_freed_with_no_collection(launches):
    model = filled(nn.Sequential(nn.Linear(4, 4)))
    gemmpick.patch(model)
    model(whole(3, 4))
    weight = weakref.ref(model[0].weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*jit.script")
def test_a_patched_layer_can_be_copied_scripted_and_given_another_class(launches):
    layer, x = filled(nn.Linear(4, 4, bias=False)), whole(3, 4)
    expected = layer(x)
    gemmpick.patch(layer)
    twin = copy.copy(layer)
    twin._parameters = {"weight": nn.Parameter(-layer.weight, False), "bias": None}
    same(twin(x), -expected)
    same(pickle.loads(pickle.dumps(layer))(x), expected)
    assert len(launches) == 2
    same(torch.jit.script(layer)(x), expected)
    layer.__class__ = Doubled
    same(layer(x), 2 * expected)


@pytest.mark.parametrize("hooked", ["before", "after", "before, and removed"])
def test_accelerates_hooks(hooked, launches):
    hooks = pytest.importorskip("accelerate.hooks")
    layer, x = filled(nn.Linear(4, 4)), whole(3, 4)
    if hooked != "after":
        hooks.add_hook_to_module(layer, hooks.ModelHook())
    if "removed" in hooked:
        hooks.remove_hook_from_module(layer)
    assert gemmpick.patch(layer) == 1
    if hooked == "after":
        hooks.add_hook_to_module(layer, hooks.ModelHook())
    expected = layer(x)
    assert gemmpick.unpatch(layer) == 1
    same(layer(x), expected)
    assert len(launches) == 1


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_has_only_torchs_ops(strict, launches):
    class Mixed(nn.Linear):
        def forward(self, x):
            return gemmpick.linear(x, self.weight)

    model, x = filled(nn.Sequential(nn.Linear(4, 4), Mixed(4, 2))), whole(3, 4)
    gemmpick.patch(model)
    exported = torch.export.export(model, (x,), strict=strict)
    calls = [node.target for node in exported.graph.nodes if node.op == "call_function"]
    assert calls == [torch.ops.aten.linear.default] * 2 and not launches
    with gemmpick.enable():
        same(exported.module()(x), model(x))
    assert len(launches) == 4


def test_conv1d(launches):
    layer = filled(pytest.importorskip("transformers.pytorch_utils").Conv1D(6, 4))
    x = whole(2, 3, 4)
    expected = layer(x)
    assert gemmpick.patch(layer) == 1
    same(layer(x), expected)
    [(_, problem)] = launches
    assert problem == Problem(6, 6, 4, 1, "rr", "float16", True)
    assert warming._dense_problem(layer)[1] == problem._replace(m=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_that_calls_scaled_mm(compiled, launches):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", whole(32, 16, dtype=FP8))

        def forward(self, x, *, scale):
            return torch._scaled_mm(x, self.weight.t(), scale, scale, out_dtype=torch.bfloat16)

    layer, other, x = Scaled(), Scaled(), whole(16, 16, dtype=FP8)
    scale, expected = torch.ones((), device=DEVICE), x.float() @ layer.weight.float().t()
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert gemmpick.patch(layer) == 1
    other(x, scale=scale)
    run = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    same(run(x, scale=scale), expected.bfloat16())
    assert gemmpick.unpatch(layer) == 1
    run(x, scale=scale)
    assert names(launches) == [SMALL_FP8]


def test_the_switch_for_f_linear(launches):
    layer, x, original = filled(Doubled(4, 2)), whole(3, 4), F.linear
    expected = layer(x)

    class Zeroing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return 0 if func is F.linear else super().__torch_function__(func, types, args, kwargs)

    assert gemmpick.patch(F) == 1
    try:
        assert F.linear(x, layer.weight.as_subclass(Zeroing)) == 0
        same(layer(x), expected)
        same(torch.compile(layer, fullgraph=True, backend="eager")(x), expected)
        same(F.linear(x.double(), layer.weight.double()), x.double() @ layer.weight.double().t())
    finally:
        assert gemmpick.unpatch(F) == 1
    assert F.linear is original and len(launches) == 2


def test_warm_up_covers_the_picks_at_every_m(launches):
    layer = filled(nn.Linear(16, 8))
    assert gemmpick.warm_up(layer) == 2
    for m in (3, 40):
        gemmpick.linear(whole(m, 16), layer.weight)
    assert names(launches) == [SMALL, LARGE]
    # Rows that are not aligned need other binaries, which were not compiled.
    x = whole(3, 17)[:, 1:]
    same(gemmpick.linear(x, layer.weight), F.linear(x, layer.weight))
    [reason] = [row.reason for row in gemmpick.coverage() if not row.instance]
    assert reason.startswith("warm_up did not compile") and len(launches) == 2


def test_warm_up_takes_problems_and_files(launches, tmp_path):
    (tmp_path / "gemms.csv").write_text("m,n,k,dtype\n4,8,16,float16\n4,8,16,int8\n")
    assert gemmpick.warm_up(tmp_path / "gemms.csv") == 2
    assert gemmpick.warm_up([Problem(4, 8, 16, dtype="float16"), (4, 0, 16)]) == 2
    with pytest.raises(TypeError, match="not 4"):
        gemmpick.warm_up([4, 8, 16])


def test_compiling_from_a_script_with_no_main_guard(tmp_path, selector_file):
    (tmp_path / "selector.json").write_text(selector_file.to_json())
    cache_with_the_hook(tmp_path / "cache")
    (tmp_path / "script.py").write_text(
        "from gemmpick import Problem\n"
        "from gemmpick.runtime import settings, warming\n"
        "print('once')\n"
        "problems = {Problem(8, 64, 64), Problem(40, 64, 64)}\n"
        "card = settings.current.selectors['dense'].file.gpu\n"
        "warming.compile_all(warming.needed(problems, card))\n"
    )
    environment = os.environ | {
        "PYTHONPATH": PYTHONPATH,
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path / "cache"),
        "TRITON_DEFAULT_FP_FUSION": "0",  # as in Triton 3.10
        "GEMMPICK_SELECTOR": "selector.json",
    }
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "once\n" and "compiling 2 kernels" in done.stderr, done.stderr
    assert len(list(tmp_path.glob("cache/*/*.cubin"))) == 2
    assert json.loads(next(tmp_path.glob("cache/*/tile_gemm.json")).read_text())["enable_fp_fusion"]
