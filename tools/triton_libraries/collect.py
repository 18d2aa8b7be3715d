"""Times the autotuned kernels of four libraries, in many processes that take turns on the GPU.

    python -m tools.triton_libraries.collect FOLDER --seconds 170

FOLDER gets one JSON line for each kernel and size. With `--compile-only`, no GPU is used, and
Triton's cache is filled for a later run.
"""

import argparse
import gc
import multiprocessing
import os
import subprocess
import time
import traceback
import warnings
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning.identity import digest_of
from tools.triton_libraries import no_card
from tools.triton_libraries.sweeping import Sweeper
from tools.triton_libraries.turns import AWAY, BESIDE_OTHERS, Turns

# Workers start on these in turn, which sets each library's share of the time.
_HOMES = ("fla", "flag_gems", "fla", "liger", "fla", "torchao", "fla", "fla", "flag_gems", "fla")
_ASSEMBLER_SECONDS = 10  # a config that takes longer has spilled too much to win
_WIND_DOWN_SECONDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--configs", type=int, default=16, help="of a kernel in one variant")
    parser.add_argument("--compile-only", action="store_true")
    parser.add_argument("--libraries", nargs="+", default=_HOMES, choices=sorted(set(_HOMES)))
    parser.add_argument("--variants", type=int, nargs="+", default=[0, 1, 2], help="side by side")
    parser.add_argument(
        "--then", type=int, nargs="*", default=[3, 4], help="variants for time left"
    )
    options = parser.parse_args()
    options.end = time.time() + options.seconds
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    warnings.simplefilter("ignore")
    import_module("torch._dynamo")  # once, and not in each worker while it holds the card
    triton.runtime.cache.triton_key()
    with TemporaryDirectory() as claims:
        _supervise(options, Path(claims))


def _supervise(options: argparse.Namespace, claims: Path) -> None:
    """A worker that crashes is replaced. Its program stays claimed, and is not tried again."""

    def started(number: int) -> multiprocessing.Process:
        arguments = options, claims, number
        worker = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
        worker.start()
        return worker

    workers = [started(number) for number in range(options.workers)]
    while time.time() < options.end and any(each.exitcode != 0 for each in workers):
        workers = [started(n) if each.exitcode else each for n, each in enumerate(workers)]
        time.sleep(0.5)
    for worker in workers:
        worker.kill()


def _work(options: argparse.Namespace, claims: Path, number: int) -> None:
    def claim(name: str) -> bool:
        try:
            (claims / digest_of([name])).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    torch.set_num_threads(1)
    turns = Turns(claims / "card")
    if options.compile_only:
        no_card.pretend()
    else:
        with turns.taken(BESIDE_OTHERS):
            torch.ones(64, 64, device="cuda").bfloat16().matrix_power(2)  # starts cuBLAS
        (options.folder / "card.txt").write_text(torch.cuda.get_device_name())
    out, end = options.folder / f"{os.getpid()}.jsonl", options.end - _WIND_DOWN_SECONDS
    sweeper = Sweeper(out, turns, claim, options.configs, end)
    Autotuner.run = lambda tuner, /, *args, **kwargs: sweeper.run(tuner, args, kwargs)
    _compile_away_from_the_card(turns)
    triton.knobs.compilation.listener = partial(_note_compile, options.folder / "compiles.txt")
    first = number % len(options.variants)
    variants = options.variants[first:] + options.variants[:first]
    libraries = dict.fromkeys(
        (options.libraries[number % len(options.libraries)], *options.libraries)
    )
    for library, variant in *product(libraries, variants), *product(libraries, options.then):
        _run_programs(library, variant, options.compile_only, sweeper, turns, claim)


def _run_programs(
    library: str, variant: int, compiles_only: bool, sweeper: Sweeper, turns: Turns, claim: Any
) -> None:
    module = import_module(f"{__package__}.{library}_programs")
    for program in (each for each in module.programs() if each.variant == variant):
        name, began = f"{library} {program.name}", time.time()
        if not any(claim(f"{name} {variant} {n}") for n in range(program.workers)):
            continue
        sweeper.begin(name, program.variant)
        for size in [min(program.sizes)] if compiles_only else program.sizes:
            sweeper.next_size()
            try:
                for needed in module.IMPORTS:
                    import_module(needed)
                gc.collect()
                gc.freeze()  # so that no full collection keeps the others waiting
                with turns.taken(BESIDE_OTHERS):
                    program.run(size)
            except Exception:
                print(f"{name} at {size}: {traceback.format_exc(-2)[-700:]}", flush=True)
        if not compiles_only:
            torch.cuda.synchronize()  # raises after a fault, which only a new process mends
            torch.cuda.empty_cache()
        print(f"{name} {program.variant}: {time.time() - began:.1f} s", flush=True)


def _note_compile(
    log: Path, metadata: dict[str, Any], times: Any, cache_hit: bool, **_: Any
) -> None:
    if not cache_hit:
        with log.open("a") as file:
            print(metadata["hash"][:16], times.total / 1e6, file=file)


def _compile_away_from_the_card(turns: Turns) -> None:
    def run(kernel: triton.JITFunction, /, *args: Any, **kwargs: Any) -> Any:
        if turns.held == BESIDE_OTHERS:
            with turns.taken(AWAY):
                tritons(kernel, *args, **kwargs | {"warmup": True})._init_handles()
        return tritons(kernel, *args, **kwargs)

    tritons, triton.JITFunction.run = triton.JITFunction.run, run
    subprocess.run = partial(subprocess.run, timeout=_ASSEMBLER_SECONDS)


if __name__ == "__main__":
    main()
