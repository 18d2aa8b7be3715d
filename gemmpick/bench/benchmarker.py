"""What runs in the measuring process of `bench`: the collector's sweep, with comparisons added."""

import gc
import time
from collections.abc import Callable
from functools import partial

import torch

from gemmpick.bench.comparisons import is_comparison, plain_twin
from gemmpick.bench.peers.comparison_run import ComparisonRun, error_text, started
from gemmpick.collect.benchmarker import Benchmarker
from gemmpick.collect.source import Job
from gemmpick.collect.worker import heartbeat
from gemmpick.core.dtypes import FP8
from gemmpick.core.errors import UnavailableError
from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem, Work
from gemmpick.core.problem import Problem, Variant
from gemmpick.dataset import Sweep
from gemmpick.kernels import operation_of
from gemmpick.kernels.dense.operands import vendor_product
from gemmpick.kernels.dense.trial import DenseTrial


class ComparingBenchmarker(Benchmarker):
    copy_bytes, square = 2**30, 8192  # what the card's rates are measured on

    def sweep(self, job: Job) -> Sweep:
        # Tuners leave graphs and modules in cycles, and freeing those would break a capture.
        gc.disable()
        try:
            has_comparisons = any(map(is_comparison, job.instances))
            return self._sweep_with_comparisons(job) if has_comparisons else super().sweep(job)
        finally:
            gc.enable()

    def _sweep_with_comparisons(self, job: Job) -> Sweep:
        """A comparison gets one measurement, and its time is left out of the sweep's `seconds`."""
        own = tuple(each for each in job.instances if not is_comparison(each))
        runs: list[ComparisonRun] = []
        preparing_s = 0.0

        def add_comparisons(trial: DenseTrial) -> dict[str, Callable[[], float]]:
            nonlocal preparing_s
            heartbeat()
            began = time.monotonic()
            problem, calls = plain_twin(job.problem), len(trial.sets)
            if problem != job.problem:
                trial = DenseTrial(problem, calls, self.device)
            for step in range(len(own), len(job.instances)):
                runs.append(ComparisonRun(job.instances[step], step, trial))
                runs[-1].prepare(problem, self.setup.gpu, self.timer)
            self.timer.calibrate(calls)  # again, as the clock may have moved during the tuning
            preparing_s = time.monotonic() - began
            return {name: each for run in runs for name, each in run.stopwatches.items()}

        sweep = self._sweep(job._replace(instances=own), add_comparisons)
        raced = {each.instance: each for each in sweep.measurements}
        rows = [raced[each.name] for each in own] + [run.measurement(raced) for run in runs]
        seconds = sweep.seconds - preparing_s - sum(sum(run.timing_seconds) for run in runs)
        return sweep._replace(measurements=tuple(rows), seconds=seconds)

    def baseline(self, problem: AnyProblem) -> Instance | None:
        return operation_of(problem).space.baseline(problem)

    def library_has(self, instance: Instance, problem: AnyProblem) -> bool:
        gpu = self.setup.gpu
        try:
            operation_of(problem).space.plan(instance, problem, gpu).runner(gpu)
        except UnavailableError:
            return False
        return True

    def presence(self, name: str) -> dict[str, str]:
        try:
            return {"version": started(name)[1]}
        except Exception as error:
            return {"missing": error_text(error)}

    def bandwidth_gbs(self) -> float:
        """The rate of a copy, counting what is read and what is written."""
        source = torch.randn(self.copy_bytes // 4, device=self.device)
        copy = partial(torch.empty_like(source).copy_, source)
        return 2 * self.copy_bytes / self._least_us(copy) / 1e3

    def tflops(self, work: Work) -> float:
        """The rate of torch's quickest product of large squares with the same arithmetic."""
        dtype, variant = work.dtype, Variant(tf32=work.tf32)
        if dtype == FP8:
            variant = Variant("tensor", "bfloat16", work.fast_accum)
        problem = Problem(self.square, self.square, self.square, dtype=dtype, variant=variant)
        torch.backends.cuda.matmul.allow_tf32 = variant.tf32
        [operands] = DenseTrial(problem, 1, self.device).sets
        product = partial(vendor_product, operands, variant.fast_accum)
        return problem.flops / self._least_us(product) / 1e6

    def _least_us(self, call: Callable[[], object]) -> float:
        call()
        self.timer.calibrate(1)
        stopwatch = self.timer.stopwatch([call])
        return min(stopwatch() for _ in range(10))
