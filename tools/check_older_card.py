"""Checks every instance that an A100 or an L40S would get, on a Hopper card. Nothing is timed.

    python tools/check_older_card.py A100 L40S

Each instance must fit the card's shared memory, fill an output of NaN with the right values, and
give the same bits again in a CUDA graph. A dense one must also leave the neighbours of an output
slice alone, and address rows that lie past 32 bits. `--compile` only fills the cache, with no GPU.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from older_card import CARDS, OlderCard, assemble_for_hopper

from gemmpick.collect.worker_pool import WorkerPool
from gemmpick.core.dtypes import FP8
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem, Variant
from gemmpick.kernels import DENSE, OPERATIONS, operation_named, operation_of
from gemmpick.kernels.backends.plan import Runner
from gemmpick.kernels.card import describe
from gemmpick.kernels.common.call import Call
from gemmpick.kernels.common.trial import Trial
from gemmpick.kernels.dense.operands import DenseForm
from gemmpick.kernels.dense.space import SPACE
from gemmpick.selector.cards import H100

DEVICE = torch.device("cuda")
# No size is a multiple of a tile. Each layout, dtype, alignment and kind of scale is among them.
AWKWARD = (
    Problem(23, 264, 1544, 3),
    Problem(1001, 520, 1544),
    Problem(23, 263, 1543, 1, "cr", "float16", bias=True),
    Problem(24, 264, 1544, 1, "rr", "float16", bias=True),
    Problem(22, 262, 1540, 1, "cc"),
    Problem(23, 264, 1544, dtype="float32"),
    Problem(23, 264, 1544, dtype="float32", variant=Variant(tf32=True)),
    Problem(23, 272, 1552, dtype=FP8, bias=True, variant=Variant("row", "bfloat16")),
    Problem(23, 272, 1552, dtype=FP8, variant=Variant("tensor", "float16", True)),
    Problem(1, 1000, 12296, bias=True),
    Problem(7, 5, 15, 1001),
    Problem(24, 40, 16, 1001, bias=True),
)
_SAMPLED = 1500  # problems of each dtype
_FAR_OFFSET, _SENTINEL = 2**31, 7
_PADDING = 16  # a stride that grows by a multiple of this keeps its alignment


def cases(gpu: Gpu) -> dict[Any, list[Instance]]:
    """A dense instance gets every awkward problem, and any other a sampled one of each kind."""
    found = {}
    for operation in map(operation_named, OPERATIONS):
        fitting = (x for x in operation.space.instances() if x.legality.fits(gpu))
        instances, is_dense = [x for x in fitting if x != VENDOR], operation.name == DENSE
        for problem in AWKWARD if is_dense else ():
            found[problem] = [x for x in instances if x.legality.admits(problem)]
        done = {(x, None) for own in found.values() for x in own if is_dense}
        sampled = [x for dtype in operation.dtypes for x in operation.sample(_SAMPLED, 0, [dtype])]
        sampled.sort(key=partial(operation.roofline_us, gpu=gpu))
        start = len(sampled) // 4  # these have many tiles, and are still quick
        for problem in sampled[start:] + sampled[:start]:
            kind = None if is_dense else problem.kind
            left = (x for x in instances if (x, kind) not in done)
            found[problem] = [x for x in left if x.legality.admits(problem)]
            done |= {(x, kind) for x in found[problem]}
        if missed := set(instances) - {x for x, _ in done}:
            raise LookupError(f"no problem suits {', '.join(sorted(map(str, missed)))}")
    return {problem: instances for problem, instances in found.items() if instances}


def compile_all(planned: dict[Gpu, dict[Any, list[Instance]]]) -> None:
    binaries = {
        binary: None
        for gpu, own in planned.items()
        for problem, instances in own.items()
        for instance in instances
        for form in ((None, _far_form(problem)) if isinstance(problem, Problem) else (None,))
        for binary in operation_of(problem).space.plan(instance, problem, gpu, form).binaries(gpu)
    }
    print(f"Compiling {len(binaries):,} binaries ...", flush=True)
    with WorkerPool(len(os.sched_getaffinity(0))) as pool:
        for future in [pool.submit(partial(OlderCard.build, each)) for each in binaries]:
            future.result()


def failed_checks(instance: Instance, problem: Any, trial: Trial, gpu: Gpu) -> Iterator[str]:
    run = operation_of(problem).space.plan(instance, problem, gpu).runner(gpu)
    if not trial.is_right(run):
        yield "is wrong"
    if not _repeats_in_graph(run, trial.sets[0]):
        yield "gives other bits in a graph"
    if isinstance(problem, Problem) and not _takes_far_rows(instance, problem, trial, gpu):
        yield "is wrong on far rows, or writes outside its output"


def _repeats_in_graph(run: Runner, operands: Any) -> bool:
    tensors = [each for each in operands if each is not None]
    run(operands)
    first = [each.clone() for each in tensors]
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(3):
        run(operands)
    graph.capture_end()
    graph.replay()
    return all(map(_has_same_bits, first, tensors))


def _has_same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    kind = getattr(torch, f"int{8 * one.itemsize}")
    return torch.equal(one.view(kind), other.view(kind))


def _far_form(problem: Problem) -> DenseForm:
    """A's last row starts past element 2**31, and there is a gap after each row of C."""
    a, b, c = Call.of(problem)[1:]
    far = a.row_stride + _PADDING * -(-_FAR_OFFSET // (_PADDING * max(1, a.rows - 1)))
    wide = c.row_stride + _PADDING
    tall = c.batch_stride + _PADDING * (c.rows + wide)
    return DenseForm(((far, a.batch_stride), (b.row_stride, b.batch_stride), (wide, tall)))


def _takes_far_rows(instance: Instance, problem: Problem, trial: Trial, gpu: Gpu) -> bool:
    a, _, c = Call.of(problem)[1:]
    form = _far_form(problem)
    far, (wide, tall) = form.strides[0][0], form.strides[2]
    run = SPACE.plan(instance, problem, gpu, form).runner(gpu)
    batch, untouched = problem.batch, []

    def run_apart(operands: Any) -> None:
        memory = operands.a.new_empty((a.rows - 1) * far + batch * a.batch_stride)
        spread = memory.as_strided((batch, a.rows, a.length), (a.batch_stride, far, 1))
        spread.copy_(operands.a if problem.layout[0] == "r" else operands.a.mT)
        frame = operands.c.new_full((batch * tall,), _SENTINEL)
        output = frame.as_strided((batch, c.rows, c.length), (tall, wide, 1)).fill_(torch.nan)
        run(operands._replace(a=spread, c=output))
        operands.c.copy_(output if batch > 1 else output[0])
        output.fill_(_SENTINEL)
        untouched.append(bool((frame == _SENTINEL).all()))

    return trial.is_right(run_apart) and all(untouched)


def faults_of(gpu: Gpu, planned: dict[Any, list[Instance]]) -> int:
    faults = 0
    for problem, instances in planned.items():
        trial = operation_of(problem).space.trial(problem, 1, DEVICE)
        for instance in instances:
            for fault in failed_checks(instance, problem, trial, gpu):
                print(f"{gpu.name}: {instance.name} {fault}, on {problem}", flush=True)
                faults += 1
    pairs = [(x.operation, each) for x, instances in planned.items() for each in instances]
    print(f"{gpu.name}: {faults} faults in {len(pairs)} runs of {len(set(pairs))} instances")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cards", nargs="+", choices=CARDS)
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    hopper = H100 if options.compile else describe(0)
    gpus = [OlderCard(name).posed_by(hopper) for name in options.cards]
    planned = {gpu: cases(gpu) for gpu in gpus}
    compile_all(planned)
    if not options.compile:
        assemble_for_hopper()
        torch.cuda.set_stream(torch.cuda.Stream())  # graphs cannot be captured on the default one
        sys.exit(any([faults_of(gpu, own) for gpu, own in planned.items()]))  # noqa: C419


if __name__ == "__main__":
    main()
