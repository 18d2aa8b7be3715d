"""One training step of an operation of fla-core, as a program that knows nothing of tuners.

    python benchmarks/autotune_step.py OPERATION OUT.json LOCK

`autotune_libraries.py` runs it. Once it is ready, it waits for a line of input.
A second line stops it.
"""

import fcntl
import gc
import hashlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner

BATCH, TOKENS, HEADS, HEAD = 4, 2048, 16, 128
# The arguments of each operation, after q, k and v.
OPERATIONS = {
    "chunk_gla": ("decay",),
    "chunk_delta_rule": ("beta",),
    "chunk_kda": ("decay", "beta"),
    "chunk_retention": (),
    "chunk_rwkv6": ("decay", "bonus"),
}

Step = Callable[[], list[torch.Tensor]]


def step_of(operation: str, device: str = "cuda") -> Step:
    """The step returns the output and every gradient."""
    import fla.ops

    torch.manual_seed(0)
    q, k, v, decay, upstream = torch.randn(5, BATCH, TOKENS, HEADS, HEAD, device=device)
    others = {
        "decay": torch.nn.functional.logsigmoid(decay) / 16,
        "beta": torch.rand(BATCH, TOKENS, HEADS, device=device).bfloat16(),
        "bonus": torch.randn(HEADS, HEAD, device=device).bfloat16(),
    }
    q, k = (torch.nn.functional.normalize(each, dim=-1) for each in (q, k))
    inputs = [q.bfloat16(), k.bfloat16(), v.bfloat16(), *map(others.get, OPERATIONS[operation])]
    inputs, upstream = [each.requires_grad_() for each in inputs], upstream.bfloat16()
    torch.autograd.grad(inputs[0] * 2, inputs[0], upstream)  # torch's own start is not timed

    def step() -> list[torch.Tensor]:
        output = getattr(fla.ops, operation)(*inputs)[0]
        return [output, *torch.autograd.grad(output, inputs, upstream)]

    return step


def digests(tensors: list[torch.Tensor]) -> list[str]:
    raw = (each.detach().contiguous().view(torch.uint8).cpu().numpy() for each in tensors)
    return [hashlib.sha256(each).hexdigest()[:16] for each in raw]


def tuning_name(tuner: Autotuner, key: tuple[Any, ...]) -> str:
    return f"{tuner.base_fn.__module__}.{tuner.base_fn.__name__} {key}"


class Card:
    """Processes that run at once take turns to time. Triton's baselines share theirs."""

    def __init__(self, lock: Path, is_shared: bool = False) -> None:
        self._file, self._kind = lock.open("a"), fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
        self.turns, self._waited, self._waiting_since = 0, 0.0, None

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._waiting_since = time.perf_counter()
        fcntl.flock(self._file, self._kind)
        self._waited, self._waiting_since, self.turns = self.waited(), None, self.turns + 1
        try:
            yield
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def waited(self) -> float:
        since = self._waiting_since
        return self._waited + (0 if since is None else time.perf_counter() - since)


def main(operation: str, out: Path, lock: Path) -> None:
    if is_ours := "GEMMPICK_AUTOTUNE" in os.environ:
        import gemmpick  # noqa: F401  # torch does this where gemmpick is installed

    card, step = Card(lock, is_shared=not is_ours), step_of(operation)
    do_bench = card.turn()(triton.testing.do_bench)

    def in_turn(launch: Callable[[], None], *args: Any, **kwargs: Any) -> Any:
        launch()  # Triton compiles at the first launch, which needs no turn
        return do_bench(launch, *args, **kwargs)

    triton.testing.do_bench = in_turn
    torch.cuda.synchronize()
    print("ready", flush=True)
    os.read(0, 1)
    began = time.perf_counter()

    def write(**more: Any) -> None:
        seconds = time.perf_counter() - began - card.waited()
        figures = {"seconds": seconds, "waited": card.waited(), "configs_timed": card.turns}
        out.write_text(json.dumps(figures | {"cores": len(os.sched_getaffinity(0))} | more))

    def stop() -> None:
        if os.read(0, 1) and not results:
            write(finished=False)
            os._exit(0)

    results: list[torch.Tensor] = []
    threading.Thread(target=stop, daemon=True).start()
    results = step()
    torch.cuda.synchronize()
    write(finished=True)
    tuners = [each for each in gc.get_objects() if issubclass(type(each), Autotuner)]
    chosen = {tuning_name(x, key): str(config) for x in tuners for key, config in x.cache.items()}
    more = {"chosen": chosen, "digests": digests(results)}
    out.write_text(json.dumps(json.loads(out.read_text()) | more))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
