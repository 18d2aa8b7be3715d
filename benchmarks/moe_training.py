"""The experts in training, beside transformers, Liger where it is installed, and the roofline.

    python benchmarks/moe_training.py [--selector FILE] [--skew S]
    python benchmarks/moe_training.py --step [--selector FILE]

A time is that of the forward and backward of transformers' layer, called eagerly: under `enable()`,
without it, and without it again as a control. The sides take turns. Memory is what autograd keeps
for the backward, without the matrices. An error is the largest of the four gradients' distances
from float32, as a share of the norm. With no GPU, set TRITON_INTERPRET=1: the layers keep their
proportions but are tiny, and the times mean nothing.
"""

import random
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import torch
from moe import Weights, difference, transformers_layer
from moe_training_suite import LAYERS, TOKENS, keys_of
from program_models import CUDA, DEVICE, decoder
from program_steps import Program, seconds_of, tokens, training
from programs import measure as measure_program
from runtime_results import Results, parser_for
from sides import switched
from torch import Tensor
from triton.runtime import Autotuner

import gemmpick
from gemmpick.core.key import Key
from gemmpick.kernels.common.trial import RandomTensors
from gemmpick.kernels.experts_training.operation import OPERATION
from gemmpick.kernels.grouped.routing import routings
from gemmpick.kernels.grouped.sampling import Layer
from gemmpick.runtime import warming
from gemmpick.runtime.selectors import card_of

DTYPE = "bfloat16" if CUDA else "float16"  # the interpreter has no bfloat16
ROUNDS, REPEATS = (7, 4) if CUDA else (1, 1)
LEAST_MEAN, LEAST_WORST, LEAST_OVER_PEER, MOST_MEMORY, LEAST_STEP = 1.7, 1.15, 1.0, 0.6, 1.3


def cases() -> list[tuple[Layer, int]]:
    if CUDA:
        return list(product(LAYERS, TOKENS))
    return [(Layer(8, x.top_k, x.hidden // 16, x.intermediate // 16), 32) for x in LAYERS]


def pin_general_instances(keys: list[Key]) -> None:
    """The interpreter uses no installed selector."""
    ours = [each for each in OPERATION.space.instances() if each.params]
    gemmpick.configure(pins={x: OPERATION.space.contenders(x, ours)[0].name for x in keys})


def kept_bytes(forward: Callable[[], Tensor], matrices: list[Tensor]) -> int:
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    left_out = {each.data_ptr() for each in matrices}
    return sum(storage.nbytes() for at, storage in storages.items() if at not in left_out)


def untuned_liger() -> Callable[..., Tensor]:
    """Its tuners ignore the count of tokens. Emptied, they tune for this case on the next call."""
    from liger_kernel.ops import fused_moe

    for kernel in vars(fused_moe).values():
        if isinstance(kernel, Autotuner):
            kernel.cache.clear()
    return fused_moe.LigerFusedMoEFunction.apply


def switched_to(side: str) -> AbstractContextManager[None]:
    return switched("enable" if side == "gemmpick" else "torch")


def measure(layer: Layer, count: int, skew: float) -> dict[str, Any]:
    experts, top_k, hidden, inner = layer
    normal = partial(RandomTensors(torch.device(DEVICE)).normal, dtype=DTYPE)
    gate_up = normal((experts, 2 * inner, hidden), spread=hidden**-0.5)
    down = normal((experts, hidden, inner), spread=inner**-0.5)
    theirs = transformers_layer(Weights(gate_up, None, down, None))
    [ids] = routings(count, top_k, experts, skew, 1, torch.device(DEVICE))
    x, upstream = normal((count, hidden)).requires_grad_(), normal((count, hidden))
    weights = normal(ids.shape).softmax(1).requires_grad_()
    matrices = [theirs.gate_up_proj, theirs.down_proj]
    leaves = x, *matrices, weights
    sides = "gemmpick", "transformers", "control"
    forwards: dict[str, Callable[[], Tensor]] = {
        side: partial(theirs, x, ids, weights) for side in sides
    }
    if CUDA and find_spec("liger_kernel"):
        forwards["liger"] = partial(untuned_liger(), x, *matrices, ids.int(), weights)

    def gradients(side: str) -> tuple[Tensor, ...]:
        return torch.autograd.grad(forwards[side](), leaves, upstream)

    wide = [each.detach().float().requires_grad_() for each in leaves]
    out = gemmpick.experts(wide[0], wide[1], wide[2], ids, wide[3], instance="torch")
    exact = torch.autograd.grad(out, wide, upstream.float())
    gemmpick.coverage(reset=True)
    errors, kept = {}, {}
    for side, forward in forwards.items():
        with switched_to(side):
            errors[side] = max(map(difference, gradients(side), exact))
            kept[side] = kept_bytes(forward, matrices)
    covered = (row for row in gemmpick.coverage() if row.problem.operation == OPERATION.name)
    picks = {row.problem.as_dict()["gemm"]: str(row.instance) for row in covered}
    seconds: dict[str, list[float]] = {side: [] for side in forwards}
    for _ in range(ROUNDS):
        for side in random.sample(list(forwards), len(forwards)):
            with switched_to(side):
                if CUDA:  # the first call after a switch is slower
                    seconds_of(partial(gradients, side), 1)
                seconds[side].append(seconds_of(partial(gradients, side), REPEATS))
    us = {side: 1e6 * statistics.median(each) for side, each in seconds.items()}
    keys = keys_of(layer, count, DTYPE, skew)
    us["roofline"] = sum(OPERATION.roofline_us(each, card_of(0)) for each in keys)
    return {"picks": picks, "us": us, "kept_bytes": kept, "error": errors}


def ratios(rows: list[dict[str, Any]], figure: str, over: str, under: str) -> list[float]:
    return [row[figure][over] / row[figure][under] for row in rows if over in row[figure]]


def run_layers(skew: float, results: Results) -> None:
    keys, rows = [key for case in cases() for key in keys_of(*case, DTYPE)], []
    if CUDA:
        warming.compile_all(warming.needed(keys, card_of(0)))
    else:
        pin_general_instances(keys)
    print("layer                tokens        µs  speed-up   control  roofline    memory     error")
    for layer, count in cases():
        name = "x".join(map(str, layer))
        row: dict[str, Any] = {"layer": name, "tokens": count, "skew": skew}
        row |= measure(layer, count, skew)
        rows.append(row)
        results.add(**row)
        pairs = ("transformers", "gemmpick"), ("transformers", "control"), ("roofline", "gemmpick")
        cells = [ratios([row], "us", *pair)[0] for pair in pairs]
        cells += [ratios([row], x, "gemmpick", "transformers")[0] for x in ("kept_bytes", "error")]
        line = f"{name:20}{count:7}{row['us']['gemmpick']:10.0f}"
        is_ours = row["picks"] and "None" not in row["picks"].values()
        notes = "" if is_ours else "  on torch"
        print(line + "".join(f"{cell:10.3f}" for cell in cells) + notes, flush=True)
    memory, error = (ratios(rows, x, "gemmpick", "transformers") for x in ("kept_bytes", "error"))
    print(f"Memory over transformers': at most {max(memory):.3f} (target {MOST_MEMORY})")
    print(f"Error over transformers': at most {max(error):.3f} (target 1)")
    if not CUDA:
        return
    speedups, over_peer = (ratios(rows, "us", x, "gemmpick") for x in ("transformers", "liger"))
    print(f"Over transformers: {statistics.geometric_mean(speedups):.3f} (target {LEAST_MEAN})")
    print(f"At worst: {min(speedups):.3f} (target {LEAST_WORST})")
    peer = f"{statistics.geometric_mean(over_peer):.3f}" if over_peer else "not installed"
    print(f"Over Liger: {peer} (target {LEAST_OVER_PEER})")


def steps() -> Iterator[Program]:
    model, ids = decoder("Qwen3-30B-A3B").train(), tokens(1, 4096)
    model.config.use_cache = False
    yield Program("Qwen3-30B-A3B step", model, training(model, ids))
    if not find_spec("peft"):
        print("The step with LoRA needs peft.")
        return
    import peft

    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    config = peft.LoraConfig(r=16, target_modules=["q_proj", "v_proj"], target_parameters=targets)
    model = peft.get_peft_model(model, config).train()
    yield Program("Qwen3-30B-A3B LoRA step", model, training(model, ids))


def run_steps(results: Results) -> None:
    for program in steps():
        results.add(**(row := measure_program(program, 4 if CUDA else 0, False)))
        sides = ", ".join(f"{x} {row[x]['speedup']:.3f}" for x in ("control", "enable", "patch"))
        print(f"{program.name}: torch {row['torch_ms']:.1f} ms, {sides} (target {LEAST_STEP})")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--skew", type=float, default=0, help="0 routes evenly")
    parser.add_argument("--selector", type=Path, metavar="FILE", help="of experts_training")
    parser.add_argument("--step", action="store_true", help="time a model's training step instead")
    options = parser.parse_args()
    gemmpick.configure(selector=options.selector)
    results = Results(options.json)
    run_steps(results) if options.step else run_layers(options.skew, results)


if __name__ == "__main__":
    main()
