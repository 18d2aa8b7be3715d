"""Run as a program, outside the interpreter: compile the autotuned kernel for an absent card."""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from gemmpick.bench.peers.autotuned import arguments, configs, gemm
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels.dense.trial import DenseTrial


def compile_for_hopper(problem, config):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    [operands] = DenseTrial(problem, 1, torch.device("cpu")).sets
    return gemm.warmup(*arguments(problem, operands), grid=(1,), **config.all_kwargs())


if __name__ == "__main__":
    problems = (
        Problem(256, 256, 256, bias=True),
        Problem(1, 256, 256, 2, "cr", "float32"),
        Problem(256, 256, 256, dtype="float8_e4m3fn", variant=Variant("row", "bfloat16")),
    )
    print(json.dumps([compile_for_hopper(each, configs(each)[9]).asm["ptx"] for each in problems]))
