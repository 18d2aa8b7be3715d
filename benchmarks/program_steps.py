"""The programs of programs.py. Each function builds a model, and yields its steps one by one."""

import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from program_models import CUDA, DEVICE, block_scaled, decoder, encoder, quantised
from torch import Tensor, nn

import gemmpick

CONTEXT = 128 if CUDA else 4  # tokens before a decoded one

Step = Callable[[], Tensor]


class Program(NamedTuple):
    name: str
    model: nn.Module
    step: Callable[[], Tensor]  # gives what the sides are compared on
    in_graph: bool = False
    is_repeatable: bool = True


def captured(step: Step) -> Step:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step()
    return lambda: (graph.replay(), result)[1]


def seconds_of(step: Step, repeats: int) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        step()
    if CUDA:
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / repeats


def tokens(batch: int, length: int) -> Tensor:
    return torch.randint(1000, (batch, length if CUDA else min(length, 9)), device=DEVICE)


class LastSlotCache(transformers.DynamicCache):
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


def inference(model: nn.Module, *given: Tensor, **keywords: Any) -> Callable[[], Tensor]:
    return torch.no_grad()(lambda: model(*given, **keywords)[0])


def decode(name: str, model: nn.Module, batch: int, in_graph: bool) -> Program:
    """The mask and the positions are given, so that a step never waits for the card."""
    step = inference(
        model,
        tokens(batch, 1),
        attention_mask=torch.ones(batch, 1, 1, CONTEXT, dtype=torch.bool, device=DEVICE),
        position_ids=torch.full((1, 1), CONTEXT - 1, device=DEVICE),
        past_key_values=LastSlotCache(),
    )
    mode = "in a graph" if in_graph else "eager"
    return Program(f"{name} decode {mode}, batch {batch}", model, step, in_graph)


def prefill(name: str, model: nn.Module, length: int) -> Program:
    step = inference(model, tokens(1, length), use_cache=False, logits_to_keep=1)
    return Program(f"{name} prefill, {length} tokens", model, step)


def training(model: nn.Module, ids: Tensor) -> Callable[[], Tensor]:
    """With a learning rate of zero, so that every step does the same work on the same weights."""
    trained = [each for each in model.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=0.0, fused=CUDA)

    def step() -> Tensor:
        torch.manual_seed(0)  # for dropout
        optimiser.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        optimiser.step()
        return trained[1].grad

    return step


def lora() -> Iterator[Program]:
    import peft

    model = decoder("Qwen3-8B")
    model.config.use_cache = False
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear")).train()
    for length in (512, 4096):
        step = training(model, tokens(1, length))
        yield Program(f"Qwen3-8B LoRA step, {length} tokens", model, step)


def compiled() -> Iterator[Program]:
    width, inner = (768, 3072) if CUDA else (16, 32)
    blocks = ((nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width)) for _ in range(6))
    model = nn.Sequential(*(layer for block in blocks for layer in block))
    model.to(DEVICE, torch.bfloat16)
    run = torch.compile(model, dynamic=True, backend="inductor" if CUDA else "aot_eager")
    for rows in (128, 512, 8192):
        x = torch.randn(rows, width, dtype=torch.bfloat16, device=DEVICE)
        yield Program(f"Six BERT MLPs compiled, {rows} rows", model, inference(run, x))


def llama() -> Iterator[Program]:
    model = decoder("Llama-3-8B")

    def generate(prompt: Tensor, new: int) -> Tensor:
        options = {"max_new_tokens": new, "min_new_tokens": new, "pad_token_id": 0}
        options |= {"output_logits": True, "return_dict_in_generate": True}
        mask = torch.ones_like(prompt)
        return model.generate(prompt, attention_mask=mask, do_sample=False, **options).logits[0]

    gemmpick.warm_up(model)
    longest = tokens(1, 2052)
    generate(longest, 1)  # so that no side waits for the allocator to grow
    # The four sides of a round get neighbouring lengths, which no call has had before.
    firsts = random.Random(0).sample(range(20, 2048, 4), 507)
    lengths = (first + more for first in firsts for more in random.sample(range(4), 4))

    def first_token() -> Tensor:
        return generate(longest[:, : next(lengths)], 1)

    yield Program("Llama-3-8B first token, each length new", model, first_token, False, False)
    for batch in (1, 16):
        step = partial(generate, tokens(batch, 64), 16)
        yield Program(f"Llama-3-8B generate 16 tokens, batch {batch}", model, step)


def qwen() -> Iterator[Program]:
    model = decoder("Qwen3-8B")
    yield from (prefill("Qwen3-8B", model, length) for length in (300, 2047))
    yield from (decode("Qwen3-8B", model, batch, True) for batch in (1, 8, 32, 128))


def experts() -> Iterator[Program]:
    model = decoder("Qwen3-30B-A3B")
    yield decode("Qwen3-30B-A3B", model, 8, False)
    yield prefill("Qwen3-30B-A3B", model, 1024)


def encoders() -> Iterator[Program]:
    model = encoder("bert", transformers.AutoModel)
    for batch, length in ((1, 128), (8, 128), (32, 128), (16, 384)):
        step = inference(model, tokens(batch, length))
        yield Program(f"BERT-base, {batch} by {length} tokens", model, step)
    model = encoder("vit", transformers.AutoModel)
    for batch in (1, 32):
        images = torch.randn(batch, 3, 224, 224, dtype=torch.bfloat16, device=DEVICE)
        yield Program(f"ViT-B, batch {batch}", model, inference(model, images))
    model = encoder("bert", transformers.AutoModelForMaskedLM, torch.float32).train()
    step = training(model, tokens(32, 128))
    yield Program("BERT-base training step, 32 by 128 tokens", model, step)


def scaled() -> Iterator[Program]:
    name, model = "Llama-3-8B on _scaled_mm", quantised(decoder("Llama-3-8B"))
    yield from (decode(name, model, 8, in_graph) for in_graph in (True, False))
    yield prefill(name, model, 1024)


def fp8_linear() -> Iterator[Program]:
    model = quantised(decoder("Qwen3-8B"), block_scaled)
    yield decode("Qwen3-8B with FP8Linear", model, 8, False)


# Last the compiled one, as `patch` knows products by their shape once anything has been compiled.
GROUPS = lora, llama, qwen, experts, encoders, scaled, fp8_linear, compiled
