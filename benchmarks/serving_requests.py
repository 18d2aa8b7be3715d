"""The requests that an engine is given, and what is measured while it serves them."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from serving_kernels import Launch, summary
from serving_models import BATCHES, PREFILL
from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind

CONTEXT = 64  # the prompt of a request whose decoding is timed
SETTLING_STEPS, STEPS_OF_A_PASS = 5, 5
# Requests of mixed lengths. A new one is sent as each ends.
REQUESTS, AT_ONCE, PROMPTS, ANSWERS = 128, 64, (32, 1024), (16, 256)


def profiled(step: Callable[[], object], count: int) -> dict[str, Any]:
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(count):
            step()
        torch.cuda.synchronize()
    launches = [
        Launch(event.time_range.start, event.time_range.end, event.name)
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
    ]
    return summary(launches, count)


class Client:
    def __init__(self, engine: Any, vocabulary: int) -> None:
        self._engine, self._vocabulary, self._names = engine, vocabulary, itertools.count()

    def steps(self, passes: int = 4) -> dict[str, Any]:
        """The GPU's time for a step of decoding at each batch size, and for one prefill."""
        steps = {f"decode_{n}": self._decoding(n, passes * STEPS_OF_A_PASS) for n in BATCHES}
        for _ in range(passes):  # until the clock has settled under this load
            self._prefill()
        return {"steps": steps | {"prefill": profiled(self._prefill, passes)}}

    def throughput(self, passes: int = 2) -> dict[str, Any]:
        """Tokens of prompts and answers a second, by the wall clock."""
        random = np.random.default_rng(0)
        lengths, answers = (
            np.exp(random.uniform(low, high, REQUESTS)).astype(int).tolist()
            for low, high in np.log([PROMPTS, ANSWERS])
        )
        prompts = [random.integers(self._vocabulary, size=length).tolist() for length in lengths]
        seconds = []
        for _ in range(passes):
            unsent, ended = zip(prompts, answers, strict=True), []
            began, room = time.perf_counter(), AT_ONCE
            while len(ended) < REQUESTS:
                for prompt, answer in itertools.islice(unsent, room):
                    self._send(prompt, answer, output_kind=RequestOutputKind.FINAL_ONLY)
                outputs = [each.outputs[0].token_ids for each in self._engine.step()]
                ended, room = ended + outputs, len(outputs)
            seconds.append(time.perf_counter() - began)
        answered = sum(map(len, ended))
        return {
            "tokens_per_second": (sum(lengths) + answered) * passes / sum(seconds),
            "seconds": seconds,
            "prompt_tokens": sum(lengths),
            "answer_tokens": answered,
            # Were this small, all requests would be sent to the same few experts.
            "distinct_last_tokens": len({tokens[-1] for tokens in ended}),
        }

    def save_logits(self, path: Path, batches: Sequence[int]) -> None:
        """Of each batch's one step of prefill, and of the steps of decoding that follow it."""
        arrays = {}
        for batch in batches:
            length = min(CONTEXT, PREFILL // batch)
            self._engine.collective_rpc("keep_logits")
            self._send_batch(batch, length, 9 if batch == 1 else 3)
            self._finish()
            self._engine.collective_rpc("save_kept_logits", args=(str(path),))
            with np.load(path) as saved:
                first, *later = saved.values()
            arrays[f"prefill_{batch}x{length}"] = first
            arrays[f"decode_{batch}"] = np.concatenate(later)
        np.savez(path, **arrays)

    def _decoding(self, batch: int, count: int) -> dict[str, Any]:
        # The first requests decode while the last are read.
        head_start = 2 * batch * CONTEXT // PREFILL
        self._send_batch(batch, CONTEXT, head_start + SETTLING_STEPS + count + 8)
        decoding: set[str] = set()
        while len(decoding) < batch:
            decoding.update(output.request_id for output in self._engine.step())
        for _ in range(SETTLING_STEPS):
            self._engine.step()
        # A server turns tokens into outputs in another process, so only the core is stepped.
        result = profiled(self._engine.engine_core.get_output, count)
        if (running := len(self._engine.step())) != batch:
            raise RuntimeError(f"{running} of {batch} requests were decoding")
        self._finish()
        return result

    def _prefill(self) -> None:
        self._send_batch(1, PREFILL, 1)
        self._finish()

    def _send_batch(self, batch: int, length: int, answer: int) -> None:
        prompts = np.random.default_rng(batch).integers(self._vocabulary, size=(batch, length))
        for prompt in prompts.tolist():
            self._send(prompt, answer)

    def _send(self, prompt: list[int], answer: int, **more: Any) -> None:
        sampling = SamplingParams(
            temperature=0, max_tokens=answer, ignore_eos=True, detokenize=False, **more
        )
        self._engine.add_request(str(next(self._names)), {"prompt_token_ids": prompt}, sampling)

    def _finish(self) -> None:
        while self._engine.has_unfinished_requests():
            self._engine.step()
