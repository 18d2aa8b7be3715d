"""Decode and prefill steps of Hugging Face models with random weights, patched against unpatched.

    python benchmarks/model_steps.py [gpt2] [llama] [llama-fp8]

Needs transformers. With no GPU the models are tiny, and the run only shows that the script works.
The errors are those of the logits against a float32 copy of the model, relative to their size.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, DynamicCache, GPT2Config, LlamaConfig

import gemmpick

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
MODELS = ("gpt2", "llama", "llama-fp8")
CONTEXT, PROMPT, ROUNDS = (128, 1024, 15) if CUDA else (4, 8, 1)
CELLS = {f"decode {batch}": (batch, 1) for batch in (1, 8, 32)} | {"prefill": (1, PROMPT)}
FP8 = torch.float8_e4m3fn

Step = Callable[[], Tensor]


class Fp8Linear(nn.Module):
    """A scale for each row of the weight, and a static one for the activations."""

    picked = False

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        scale = layer.weight.float().abs().amax(1, keepdim=True) / torch.finfo(FP8).max
        self.weight, self.scale = (layer.weight / scale).to(FP8), scale.view(1, -1)
        self.ones = scale.new_ones(max(PROMPT, 32), 1)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2).to(FP8)
        product = gemmpick.scaled_mm if self.picked else torch._scaled_mm
        out = product(rows, self.weight.t(), self.ones[: len(rows)], self.scale, out_dtype=x.dtype)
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


def quantise(model: Any) -> None:
    """The output layer stays in bfloat16, as is usual."""
    for parent in list(model.model.layers.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Fp8Linear(layer))


def stepper(model: Any, batch: int, length: int) -> Step:
    """The mask and the positions are given, so that a step never waits for the card."""
    torch.manual_seed(1)
    tokens = torch.randint(model.config.vocab_size, (batch, length), device=DEVICE)
    seen = max(length, CONTEXT)
    mask = torch.ones(batch, 1, length, seen, dtype=torch.bool, device=DEVICE).tril(seen - length)
    inputs = {
        "attention_mask": mask,
        "position_ids": torch.arange(seen - length, seen, device=DEVICE)[None],
        "past_key_values": LastSlotCache() if length == 1 else None,
        "use_cache": length == 1,
        "logits_to_keep": 1,
    }
    return lambda: model(tokens, **inputs).logits


def graphed(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()
    return lambda: (graph.replay(), logits)[1]


def milliseconds(step: Step, repeats: int) -> float:
    drain = torch.cuda.synchronize if CUDA else lambda: None
    drain()
    began = time.perf_counter()
    for _ in range(repeats):
        step()
    drain()
    return (time.perf_counter() - began) * 1e3 / repeats


def switch(model: nn.Module, picked: bool) -> None:
    Fp8Linear.picked = picked
    (gemmpick.patch if picked else gemmpick.unpatch)(model)


def measure(model: nn.Module, step: Step, in_graph: bool, reference: Tensor) -> str:
    """The two sides take turns, so that a drifting clock favours neither."""
    steps, errors = {}, []
    for picked in (False, True):
        switch(model, picked)
        step()
        steps[picked] = graphed(step) if in_graph else step
        errors.append(float((steps[picked]() - reference).norm() / reference.norm()))
        switch(model, False)
    times: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(4 * ROUNDS):
        picked = turn % 4 in (1, 2)
        switch(model, picked)
        times[picked].append(milliseconds(steps[picked], 3 if in_graph else 1))
        switch(model, False)
    plain, patched = map(statistics.median, times.values())
    return f"{plain:10.3f}{patched:12.3f}{plain / patched:9.3f}{errors[0]:13.2e}{errors[1]:15.2e}"


@torch.no_grad()
def report(name: str) -> None:
    model = build(name)
    wide = copy.deepcopy(model).float()
    references = {cell: stepper(wide, *sizes)() for cell, sizes in CELLS.items()}
    del wide
    if name == "llama-fp8":
        quantise(model)
    gemmpick.warm_up(model)
    for cell, sizes in CELLS.items():
        step = stepper(model, *sizes)
        for mode in ("eager", "graph") if CUDA else ("eager",):
            figures = measure(model, step, mode == "graph", references[cell])
            print(f"{name:10}{cell:10}{mode:6}{figures}", flush=True)


def chosen_models() -> list[str]:
    if unknown := set(sys.argv[1:]) - set(MODELS):
        sys.exit(f"unknown model {unknown.pop()!r}: use some of {', '.join(MODELS)}")
    return sys.argv[1:] or list(MODELS)


if __name__ == "__main__":
    names = chosen_models()
    print(torch.cuda.get_device_name() if CUDA else "CPU", "torch", torch.__version__)
    print(f"{'':26}  torch ms  patched ms speed-up  torch error  patched error")
    for each in names:
        report(each)
