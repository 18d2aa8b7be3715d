"""How long `warm_up` takes for a whole model, and what is left to compile after it.

    python benchmarks/warm_up.py [--json FILE]

Each model is warmed up in two fresh processes: with an empty disk cache, then with the first one's.
The processes import their libraries together, and are then timed one at a time. At the end, the
second of each pair runs every layer at each M up to 2048.
"""

import gc
import multiprocessing
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import torch
from program_models import DEVICE, ScaledLinear, decoder, quantised
from runtime_results import Results, parser_for
from transformers import GPT2LMHeadModel, LlamaForCausalLM  # noqa: F401, or `decoder` would import
from transformers.pytorch_utils import Conv1D

from gemmpick import enable, warm_up
from gemmpick.kernels.backends.binary import compiled
from gemmpick.runtime import hook

MODELS = "GPT-2", "Llama-3-8B", "Llama-3-8B, fp8"
MOST_ROWS = 2048

_layers: list[torch.nn.Module] = []  # in a child: one of each shape, from the model that it warmed


def start(cache: Path) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    torch.zeros(1, device=DEVICE)


def timed(name: str) -> tuple[float, int]:
    model = decoder(name.removesuffix(", fp8"))
    model = quantised(model) if name.endswith("fp8") else model
    enable()
    float(next(model.parameters()).detach().sum())  # waits for the card
    began = time.perf_counter()
    kernels = warm_up(model)
    seconds = time.perf_counter() - began
    layers = [x for x in model.modules() if isinstance(x, torch.nn.Linear | Conv1D | ScaledLinear)]
    _layers.extend({(type(x), x.weight.shape): x for x in layers}.values())
    return seconds, kernels


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


@torch.no_grad()
def compiles_for_every_m() -> int:
    before = compiled.cache_info().misses
    for layer in _layers:
        k = layer.weight.shape[0 if isinstance(layer, Conv1D) else 1]
        x = torch.zeros(MOST_ROWS, k, dtype=torch.bfloat16, device=DEVICE)
        for m in range(MOST_ROWS, 0, -1):  # downwards, so that each output fits in the last one's
            layer(x[:m])
        float(x.sum())  # reports a kernel that failed
    return compiled.cache_info().misses - before


def main() -> None:
    arguments, built = parser_for(__doc__).parse_args(), hook.build().parent
    results, spawn = Results(arguments.json), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as caches, ExitStack() as stack:
        for name in MODELS:  # the hook is compiled once for all models, and not counted here
            shutil.copytree(built, Path(caches, name, built.name))
        children = {
            each: stack.enter_context(ProcessPoolExecutor(1, spawn))
            for each in product(MODELS, ("cold", "cached"))
        }
        for started in [x.submit(start, Path(caches, name)) for (name, _), x in children.items()]:
            started.result()
        for (name, cache), child in children.items():
            seconds, kernels = child.submit(timed, name).result()
            print(f"{name:17}{cache:7}{seconds:6.1f} s, {kernels} kernels", flush=True)
            results.add(model=name, cache=cache, seconds=seconds, kernels=kernels)
            child.submit(release_memory).result()
        counts = {x: children[x, "cached"].submit(compiles_for_every_m) for x in MODELS}
        for name, count in counts.items():
            print(f"{name:17}compiles for M = 1 to {MOST_ROWS}: {count.result()}", flush=True)
            results.add(model=name, most_m=MOST_ROWS, compiles_afterwards=count.result())
        for child in children.values():
            child.shutdown(wait=False)  # so that they end together


if __name__ == "__main__":
    main()
