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
_SOURCES = "hook.cpp", "routes.h", "product.h", "replaced.h", "torch_settings.h"
_CUDA_FUNCTIONS = (  # of libtorch_cuda, in the order that `connect` takes them
    "aoti_torch_get_current_cuda_stream",
    "_ZN2at4cuda7tunable16getTuningContextEv",
    "_ZNK2at4cuda7tunable13TuningContext18IsTunableOpEnabledEv",
)


class Lasts(IntEnum):
    ONE_CALL = 0
    PRODUCT = 1
    RANGE = 2  # only where torch runs: for the product's whole range, but for each risky K


class Decision(NamedTuple):
    instance: Instance | None  # None: torch's own kernel
    reason: str
    lasts: Lasts = Lasts.PRODUCT
    launch: Any = None  # `Prepared` for the hook, or a `Runner` for a caller in Python


# Takes a product, the sizes at the end of its range, and its calls, which are 0 when warming up.
Decide = Callable[[Product, tuple[int, ...], int], Decision]

_decide: Decide
switches = SimpleNamespace(paused=False, enabled=False, linears=False, batch_invariant=False)
counts: Counter[tuple[AnyProblem, Instance | None, str]] = Counter()
decided_in_python: dict[tuple[object, ...], Decision] = {}  # for calls that do not pass the hook
times_collected = 0  # calls of `collect_counts`, as by `coverage` and on each change of settings
_hooked: set[str] = set()
lock = threading.RLock()


def decide_with(decide: Decide) -> None:
    """Name the function that decides each new product. Call this before the hook is loaded."""
    global _decide
    _decide = decide


def build() -> Path:
    sources = [Path(__file__).with_name(name) for name in _SOURCES]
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
    """Raises BuildError."""
    loaded = native.imported(build())
    frames: Any = torch._C._dynamo.eval_frame
    loaded.connect(_decide, frames.set_eval_frame, Product, *_cuda_addresses())
    return loaded


def _cuda_addresses() -> list[int | None]:
    if not torch.version.cuda:
        return [0] * len(_CUDA_FUNCTIONS)
    library = ctypes.CDLL(f"{_TORCH}/lib/libtorch_cuda.so")
    try:
        return [ctypes.cast(library[name], ctypes.c_void_p).value for name in _CUDA_FUNCTIONS]
    except AttributeError as error:
        raise native.BuildError(f"the hook does not fit this torch: {error}") from None


def install(backend: str) -> None:
    """For good: removing a kernel is not safe while other threads multiply."""
    with lock:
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
    except native.BuildError as error:
        advice = "Install a C++ compiler, or run `gemmpick cache` where there is one"
        report_failure(f"{error}. {advice}", "torch's kernels run")
        switch(paused=True)
        return False
    call_as = module().call_as
    return True


def switch(**changes: bool) -> None:
    with lock:
        vars(switches).update(changes)
        if _hooked:
            matrices = switches.enabled or switches.linears
            module().switch(switches.batch_invariant, switches.paused, matrices, switches.enabled)


def collect_counts(forget: bool = False) -> None:
    """Into `counts`. With `forget`, every product is decided again."""
    global times_collected
    is_loaded = module.cache_info().currsize
    with lock:
        times_collected += 1
        if forget:
            decided_in_python.clear()
        for _, product, calls, decision in module().take_counts(forget) if is_loaded else ():
            counts[product.key or product.problem, decision.instance, decision.reason] += calls
