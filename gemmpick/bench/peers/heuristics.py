"""nvMatmulHeuristics' first pick for Triton, run on our own kernels with ordinary loads."""

import json
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import triton

from gemmpick.bench.peers.choice import CardLock, Choice, PeerKernel, UnfitError
from gemmpick.core.dtypes import FP8
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import Instance
from gemmpick.core.problem import MAX_SIZE, Problem
from gemmpick.kernels.common.product_trial import Operands
from gemmpick.kernels.dense.space import SPACE

_PACKAGE = "nvidia-matmul-heuristics"
_LETTERS = {"bfloat16": "T", "float16": "H", "float32": "S", FP8: "Q"}
# It asks the driver about any other card.
_PREDEFINED = {"NVIDIA H100 80GB HBM3": "H100_SXM", "NVIDIA H200": "H200_SXM"}
_MOST_SPLITS = 256  # that our kernel adds up


def start() -> str:
    try:
        return f"{_PACKAGE} {metadata.version(_PACKAGE)}"
    except metadata.PackageNotFoundError:
        raise UnfitError(f"it is not installed: run `pip install {_PACKAGE}`") from None


def tune(problem: Problem, gpu: Gpu, example: Operands) -> Choice:
    """Only picking counts as tuning time. Compiling the kernel does not, as for our own picks."""
    tile, seconds = first_pick(problem, gpu)
    run = SPACE.plan(instance_for(tile), problem, gpu).runner(gpu)
    return Choice([PeerKernel(run, tile)], seconds)


def work_ahead(problem: Problem, gpu: Gpu, example: Operands, card: CardLock) -> None:
    with suppress(UnfitError, triton.OutOfResources):  # `tune` raises these again
        tune(problem, gpu, example)


def first_pick(problem: Problem, gpu: Gpu) -> tuple[dict[str, int], float]:
    inputs, output = _LETTERS[problem.dtype], _LETTERS[problem.out_dtype]
    if problem.variant.scale != "none":
        precision = f"{inputs}{inputs}{output}S{output}"
    else:
        precision = inputs + ("F" if problem.variant.tf32 and inputs == "S" else "S") + output
    layout = problem.layout.replace("r", "N").replace("c", "T") + "_ROW_MAJOR"
    query = json.dumps([*problem.sizes, layout, precision, _PREDEFINED.get(gpu.name)])
    command = [sys.executable, "-P", str(Path(__file__).with_name("heuristics_query.py")), query]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(f"its process ended with status {done.returncode}. {last_line}")
    tile, seconds = json.loads(done.stdout.splitlines()[-1])
    if tile is None:
        raise UnfitError("it suggests no kernel")
    return tile, seconds


def instance_for(tile: dict[str, Any]) -> Instance:
    if tile["split_k"] == 1:
        whole = tuple(item for item in tile.items() if item[0] != "split_k")
        return Instance("nvmmh", "tiled", whole)
    # With no limit on the blocks for each SM, K is split as many ways as it says.
    params = tile | {"split_k": min(tile["split_k"], _MOST_SPLITS), "fill": MAX_SIZE}
    return Instance("nvmmh", "split_k", tuple(params.items()))
