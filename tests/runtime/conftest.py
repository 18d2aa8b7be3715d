import ctypes
import logging
import sys

import pytest
import torch

import gemmpick
from gemmpick.core.instance import VENDOR
from gemmpick.core.problem import Problem
from gemmpick.integrations import patching
from gemmpick.kernels.backends.plan import Prepared
from gemmpick.kernels.card import describe
from gemmpick.runtime import first_launch, hook, library, notices, router, selectors, settings
from gemmpick.selector import Selector
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile, Tree
from tests.conftest import HAS_GPU
from tests.runtime.picks import LARGE, SMALL, SMALL_FP8, SMALL_FP32


def forget():
    gemmpick.disable()
    torch.nn.Linear.forward = patching._torchs_forward
    if patching._MARK in vars(torch.nn.Linear):
        delattr(torch.nn.Linear, patching._MARK)
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
    selectors._selector_of.cache_clear()
    library.baseline.cache_clear()
    first_launch.launched.clear()
    settings.overrides.clear()
    gemmpick.coverage(reset=True)
    for state in (router.warmed, router._failed, router._fastest, notices._warned):
        state.clear()
    for shape in patching._compiled_shapes:
        hook.module().take_compiled(*shape, False)
    for state in (patching._compiled_shapes, patching._compiled_classes, patching._patched_shapes):
        state.clear()


@pytest.fixture(autouse=True)
def fresh_runtime(request):
    if not request.node.get_closest_marker("shipped"):
        request.getfixturevalue("only_dense_ships")
    forget()
    yield
    forget()


@pytest.fixture
def selector_file():
    """SMALL up to M = 16, LARGE up to 64, and torch above."""
    instances = (VENDOR, *map(settings.instance_of, (SMALL, LARGE, SMALL_FP32, SMALL_FP8)))
    tree = Tree.of_dense((0, 0), (16.0, 64.0), (~0, ~1), (1, ~2), names=("m",))
    rankings = (1, 2, 3, 4, 0), (2, 1, 3, 4, 0), (0, 2)
    gpu = describe(torch.cuda.current_device()) if HAS_GPU else H100
    return SelectorFile(gpu, instances, tree, rankings, (0, 1, 2, 3, 4), {})


@pytest.fixture
def selected(selector_file):
    gemmpick.configure(selector=Selector(selector_file))


def start(launch, *addresses):
    """As the hook starts it."""
    if callable(launch.start):
        return launch.start(*addresses)
    scratch = torch.empty(launch.scratch_bytes, dtype=torch.uint8, device="cuda")
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    native = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, size, pointer, pointer)
    slots = (ctypes.c_uint64 * 7)(*addresses, scratch.data_ptr())
    stream = torch.cuda.current_stream().cuda_stream
    assert not native(launch.start)(launch.layout, len(launch.layout), slots, stream)


@pytest.fixture
def launches(monkeypatch, selected, caplog):
    """Picks come from `selector_file`. Gives the name and problem of each kernel that has run."""
    ran, real = [], router._launch

    def spying(instance, request, *rest):
        def run(*addresses):
            ran.append((instance.name, request.problem))
            start(launch, *addresses)

        launch = real(instance, request, *rest)
        is_dense = isinstance(launch, Prepared) and isinstance(request.problem, Problem)
        return launch._replace(start=run) if is_dense else launch

    monkeypatch.setattr(router, "_launch", spying)
    caplog.set_level(logging.INFO, "gemmpick")
    return ran
