"""The instances of the tests' selector."""

import shutil
from collections import Counter

import torch

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.kernels import operation_named
from gemmpick.runtime import hook, settings
from gemmpick.runtime.selectors import card_of
from gemmpick.selector import Selector
from gemmpick.selector.file import SelectorFile
from tests.products import DEVICE

SMALL, LARGE = "tiled_16x16x16_s2_w1", "tiled_64x64x32_s3_w4"
SMALL_FP32, SMALL_FP8 = "tiled_16x32x32_s3_w2_fp32", "tiled_64x64x64_s3_w4_fp8"


def whole(*shape, dtype=torch.float16, grad=False):
    """Small integers, so that every product is exact."""
    return torch.randint(-2, 3, shape, device=DEVICE).to(dtype).requires_grad_(grad)


def names(launches):
    return [name for name, _ in launches]


def ran():
    """The calls that each instance has run since this was last asked. None is torch's kernel."""
    calls = Counter()
    for row in gemmpick.coverage(reset=True):
        calls[row.instance and row.instance.name] += row.calls
    return calls


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def cache_with_the_hook(folder):
    """Saves a child process the seconds that compiling it takes."""
    built = hook.build().parent
    shutil.copytree(built, folder / built.name)


def ranking(operation, *names):
    """A selector file of the operation, which ranks these instances and then torch's."""
    instances = tuple(dict.fromkeys((*map(settings.instance_of, names), VENDOR)))
    gpu = card_of(torch.cuda.current_device() if DEVICE == "cuda" else -1)
    [key] = operation_named(operation).sample(1, 0, operation_named(operation).dtypes)
    return SelectorFile.plain(gpu, instances, range(len(instances)))._replace(keys=key.names)


def select(operation, *names):
    gemmpick.configure(selector=Selector(ranking(operation, *names)))
