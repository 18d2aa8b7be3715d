"""Run as a program, outside the interpreter: what the tuner compiles and launches, and where."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gemmpick import autotuning
from gemmpick.autotuning import choice, takeover
from tests.autotuning.known_order import nearest_64_first
from tests.autotuning.stand_in_driver import StandInDriver


@triton.jit
def add_one(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK != 64)
    first = tl.program_id(0) * BLOCK
    x.store([first], x.load([first]) + 1)


@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1)


def set_block(given):
    given["x"].block_shape = [given["BLOCK"]]


def wrapped_clock(launch, quantiles):
    return triton.runtime.driver.active.get_benchmarker()(launch, quantiles=quantiles)


def report(mode, pairs, **options):
    def note(src, **_):
        compiled.append(threading.current_thread() is threading.main_thread())

    os.environ["GEMMPICK_AUTOTUNE"], triton.knobs.compilation.listener = mode, note
    compiled, launches = [], driver.launches
    launches.clear()
    configs = [triton.Config({"BLOCK": size}, warps, pre_hook=set_block) for size, warps in pairs]
    below = triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
    kernel = triton.autotune(configs, ["n"], **options)(below(triton.jit(add_one.fn)))
    kernel[1,](TensorDescriptor.from_tensor(torch.zeros(512), [16]), 512)
    [row] = [row for row in autotuning.coverage() if row.config is kernel.best_config]
    return {
        "compiled_on_main_thread": compiled,
        "launches": len(launches),
        "chosen": [row.config.kwargs["BLOCK"], row.config.num_warps, row.how],
    }


def compiled_by_warming_up():
    compiled = []
    triton.knobs.compilation.listener = lambda src, **_: compiled.append(src)
    configs = [triton.Config({"BLOCK": size}, pre_hook=set_block) for size in (32, 128)]
    kernel = triton.heuristics({"EVEN": lambda _: True})(triton.autotune(configs, ["n"])(add_one))
    kernel.warmup(TensorDescriptor.from_tensor(torch.zeros(512), [16]), 512, grid=(1,))
    return len(compiled)


def launchers_built_ahead():
    """For a prediction: whether each launcher was asked for by another thread than the main one."""
    os.environ["GEMMPICK_AUTOTUNE"], asked, launcher = "predict", [], driver.launcher_cls

    def noting(source, metadata):
        asked.append(threading.current_thread() is not threading.main_thread())
        return launcher(source, metadata)

    driver.launcher_cls = noting
    kernel = triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], [])(fill)
    kernel[1,](torch.zeros(512))
    return asked


if __name__ == "__main__":
    driver = StandInDriver().activate()
    takeover.install()
    choice.prior_order = nearest_64_first
    pairs = [(size, warps) for size in (32, 64, 128, 256) for warps in (1, 4, 8)]
    reports = {"timed": report("1", pairs, do_bench=wrapped_clock)}
    reports["stored"], reports["predicted"] = report("1", pairs), report("predict", pairs)
    with ThreadPoolExecutor(1) as thread, triton.AsyncCompileMode(thread):
        reports["in_the_programs_mode"] = report("1", [(32, 4), (32, 8)])
    reports["compiled_by_warming_up"] = compiled_by_warming_up()
    reports["launchers_built_ahead"] = launchers_built_ahead()
    reports["is_benchmarker_restored"] = driver.get_benchmarker() is triton.testing.do_bench
    print(json.dumps(reports))
