"""`record`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gemmpick
from gemmpick import experiments
from gemmpick.core.problem import Problem, Variant
from gemmpick.workloads import read_workload
from tests.integrations.test_models import filled
from tests.products import DEVICE, FP8, operands
from tests.runtime.picks import SMALL, same, whole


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


def test_a_compiled_function_stays_compiled_and_is_recorded(tmp_path):
    layer, x, runs = filled(nn.Linear(5, 3)), whole(4, 5), []

    def backend(graph, _):
        return lambda *inputs: (runs.append(1), graph(*inputs))[1]

    step = torch.compile(lambda x: layer(x).sin(), backend=backend)
    with gemmpick.record(tmp_path / "gemms.csv"):
        step(x)
    step(x)
    assert len(runs) == 2
    assert list(read_workload([tmp_path / "gemms.csv"]).counts.values()) == [1]


def test_record_leaves_out_other_threads(tmp_path):
    a, b = whole(4, 5), whole(5, 3)
    with gemmpick.record(tmp_path / "gemms.csv"), ThreadPoolExecutor(1) as thread:
        thread.submit(torch.mm, b.t(), b).result()
        a @ b
    assert [each[:3] for each in read_workload([tmp_path / "gemms.csv"]).counts] == [(4, 3, 5)]


@pytest.mark.shipped
def test_a_grouped_weight_gradient_is_recorded_and_estimated(tmp_path):
    a, b = whole(64, 32, grad=True), whole(4, 32, 48, grad=True)
    ends = torch.tensor([16, 32, 48, 64], dtype=torch.int32, device=DEVICE)
    with gemmpick.record(path := tmp_path / "gemms.csv"):
        gemmpick.grouped_mm(a, b, ends).sum().backward()
    keys = [each.as_dict() for each in read_workload([path]).counts]
    wanted = {"operation": "grouped_gradient", "rows": 64, "groups": 4, "m": 32, "n": 48}
    keys.remove(wanted | {"dtype": "float16", "skew": 0})
    assert sorted((x["layout"], x["rows"], x["groups"], x["n"], x["k"]) for x in keys) == [
        ("rc", 64, 4, 32, 48),
        ("rr", 64, 4, 48, 32),
    ]
    (step,) = experiments.estimate(path, gpu="H100").steps
    assert len(step.layers) == 3 and all(layer.instance for layer in step.layers) and step.speedup
