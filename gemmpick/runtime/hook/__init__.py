"""Building hook.cpp, putting it under torch, and telling it which products to take."""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from gemmpick.core.instance import Instance
from gemmpick.core.operation import AnyProblem
from gemmpick.kernels import native
from gemmpick.kernels.backends import launcher
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.runtime.hook.product import Product
from gemmpick.runtime.notices import report_failure

DEVICE = "cpu" if INTERPRETED else "cuda"  # whose products may run on our kernels
BACKEND = DEVICE.upper()
_TORCH = Path(torch.__file__).parent


class Lasts(IntEnum):
    ONE_CALL = 0
    PRODUCT = 1
    RANGE = 2  # for every product with the same representative, and only where torch runs


class Decision(NamedTuple):
    instance: Instance | None  # None: torch's own kernel
    reason: str
    lasts: Lasts = Lasts.PRODUCT
    launch: Any = None  # `Prepared` for the hook, or a `Runner` for a caller in Python


# Takes a product, the sizes at the end of its range, and its calls, which are 0 when warming up.
Decide = Callable[[Product, tuple[int, ...], int], Decision]

_decide: Decide
switches = SimpleNamespace(paused=False, enabled=False, linears=False)
counts: Counter[tuple[AnyProblem, Instance | None, str]] = Counter()
decided_in_python: dict[tuple[object, ...], Decision] = {}  # for calls that do not pass the hook
times_collected = 0  # calls of `collect_counts`, as by `coverage` and on each change of settings
_hooked: set[str] = set()
_lock = threading.RLock()


def decide_with(decide: Decide) -> None:
    """Name the function that decides each new product. Call this before the hook is loaded."""
    global _decide
    _decide = decide


def build() -> Path:
    sources = [Path(__file__).with_name(name) for name in ("hook.cpp", "routes.h", "product.h")]
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    flags = [
        "-std=c++20",
        "-DNDEBUG",
        "-fvisibility=hidden",
        abi,
        f"-I{_TORCH}/include",
        f"-L{_TORCH}/lib",
    ]
    version = f"{torch.__version__} {torch.version.git_version}"
    return native.built(sources, [*flags, "-lc10", "-ltorch_cpu"], version)


@cache
def module() -> Any:
    """Raises BuildError or ImportError."""
    loaded, stream = native.imported(build()), None
    frames: Any = torch._C._dynamo.eval_frame
    if torch.version.cuda:
        library = ctypes.CDLL(f"{_TORCH}/lib/libtorch_cuda.so")
        stream = ctypes.cast(library.aoti_torch_get_current_cuda_stream, ctypes.c_void_p).value
    loaded.connect(_decide, frames.set_eval_frame, Product, stream or 0)
    return loaded


def install(backend: str) -> None:
    """For good: removing a kernel is not safe while other threads multiply."""
    with _lock:
        if backend not in _hooked:
            module().install(backend, backend == BACKEND)
            _hooked.add(backend)
            switch()


def uninstall() -> None:
    """For benchmarks, whose baseline is torch with nothing in front of it."""
    module().uninstall()
    _hooked.clear()


def is_ready() -> bool:
    """Whether our kernels can run. The first call installs the hook, or says why it cannot."""
    return not switches.paused and _starts()


def _call_as(caller: int, function: Callable[..., Any], *arguments: Any) -> Any:
    if is_ready():
        return module().call_as(caller, function, *arguments)
    return function(*arguments)


# Calls a function with its products offered to our kernels. The native one takes over this name.
call_as = _call_as


@cache
def _starts() -> bool:
    global call_as
    if not (INTERPRETED or (torch.version.cuda and torch.cuda.device_count())):
        return False
    try:
        install(BACKEND)
        if not INTERPRETED:
            launcher.build()
    except (native.BuildError, ImportError) as error:
        advice = "Install a C++ compiler, or run `gemmpick cache` where there is one"
        report_failure(f"{error}. {advice}", "torch's kernels run")
        switch(paused=True)
        return False
    call_as = module().call_as
    return True


def switch(**changes: bool) -> None:
    with _lock:
        vars(switches).update(changes)
        if _hooked:
            matrices = switches.enabled or switches.linears
            module().switch(switches.paused, matrices, switches.enabled)


def collect_counts(forget: bool = False) -> None:
    """Into `counts`. With `forget`, every product is decided again."""
    global times_collected
    is_loaded = module.cache_info().currsize
    with _lock:
        times_collected += 1
        if forget:
            decided_in_python.clear()
        for _, product, calls, decision in module().take_counts(forget) if is_loaded else ():
            counts[product.key or product.problem, decision.instance, decision.reason] += calls
