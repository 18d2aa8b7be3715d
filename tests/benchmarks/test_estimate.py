import json

import pytest

from benchmarks import estimate
from benchmarks.serving_models import MODELS, PREFILL
from gemmpick import experiments
from tests.conftest import ROOT
from tests.workloads.configs import MOE

EXPERTS = "experts=16 gemm={} hidden=512 intermediate=1536 operation=experts tokens=8 top_k=2"


@pytest.mark.parametrize(("slower", "within"), [(1, 1), (1.1, 0)])
def test_a_programs_passes_are_added_up_and_checked_against_coverage(
    tmp_path, capsys, slower, within
):
    (step,) = experiments.estimate(MOE, gpu="H100", tokens=8).steps
    decided = [x.problem for x in step.layers if "experts" not in x.problem]
    coverage = [[x, None, "picked"] for x in (*decided, EXPERTS.format("gate_up"))]
    row = {
        "program": "two steps",
        "config": MOE,
        "passes": [{"tokens": 8}] * 2,
        "torch": {"gemm_us": 2 * step.torch_us},
        "enable": {"gemm_us": 2 * step.picked_us * slower},
        "coverage": [*coverage, [EXPERTS.format("down"), None, "it is left out"]],
    }
    (path := tmp_path / "programs.json").write_text(
        json.dumps({"device": "H100", "results": [row]})
    )
    estimate.main(["--programs", str(path)])
    _, line, missed, total = capsys.readouterr().out.strip().splitlines()
    assert line.split()[-2:] == [f"{slower - 1:+.1%}", "+0.0%"]
    assert "experts.down_proj" in missed and total.startswith(f"{within} of 1 ")


def test_a_served_models_steps_are_compared_at_its_depth(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    config, about = MODELS["qwen3-8b"] | {"num_hidden_layers": 2}, {"gpu": "H100", "layers": 2}
    (step,) = experiments.estimate(config, gpu="H100", engine="vllm", tokens=PREFILL).steps
    records = [
        about
        | {"model": model, "side": side, "part": "steps", "steps": {"prefill": {"gemm_ms": ms}}}
        for model, side, ms in (
            ("qwen3-8b", "off", step.torch_us / 1e3),
            ("qwen3-8b", "on", step.picked_us / 1e3),
            ("llama-8b-fp8", "off", 1),
        )
    ]
    (path := tmp_path / "serving.jsonl").write_text("\n".join(map(json.dumps, records)))
    (row,) = estimate.of_serving(path, None)
    assert row.name == "qwen3-8b prefill" and row.estimated == pytest.approx(row.measured)
