"""`patch`, `warm_up` and `record`."""

import copy
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize, prune

import gemmpick
from gemmpick.problem import Problem, Variant
from gemmpick.runtime import routes, warming
from gemmpick.workloads import read_workload
from tests.conftest import PYTHONPATH
from tests.products import DEVICE, FP8, operands
from tests.runtime.picks import LARGE, SMALL, names, same, whole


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


def test_conv1d(launches):
    layer = filled(pytest.importorskip("transformers.pytorch_utils").Conv1D(6, 4))
    x = whole(2, 3, 4)
    expected = layer(x)
    assert gemmpick.patch(layer) == 1
    same(layer(x), expected)
    [(_, problem)] = launches
    assert problem == Problem(6, 6, 4, 1, "rr", "float16", True)
    assert warming._layer_problem(layer)[1] == problem._replace(m=0)


def test_the_switch_for_f_linear(launches):
    layer, x, original = filled(Doubled(4, 2)), whole(3, 4), F.linear
    expected = layer(x)
    assert gemmpick.patch(F) == 1
    try:
        same(layer(x), expected)
        same(torch.compile(layer, fullgraph=True, backend="eager")(x), expected)
        same(F.linear(x.double(), layer.weight.double()), x.double() @ layer.weight.double().t())
    finally:
        assert gemmpick.unpatch(F) == 1
    assert F.linear is original and len(launches) == 2


def test_warm_up_covers_the_picks_at_every_m(launches, monkeypatch):
    layer = filled(nn.Linear(16, 8))
    assert gemmpick.warm_up(layer) == 2
    for m in (3, 40):
        gemmpick.linear(whole(m, 16), layer.weight)
    assert names(launches) == [SMALL, LARGE]
    # Rows that are not aligned need other binaries, which were not compiled.
    monkeypatch.setattr(routes, "runner", lambda *_: pytest.fail("compiled after warm_up"))
    x = whole(3, 17)[:, 1:]
    same(gemmpick.linear(x, layer.weight), F.linear(x, layer.weight))


def test_warm_up_takes_problems_and_files(launches, tmp_path):
    (tmp_path / "gemms.csv").write_text("m,n,k,dtype\n4,8,16,float16\n4,8,16,int8\n")
    assert gemmpick.warm_up(tmp_path / "gemms.csv") == 2
    assert gemmpick.warm_up([Problem(4, 8, 16, dtype="float16"), (4, 0, 16)]) == 2
    with pytest.raises(TypeError, match="not 4"):
        gemmpick.warm_up([4, 8, 16])


def test_compiling_from_a_script_with_no_main_guard(tmp_path, selector_file):
    (tmp_path / "selector.json").write_text(selector_file.to_json())
    (tmp_path / "script.py").write_text(
        "from gemmpick import Problem\n"
        "from gemmpick.runtime import settings, warming\n"
        "print('once')\n"
        "needs = warming.needed({Problem(0, 64, 64)}, settings.current.selector.file.gpu)\n"
        "warming.compile_all({binary for _, each in needs for binary in each})\n"
    )
    environment = os.environ | {
        "PYTHONPATH": PYTHONPATH,
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path / "cache"),
        "GEMMPICK_SELECTOR": "selector.json",
    }
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "once\n" and "compiling 2 kernels" in done.stderr, done.stderr
    assert len(list(tmp_path.glob("cache/*/*.cubin"))) == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_record(mode, launches, tmp_path):
    layer, x, padded = filled(nn.Linear(5, 3)), whole(2, 4, 5), whole(6, 8)[:, :5]
    scale, fp8 = torch.ones((), device=DEVICE), operands(16, 32, 48, dtype=FP8)
    with mode(), gemmpick.record(tmp_path / "gemms.csv"):
        expected = layer(x)
        gemmpick.patch(layer)
        same(layer(x), expected)
        gemmpick.linear(padded, layer.weight, instance=SMALL)
        x @ x.mT
        gemmpick.scaled_mm(*fp8, scale, scale)
    assert read_workload([tmp_path / "gemms.csv"]).counts == {
        Problem(8, 3, 5, 1, "rc", "float16", True): 2,
        Problem(6, 3, 5, 1, "rc", "float16", False, (16, 2, 2)): 1,
        Problem(4, 4, 5, 2, "rc", "float16"): 1,
        Problem(16, 32, 48, dtype="float8_e4m3fn", variant=Variant("tensor", "bfloat16")): 1,
    }


def test_record_sees_vectors_and_f_scaled_mm_and_no_block_scales(tmp_path):
    a, b = (each.to("meta") for each in operands(128, 256, 256, dtype=FP8))
    ones = partial(torch.ones, device="meta")
    rows, blocks = F.ScalingType.RowWise, F.ScalingType.BlockWise1x128
    with gemmpick.record(tmp_path / "gemms.csv"):
        whole(4, 5) @ whole(5)
        F.scaled_mm(a, b, ones(128, 1), rows, ones(1, 256), rows)
        F.scaled_mm(a, b, ones(2, 128).t(), blocks, ones(2, 256).t(), blocks)
    assert read_workload([tmp_path / "gemms.csv"]).counts == {
        Problem(4, 1, 5, dtype="float16"): 1,
        Problem(128, 256, 256, dtype="float8_e4m3fn", variant=Variant("row", "bfloat16")): 1,
    }


def test_record_keeps_the_backward_pass_of_a_program_that_fails(tmp_path):
    a, b = whole(4, 5, grad=True), whole(5, 3)
    with pytest.raises(KeyboardInterrupt), gemmpick.record(tmp_path / "gemms.csv"):
        (a @ b).sum().backward()
        raise KeyboardInterrupt
    counts = read_workload([tmp_path / "gemms.csv"]).counts
    assert [problem[:3] for problem in counts] == [(4, 3, 5), (4, 5, 3)]
