"""The time that the layers of programs.py's transformers programs take on the card.

A marking kernel runs before and after each linear layer and each layer of experts. The profiler's
kernels between two marks are the layer's, whatever they are called and however they were launched.
"""

import json
import statistics
import sys
import threading
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from runtime_results import Results
from sides import switched

import gemmpick
from gemmpick.runtime import hook, settings, warming
from gemmpick.runtime.selectors import card_of
from gemmpick.workloads.model_config import read_model

CUDA = torch.cuda.is_available()
GROUPS = "qwen", "experts", "encoders", "llama"  # the others train, or have layers of their own
ROUNDS = 3 if CUDA else 1
MARK = "spin_kernel" if CUDA else "aten::digamma"


def mark() -> None:
    torch.cuda._sleep(1) if CUDA else torch.digamma(torch.ones(()))


class Layers:
    """Marks a model's layers, and lists their calls as (name, rows)."""

    def __init__(self, model: Any) -> None:
        self.model, self.calls, self.passes = model, [], []
        self._names = {id(x): name for name, x in model.named_parameters(remove_duplicate=False)}
        self._is_inside = False

    def _marked(self, function: Callable[..., Any], name_of: Callable[..., str]) -> Any:
        def call(x: torch.Tensor, *rest: Any, **keywords: Any) -> Any:
            if self._is_inside:
                return function(x, *rest, **keywords)
            name, rows = name_of(*rest), x.numel() // x.shape[-1]
            self.calls.append(".".join(part for part in name.split(".") if not part.isdigit()))
            self.passes[-1].setdefault("requests" if "lm_head" in name else "tokens", rows)
            self._is_inside = True
            mark()
            result = function(x, *rest, **keywords)
            mark()
            self._is_inside = False
            return result

        return call

    @contextmanager
    def marking(self) -> Iterator[None]:
        self.calls, self.passes = [], []
        with ExitStack() as stack:
            stack.enter_context(self.model.register_forward_pre_hook(self._start_pass))
            linear = self._marked(
                F.linear, lambda weight, *_: self._names.get(id(weight), "router")
            )
            stack.enter_context(mock.patch.object(F, "linear", linear))
            for layer in self.model.modules():
                if hasattr(layer, "_apply_gate"):
                    # With hooks, the layer keeps the `forward` that the switch reaches.
                    stack.enter_context(layer.register_forward_pre_hook(self._enter_experts))
                    stack.enter_context(layer.register_forward_hook(self._leave_experts))
            yield

    def _start_pass(self, *_: Any) -> None:
        self.passes.append({})

    def _enter_experts(self, *_: Any) -> None:
        self.calls.append("experts")
        self._is_inside = True
        mark()

    def _leave_experts(self, *_: Any) -> None:
        mark()
        self._is_inside = False


def kernels_of(step: Callable[[], Any]) -> list[tuple[str, float]]:
    """Each kernel's name and microseconds, in order. Where two overlap, no time counts twice."""
    activity = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[activity.CUDA if CUDA else activity.CPU]) as profiler:
        step()
        if CUDA:
            torch.cuda.synchronize()
    kind = torch.autograd.DeviceType.CUDA if CUDA else torch.autograd.DeviceType.CPU
    events = (x for x in profiler.events() if x.device_type == kind and not x.is_user_annotation)
    kernels, edge = [], float("-inf")
    for event in sorted(events, key=lambda event: event.time_range.start):
        kernels.append(
            (event.name, max(0, event.time_range.end - max(edge, event.time_range.start)))
        )
        edge = max(edge, event.time_range.end)
    return kernels


def by_layer(kernels: list[tuple[str, float]], calls: list[str]) -> dict[str, Counter[str]]:
    """The microseconds of each kernel, for each name of a layer."""
    marks = [at for at, (name, _) in enumerate(kernels) if MARK in name]
    if len(marks) != 2 * len(calls):
        raise RuntimeError(f"the profiler shows {len(marks)} marks for {len(calls)} calls")
    layers: dict[str, Counter[str]] = defaultdict(Counter)
    for layer, start, end in zip(calls, marks[::2], marks[1::2], strict=True):
        for name, us in kernels[start + 1 : end]:
            layers[layer][name[:80]] += us
    return layers


def measure(program: Any) -> dict[str, Any]:
    layers = Layers(program.model)
    row: dict[str, Any] = {"program": program.name, "config": config_of(program.model)}
    for side in "torch", "enable":
        with switched(side):
            program.step()
            gemmpick.coverage(reset=True)
            rounds, failures = [], []
            while len(rounds) < ROUNDS:
                with layers.marking():
                    kernels = kernels_of(program.step)
                try:
                    rounds.append(by_layer(kernels, layers.calls))
                except RuntimeError as error:  # the profiler can lose a kernel
                    failures.append(error)
                    if len(failures) > ROUNDS:
                        raise
            covered = gemmpick.coverage(reset=True)
        totals = [sum(each.total() for each in found.values()) for found in rounds]
        median = rounds[totals.index(statistics.median_low(totals))]
        row[side] = {
            "gemm_us": round(statistics.median_low(totals), 2),
            "layers": {x: {k: round(us, 2) for k, us in its.items()} for x, its in median.items()},
        }
    row["coverage"] = [[str(x.problem), x.instance and x.instance.name, x.reason] for x in covered]
    return row | {"passes": layers.passes}


def programs(groups: list[str]) -> Iterator[Any]:
    import program_steps

    for group in groups:
        with mock.patch.object(gemmpick, "warm_up"):  # only the picks that run are compiled
            found = list(getattr(program_steps, group)())
        yield from (each for each in found if each.is_repeatable and not each.model.training)


def config_of(model: Any) -> dict[str, Any]:
    own = {"architectures": [type(model).__name__], "dtype": str(model.dtype)}
    return json.loads(model.config.to_json_string()) | own


def compile_together(listed: list[Any]) -> None:
    """The kernels would otherwise compile one by one, on first use."""
    problems = set()
    for program in listed:
        with (layers := Layers(program.model)).marking():
            program.step()
        model = read_model(config_of(program.model))
        for product in (each for sizes in layers.passes for each in model.products(**sizes)):
            problems |= {product.transformers_problem} - {None}
    if CUDA:
        checked = set(map(settings.problem_of, problems))
        warming.compile_all(warming.needed(checked, card_of(0), 0))


def main(path: Path, groups: list[str], seconds: float, began: float) -> None:
    builder = threading.Thread(target=hook.build)  # while transformers loads
    builder.start()
    results = Results(path)
    torch.backends.cuda.enable_cudnn_sdp(False)  # which plans again for each length
    listed = list(programs(groups or list(GROUPS)))
    builder.join()
    compile_together(listed)
    print(f"ready after {time.monotonic() - began:.0f} s", flush=True)
    for program in listed:
        if time.monotonic() - began > seconds:
            print(f"{program.name} is left out: the time is up", file=sys.stderr)
            continue
        try:
            results.add(**(row := measure(program)))
            times = row["torch"]["gemm_us"], row["enable"]["gemm_us"]
            print(f"{program.name:52}{times[0]:10.0f} µs{times[0] / times[1]:7.3f}x", flush=True)
        except Exception:  # the other programs are still worth their time on the card
            traceback.print_exc()
