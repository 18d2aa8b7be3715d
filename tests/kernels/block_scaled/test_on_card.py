"""What only a real card can show."""

import math
import os
import shutil
import subprocess
import sys

import pytest
import torch

from gemmpick.collect.live import LiveSource
from gemmpick.collect.source import Job
from gemmpick.kernels.block_scaled.problem import key_of
from gemmpick.kernels.block_scaled.space import SPACE
from tests.conftest import ROOT
from tests.kernels.block_scaled.cases import OURS, expected, rows_for, scaled
from tests.kernels.block_scaled.test_products import product

pytestmark = pytest.mark.gpu


def test_every_instance_and_torch_are_timed_and_right():
    keys = key_of(1, 1040, 12304), key_of(23, 272, 1552), key_of(200, 576, 7168)
    jobs = [Job(key, tuple(SPACE.contenders(key, SPACE.instances()))) for key in keys]
    with LiveSource() as source:
        rows = [row for sweep in source.measure(jobs, math.inf) for row in sweep.measurements]
    assert [row for row in rows if row.outcome != "ok"] == []
    assert {row.instance for row in rows} == {each.name for each in SPACE.instances()}


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_no_family_strays_outside_its_memory():
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
    tests = [sys.executable, "-m", "pytest", "-q", "tests/kernels/block_scaled/test_products.py"]
    # In torch's cache, an access past a tensor's end would land in memory that is allocated.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = [*sanitizer, *tests, "-k", "partial or quantised"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True)
    assert done.returncode == 0 and b"ERROR SUMMARY: 0 errors" in done.stdout, done.stdout.decode()


def test_scales_that_lie_past_32_bits():
    memory = torch.empty(2**31 + 2**20, device="cuda")
    for instance in OURS:
        a, b, scale_a, scale_b = given = scaled(rows_for(instance), 256, 1152)
        far_a = memory.as_strided(scale_a.shape, (1, 2**28)).copy_(scale_a)
        far_b = memory.as_strided(scale_b.shape, (1, 2**31), 4096).copy_(scale_b)
        assert torch.equal(product(instance, a, b, far_a, far_b), expected(*given)), instance
