"""`gemmpick.experts` on the moe suite, beside torch, transformers, vLLM and the roofline.

    python benchmarks/moe.py [LAYER...] [--selector FILE] [--vllm FOLDER] [--dtype D] [--skew S]
    python benchmarks/moe.py --decode [--selector FILE]

A layer is one of the suite's, or its experts, top_k, hidden and intermediate, as in 64x8x2048x512.
Each figure is a side's time over gemmpick's, with spaced timing on cold weights. vLLM's time leaves
out its sorting of tokens, and in fp8 all but its two GEMMs. Its best config is chosen for each
problem and then timed again. With no GPU the layer is tiny, and a run only shows that this works;
Triton's interpreter rounds to fp8 badly, so there fp8 is marked as wrong.
"""

import random
import re
import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
import transformers
import triton
from moe_suite import EXPERTS, LAYERS, TOKENS, keys_of
from program_models import CUDA, DEVICE, decoder
from program_steps import decode
from programs import measure as measure_program
from runtime_results import Results, parser_for
from torch import Tensor
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import gemmpick
from gemmpick.collect.benchmarker import calls_for, rounds_for
from gemmpick.collect.race import race
from gemmpick.collect.timing import SpacedTimer
from gemmpick.core.dtypes import FP8_BY_CHANNEL, HALF_DTYPES
from gemmpick.core.key import Key
from gemmpick.kernels.common.trial import RandomTensors
from gemmpick.kernels.experts.problem import ExpertsGemm
from gemmpick.kernels.experts.trial import random_matrices
from gemmpick.kernels.grouped.routing import routings
from gemmpick.kernels.grouped.sampling import Layer
from gemmpick.runtime import warming
from gemmpick.runtime.selectors import card_of

SIDES = "torch", "transformers", "vllm default", "vllm best", "roofline"
MOST_DIFFERENCE = 0.05  # from torch's result, as a share of its norm
COMPILING_THREADS = 16 if CUDA else 1
MOST_CONFIGS = None if CUDA else 2

Call = Callable[[], Any]


class Weights(NamedTuple):
    gate_up: Tensor
    gate_up_scale: Tensor | None
    down: Tensor
    down_scale: Tensor | None


class Inputs(NamedTuple):
    x: Tensor
    ids: Tensor
    weights: Tensor


class HostTimer:
    """In place of `SpacedTimer`, where there is no GPU."""

    def calibrate(self, calls: int) -> None:
        pass

    def stopwatch(self, calls: Sequence[Call]) -> Callable[[], float]:
        took = 1e6 * timeit.timeit(calls[0], number=1)
        return lambda: took


def ours(weights: Weights, inputs: Inputs, instance: str | None = None) -> Tensor:
    matrices, scales = weights[::2], dict(zip(Weights._fields[1::2], weights[1::2], strict=True))
    return gemmpick.experts(inputs.x, *matrices, *inputs[1:], **scales, instance=instance)


def transformers_layer(weights: Weights) -> Any:
    experts, hidden, inner = weights.down.shape
    config = transformers.Qwen3MoeConfig(
        num_experts=experts, hidden_size=hidden, moe_intermediate_size=inner
    )
    config._experts_implementation = "auto" if "auto" in ALL_EXPERTS_FUNCTIONS else "grouped_mm"
    with torch.device("meta"):
        layer = Qwen3MoeExperts(config)
    layer.load_state_dict({"gate_up_proj": weights.gate_up, "down_proj": weights.down}, assign=True)
    return layer


def vllm_configs(peer: ModuleType, gemm: ExpertsGemm) -> list[dict[str, int]]:
    """Its default, and 36 with the three heights nearest the rows that an expert gets."""
    form = ("fp8_w8a8", [128, 128]) if gemm.is_scaled else ()
    sizes = gemm.tokens, gemm.experts, gemm.intermediate, gemm.hidden, gemm.top_k
    heights = (16, 32, 64) if gemm.pairs <= 32 * gemm.experts else (32, 64, 128)
    configs = [
        {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k, "num_stages": stages}
        | {"GROUP_SIZE_M": 16 if m >= 64 else 1, "num_warps": 8 if m * n >= 128 * 128 else 4}
        for m, n, k, stages in product(heights, (64, 128, 256), (64, 128), (3, 4))
    ]
    return [peer.default_config(*sizes, *form), *configs][:MOST_CONFIGS]


def vllm_calls(
    peer: ModuleType, weights: Weights, sets: list[Inputs], wanted: Tensor, config: dict[str, int]
) -> list[Call]:
    """Empty for a config that does not fit the card, or that gives a wrong result."""
    try:
        prepared = [
            peer.Prepared(x, *weights[::2], routed, ids, config, *weights[1::2])
            for x, ids, routed in sets
        ]
    except triton.OutOfResources:
        return []
    if not difference(prepared[0].out, wanted) < MOST_DIFFERENCE:
        return []
    return [each.gemms if each.fp8 else each.run for each in prepared]


def difference(result: Tensor, wanted: Tensor) -> float:
    return float((result.float() - wanted.float()).norm() / wanted.float().norm())


def measure(
    keys: list[Key], weights: Weights, timer: Any, peer: ModuleType | None
) -> dict[str, Any]:
    gemm, gpu = ExpertsGemm.of(keys[0]), card_of(0)
    roofline_us, dtype = (
        sum(EXPERTS.roofline_us(x, gpu) for x in keys),
        getattr(torch, gemm.out_dtype),
    )
    copies = calls_for(roofline_us) if CUDA else 1
    sets = [
        Inputs(
            torch.randn(gemm.tokens, gemm.hidden, dtype=dtype, device=DEVICE),
            ids,
            torch.randn(ids.shape, dtype=dtype, device=DEVICE).softmax(1),
        )
        for ids in routings(*gemm[:3], gemm.skew, copies, torch.device(DEVICE))
    ]
    wanted = ours(weights, sets[0], "torch")
    gemmpick.coverage(reset=True)
    error = difference(ours(weights, sets[0]), wanted)
    picks = {row.problem.as_dict()["gemm"]: str(row.instance) for row in gemmpick.coverage()}
    sides = {"gemmpick": [partial(ours, weights, each) for each in sets]}
    if gemm.dtype == "bfloat16" or not CUDA:  # otherwise torch's grouped GEMM cannot be captured
        sides["torch"] = [partial(ours, weights, each, "torch") for each in sets]
        if not gemm.is_scaled:
            sides["transformers"] = [partial(transformers_layer(weights), *each) for each in sets]
            sides["transformers"][0]()
    configs, contenders = vllm_configs(peer, gemm) if peer else [], {}
    if peer:
        synchronize()  # the threads have another stream
        with ThreadPoolExecutor(COMPILING_THREADS) as threads:
            made = list(threads.map(partial(vllm_calls, peer, weights, sets, wanted), configs))
        synchronize()
        contenders = {
            str(config): calls for config, calls in zip(configs, made, strict=True) if calls
        }

    timer.calibrate(copies)
    watches = ({name: timer.stopwatch(x[name]) for name in x} for x in (contenders, sides))
    default, rounds = [str(each) for each in configs[:1]], rounds_for(roofline_us)
    chosen_on, scores = race(next(watches), default, rounds, random.Random(0), next(watches))
    row = {"picks": picks, "difference": error, "us": {name: scores[name] for name in sides}}
    if contenders:
        best = min(contenders.keys() & scores.keys(), key=chosen_on.__getitem__)
        row |= {"vllm configs": len(contenders), "vllm best config": best}
        row["us"] |= {"vllm best": scores[best], "vllm default": scores.get(default[0])}
    row["us"]["roofline"] = roofline_us
    return row


def synchronize() -> None:
    if CUDA:
        torch.cuda.synchronize()


def ratios(rows: list[dict[str, Any]]) -> str:
    """For each side, the geometric mean of its time over gemmpick's."""
    cells = ""
    for side in SIDES:
        found = [row["us"][side] / row["us"]["gemmpick"] for row in rows if row["us"].get(side)]
        cells += f"{statistics.geometric_mean(found):14.3f}" if found else f"{'missing':>14}"
    return cells


def layer_named(name: str) -> Layer | None:
    sizes = re.fullmatch("x".join([r"([1-9]\d*)"] * len(Layer._fields)), name)
    return Layer(*map(int, sizes.groups())) if sizes else LAYERS.get(name)


def run_suite(options: Any, results: Results) -> None:
    peer, rows = None, []
    if options.vllm:
        sys.path.append(str(options.vllm))
        peer = import_module("vllm_moe")
    layers = {name: layer_named(name) for name in options.layers or LAYERS}
    layers, counts = (layers, options.tokens) if CUDA else ({"tiny": Layer(4, 2, 128, 128)}, (1, 9))
    dtype = options.dtype or ("bfloat16" if CUDA else "float16")
    timer = SpacedTimer(card_of(0)) if CUDA else HostTimer()
    if CUDA:
        every = {
            x for layer, n in product(layers.values(), counts) for x in keys_of(layer, n, dtype)
        }
        warming.compile_all(warming.needed(every, card_of(0)))
    print(f"{'':22} tokens   gemmpick µs" + "".join(f"{side:>14}" for side in SIDES))
    for name, layer in layers.items():
        gemms = map(ExpertsGemm.of, keys_of(layer, 1, dtype))
        drawn = RandomTensors(torch.device(DEVICE))
        weights = Weights(*(x for gemm in gemms for x in random_matrices(gemm, drawn)))
        for tokens in counts:
            keys = keys_of(layer, tokens, dtype, options.skew)
            if not CUDA and dtype not in HALF_DTYPES:  # the interpreter has no bfloat16
                keys = [EXPERTS.problem(**x.as_dict() | {"out_dtype": "float16"}) for x in keys]
            row = {"layer": name, "tokens": tokens, "dtype": dtype, "skew": options.skew}
            rows.append(row := row | measure(keys, weights, timer, peer))
            results.add(**row)
            notes = "" if row["difference"] < MOST_DIFFERENCE else "  WRONG"
            notes += "  on torch" if "None" in row["picks"].values() else ""
            print(
                f"{name:22}{tokens:7}{row['us']['gemmpick']:14.1f}{ratios([row])}{notes}",
                flush=True,
            )
    for tokens in counts:
        print(
            f"{'all layers':22}{tokens:7}{'':14}"
            + ratios([x for x in rows if x["tokens"] == tokens])
        )
    print(f"{'all':43}" + ratios(rows))


def run_decode(results: Results) -> None:
    model = decoder("Qwen3-30B-A3B")
    for batch in (1, 8, 64) if CUDA else (1,):
        row = measure_program(decode("Qwen3-30B-A3B", model, batch, in_graph=True), 2, False)
        results.add(**row)
        speedups = ", ".join(f"{side} {row[side]['speedup']:.3f}" for side in ("control", "patch"))
        print(f"{row['program']}: torch {row['torch_ms']:.2f} ms, {speedups}", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("layers", nargs="*", metavar="LAYER", help=", ".join(LAYERS))
    parser.add_argument("--tokens", type=int, nargs="+", default=TOKENS)
    parser.add_argument("--dtype", choices=EXPERTS.dtypes, help="of the matrices")
    parser.add_argument("--skew", type=float, default=0, help="0 routes evenly")
    parser.add_argument(
        "--selector", type=Path, metavar="FILE", help="in place of the installed one"
    )
    parser.add_argument("--vllm", type=Path, help="a folder with vllm_moe.py and vLLM's kernels")
    parser.add_argument("--decode", action="store_true", help="time a patched model instead")
    options = parser.parse_args()
    if unknown := [name for name in options.layers if not layer_named(name)]:
        parser.error(f"unknown layer {unknown[0]!r}: use sizes, or some of {', '.join(LAYERS)}")
    if options.vllm and options.dtype == FP8_BY_CHANNEL:
        parser.error("vllm_moe.py takes fp8 only with scales for blocks")
    gemmpick.configure(selector=options.selector)
    results = Results(options.json)
    with torch.no_grad():
        run_decode(results) if options.decode else run_suite(options, results)


if __name__ == "__main__":
    main()
