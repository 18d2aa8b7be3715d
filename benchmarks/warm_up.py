"""How long `warm_up` takes for a whole model, and what is left to compile after it.

    python benchmarks/warm_up.py [gpt2] [llama] [llama-fp8]

Each model is warmed up in two fresh processes: with an empty disk cache, then with the first one's.
"""

import multiprocessing
import os
import tempfile
import time

import torch
from model_steps import CUDA, DEVICE, Fp8Linear, build, chosen_models, quantise
from transformers.pytorch_utils import Conv1D

from gemmpick import patch, warm_up
from gemmpick.kernels.binary import compiled


@torch.no_grad()
def run_every_m(model: torch.nn.Module) -> None:
    layers = [x for x in model.modules() if isinstance(x, torch.nn.Linear | Conv1D | Fp8Linear)]
    for layer in {layer.weight.shape: layer for layer in layers}.values():
        k = layer.weight.shape[0 if isinstance(layer, Conv1D) else 1]
        x = torch.zeros(2048 if CUDA else 4, k, dtype=torch.bfloat16, device=DEVICE)
        if isinstance(layer, Fp8Linear):
            layer.ones = layer.ones.new_ones(len(x), 1)
        for m in range(1, len(x) + 1):
            layer(x[:m])


def trial(name: str, cache: str) -> None:
    model = build(name)
    if name == "llama-fp8":
        quantise(model)
        Fp8Linear.picked = True
    patch(model)
    began = time.perf_counter()
    kernels = warm_up(model)
    seconds, before = time.perf_counter() - began, compiled.cache_info().misses
    run_every_m(model)
    later = compiled.cache_info().misses - before
    print(f"{name:10}{cache:7}{seconds:6.1f} s, {kernels} kernels; compiled afterwards: {later}")


if __name__ == "__main__":
    for each in chosen_models():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRITON_CACHE_DIR"] = folder
            for state in ("cold", "cached"):
                process = multiprocessing.get_context("spawn").Process(
                    None, trial, args=(each, state)
                )
                process.start()
                process.join()
                if process.exitcode:
                    raise SystemExit(process.exitcode)
