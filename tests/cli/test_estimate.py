import json

import pytest

from gemmpick import experiments
from tests.workloads.configs import MOE


@pytest.fixture(autouse=True)
def config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MOE))


def test_json_is_the_functions_result_and_needs_no_extra(cli, tmp_path):
    options = "--gpu", "H100", "--tokens", "1,512", "--json", "--report", "page.html"
    done = cli("estimate", tmp_path, *options, env={"PYTHONPROFILEIMPORTTIME": "1"})
    printed = json.loads(done.stdout)
    assert printed == experiments.estimate(tmp_path, gpu="H100", tokens=[1, 512]).as_dict()
    assert [step["tokens"] for step in printed["steps"]] == [1, 512]
    assert printed["steps"][0].keys() >= {"torch_us", "picked_us", "speedup", "reached"}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "xgboost", "matplotlib", "jinja2", "transformers"}


def test_the_text_says_what_is_counted_in_any_locale(cli):
    done = cli("estimate", "config.json", "--gpu", "H100", env={"PYTHONIOENCODING": "ascii"})
    lines = done.stdout.splitlines()
    assert lines[2].split() == ["tokens", "torch", "gemmpick", "speed-up", "reached"]
    assert [line.split()[0] for line in lines[3:8]] == ["1", "8", "64", "512", "4096"]
    assert "GEMM time only" in done.stdout
    assert "the selector of experts is" not in done.stdout  # it has its own
    assert "no selector covers" not in done.stdout


@pytest.mark.parametrize(("tokens", "cause"), [("1k", "whole numbers"), ("4,096", "thousands")])
def test_unclear_token_counts_are_refused(cli, tokens, cause):
    done = cli("estimate", "config.json", "--tokens", tokens)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
