"""Decode and prefill steps of Hugging Face models with random weights, patched against unpatched.

    python benchmarks/model_steps.py [gpt2] [llama] [llama-fp8] [--json FILE]

Needs transformers. With no GPU the models are tiny, and the run only shows that the script works.
The errors are those of the logits against a float32 copy of the model, relative to their size.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from runtime_results import Results, parser_for
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, DynamicCache, GPT2Config, LlamaConfig

import gemmpick

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
MODELS = ("gpt2", "llama", "llama-fp8")
CONTEXT, PROMPT, MOST_ROWS = (128, 1024, 2048) if CUDA else (4, 8, 32)
TURNS = [0, 1, 1, 0] * (15 if CUDA else 1)  # of the two sides, so that a drift favours neither
CELLS = {f"decode {batch}": (batch, 1) for batch in (1, 8, 32)} | {"prefill": (1, PROMPT)}
SIDES = "torch", "patched"
ROW = "{:10}{:10}{:6}{:10.3f}{:12.3f}{:9.3f}{:13.2e}{:15.2e}"
FP8 = torch.float8_e4m3fn

Step = Callable[[], Tensor]


class Fp8Linear(nn.Module):
    """A scale for each row of the weight, and a static one for the activations."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        scale = layer.weight.float().abs().amax(1, keepdim=True) / torch.finfo(FP8).max
        self.weight, self.scale = (layer.weight / scale).to(FP8), scale.view(1, -1)
        self.ones = scale.new_ones(MOST_ROWS, 1)
        self.product = torch._scaled_mm

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2).to(FP8)
        ones = self.ones[: len(rows)]
        out = self.product(rows, self.weight.t(), ones, self.scale, out_dtype=x.dtype)
        return out.view(*x.shape[:-1], -1)


class LastSlotCache(DynamicCache):
    """A history of zeros whose last slot each step rewrites, so that a step can be repeated."""

    def __init__(self) -> None:
        super().__init__()
        self.history: dict[int, list[Tensor]] = {}

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        if layer_idx not in self.history:
            shape = *keys.shape[:2], CONTEXT, keys.shape[3]
            self.history[layer_idx] = [keys.new_zeros(shape), values.new_zeros(shape)]
        for past, new in zip(self.history[layer_idx], (keys, values), strict=True):
            past[:, :, -1:] = new
        return self.history[layer_idx]


def build(name: str) -> nn.Module:
    """GPT-2, or Llama at the size of Llama 3 8B, in bfloat16."""
    if name == "gpt2":
        config = GPT2Config() if CUDA else GPT2Config(n_layer=1, n_embd=32, n_head=2)
    else:
        width, inner, layers, vocabulary = (4096, 14336, 32, 128256) if CUDA else (64, 96, 1, 128)
        config = LlamaConfig(
            hidden_size=width,
            intermediate_size=inner,
            num_hidden_layers=layers,
            vocab_size=vocabulary,
            num_attention_heads=32,
            num_key_value_heads=8,
        )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval().requires_grad_(False)


def twin(model: nn.Module) -> Any:
    """Other layers, over the same tensors."""
    loose = [x for layer in model.modules() for x in vars(layer).values() if torch.is_tensor(x)]
    return copy.deepcopy(model, {id(x): x for x in (*model.parameters(), *model.buffers(), *loose)})


def patched(model: nn.Module) -> nn.Module:
    model = twin(model)
    gemmpick.patch(model)
    for layer in model.modules():
        if isinstance(layer, Fp8Linear):
            layer.product = gemmpick.scaled_mm
    return model


def quantised(model: Any) -> nn.Module:
    """The output layer stays in bfloat16, as is usual."""
    model = twin(model)
    for parent in list(model.model.layers.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Fp8Linear(layer))
    return model


def stepper(vocabulary: int, batch: int, length: int) -> Callable[[nn.Module], Tensor]:
    """The mask and the positions are given, so that a step never waits for the card."""
    torch.manual_seed(1)
    tokens = torch.randint(vocabulary, (batch, length), device=DEVICE)
    seen = max(length, CONTEXT)
    mask = torch.ones(batch, 1, length, seen, dtype=torch.bool, device=DEVICE).tril(seen - length)
    inputs = {
        "attention_mask": mask,
        "position_ids": torch.arange(seen - length, seen, device=DEVICE)[None],
        "past_key_values": LastSlotCache() if length == 1 else None,
        "use_cache": length == 1,
        "logits_to_keep": 1,
    }
    return lambda model: model(tokens, **inputs).logits


def graphed(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()
    return lambda: (graph.replay(), logits)[1]


def eager_ms(steps: list[Step]) -> list[float]:
    """Each step starts on an idle card, and ends when the card has finished."""
    drain, times = torch.cuda.synchronize if CUDA else lambda: None, []
    drain()
    for side in TURNS:
        began = time.perf_counter()
        steps[side]()
        drain()
        times.append((time.perf_counter() - began) * 1e3)
    return times


def replayed_ms(steps: list[Step]) -> list[float]:
    """Back to back, on the card's clock."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(TURNS) + 1)]
    for side, event in zip([0, *TURNS], events, strict=True):  # the first only gets the card busy
        steps[side]()
        event.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) for before, after in pairwise(events)]


def measure(steps: list[Step], mode: str, reference: Tensor) -> dict[str, Any]:
    """Of the unpatched step and the patched one. In a graph, both have already run."""
    steps = list(map(graphed, steps)) if mode == "graph" else steps
    errors = [float((step() - reference).norm() / reference.norm()) for step in steps]
    turns = list(zip(TURNS, (replayed_ms if mode == "graph" else eager_ms)(steps), strict=True))
    times = [[round(ms, 4) for turn, ms in turns if turn == side] for side in (0, 1)]
    medians = list(map(statistics.median, times))
    return {
        "speedup": medians[0] / medians[1],
        "median_ms": dict(zip(SIDES, medians, strict=True)),
        "error": dict(zip(SIDES, errors, strict=True)),
        "ms": dict(zip(SIDES, times, strict=True)),
    }


def prepared(names: list[str]) -> dict[str, tuple[Any, dict[str, Tensor]]]:
    """Each model, and its float32 logits for each cell. The two Llamas share theirs."""
    models = {}
    for architecture in dict.fromkeys(name.removesuffix("-fp8") for name in names):
        model = build(architecture)
        wide, vocabulary = copy.deepcopy(model).float(), model.config.vocab_size
        references = {cell: stepper(vocabulary, *sizes)(wide) for cell, sizes in CELLS.items()}
        del wide
        if architecture in names:
            models[architecture] = model, references
        if f"{architecture}-fp8" in names:
            models[f"{architecture}-fp8"] = quantised(model), references
    return models


def arguments_for(description: str | None) -> argparse.Namespace:
    parser = parser_for(description)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown model {unknown.pop()!r}: use some of {', '.join(MODELS)}")
    return arguments


@torch.no_grad()
def main() -> None:
    arguments = arguments_for(__doc__)
    results, models = Results(arguments.json), prepared(arguments.models)
    gemmpick.warm_up(nn.ModuleList(model for model, _ in models.values()))
    print(f"{'':26}  torch ms  patched ms speed-up  torch error  patched error")
    for name, (model, references) in models.items():
        sides = twin(model), patched(model)
        for cell, sizes in CELLS.items():
            step = stepper(model.config.vocab_size, *sizes)
            for mode in ("eager", "graph") if CUDA else ("eager",):
                row = measure([partial(step, side) for side in sides], mode, references[cell])
                results.add(model=name, cell=cell, mode=mode, **row)
                figures = *row["median_ms"].values(), row["speedup"], *row["error"].values()
                print(ROW.format(name, cell, mode, *figures), flush=True)


if __name__ == "__main__":
    main()
