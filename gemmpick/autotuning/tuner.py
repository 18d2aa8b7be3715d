"""The one tuner, for `gemmpick.autotune` and for any kernel that GEMMPICK_AUTOTUNE reaches.

It takes the place of `Autotuner.run`, and is safe on any thread.
"""

import threading
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import triton
from triton import Config
from triton.runtime.autotuner import Autotuner

from gemmpick.autotuning import account, choice
from gemmpick.autotuning.account import How
from gemmpick.autotuning.call import Arguments, KernelCall, Keywords, cannot_run, launch
from gemmpick.autotuning.choice import SHORTLIST, ConfigChoice, ConfigChooser
from gemmpick.autotuning.compiling import compile_at_once
from gemmpick.autotuning.identity import innermost, kernel_digest, tensors_in
from gemmpick.autotuning.store import KernelStore

# One for all kernels: two that were timed at once would slow each other.
lock = threading.RLock()
# Before 3.8, Triton times even the only config that pruning leaves, and so resets before it.
_RESETS_ONLY_CONFIG = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8)
_SCALARS = frozenset((int, float, bool, str, type(None)))
_dtype_text = cache(str)

CacheKey = tuple[Any, ...]


class _State:
    """What is kept for one kernel. It is not on the kernel, which a program may copy or pickle."""

    def __init__(self, tuner: Autotuner, is_ours: bool) -> None:
        self.is_ours = is_ours
        self.is_interpreted = triton.knobs.runtime.interpret
        self.argument_names = frozenset(tuner.arg_names)
        self.chosen: dict[CacheKey, Config] = {}  # the part of `cache` that the program did not set
        self._store: KernelStore | None = None

    def store(self, tuner: Autotuner) -> KernelStore:
        if self.is_ours:
            return tuner.store
        self._store = self._store or KernelStore(tuner.base_fn, kernel_digest(tuner, tuner.configs))
        return self._store


_states: WeakKeyDictionary[Autotuner, _State] = WeakKeyDictionary()


def run(tuner: Autotuner, args: Arguments, kwargs: Keywords, is_ours: bool = False) -> Any:
    """`is_ours` says that the kernel is from `gemmpick.autotune`."""
    configs = tuner.all_configs if is_ours else tuner.configs
    if (state := _states.get(tuner)) is None:
        state = _states.setdefault(tuner, _State(tuner, is_ours))
        account.launched.add(tuner)
        if len(configs) == 1:
            account.note(tuner, (), configs[0], How.ONLY)
    if len(configs) == 1:
        key, config = (), configs[0]
    elif (config := tuner.cache.get(key := _cache_key(tuner, state, args, kwargs))) is None:
        with lock:
            if (config := tuner.cache.get(key)) is None:
                return _first_call(KernelCall(tuner, args, kwargs), state, key)
    try:
        if state.is_interpreted:
            with lock:  # the interpreter keeps its state in globals
                return launch(tuner, config, args, kwargs)
        return launch(tuner, config, args, kwargs)
    except Exception as error:
        if not (cannot_run(error) and state.chosen.get(key) is config):
            raise
    with lock:  # an argument outside the key has changed what is compiled
        return _first_call(KernelCall(tuner, args, kwargs), state, key, is_seen=True)


def _cache_key(
    tuner: Autotuner, state: _State, args: Arguments, kwargs: Keywords, nested: bool = True
) -> CacheKey:
    """Triton's, for programs that read `cache`, plus the dtypes in tuples and descriptors."""
    named = dict(zip(tuner.arg_names, args, strict=False))
    for name in kwargs:
        if name in state.argument_names:
            named[name] = kwargs[name]
    values = [named[name] for name in tuner.keys if name in named]
    for value in named.values():
        if type(value) in _SCALARS:
            continue
        if hasattr(value, "dtype"):
            values.append(_dtype_text(value.dtype))
        elif nested:
            values += [_dtype_text(tensor.dtype) for _, tensor in tensors_in(value)]
    return tuple(values)


def _first_call(call: KernelCall, state: _State, key: CacheKey, is_seen: bool = False) -> Any:
    """At a key that `is_seen`, Triton would neither time nor reset, so nor does this."""
    tuner = call.tuner
    tritons_key = _cache_key(tuner, state, call.args, call.kwargs, nested=False)
    pinned = tuner.cache.get(tritons_key)
    if tritons_key != key and pinned is not None and pinned is not state.chosen.get(tritons_key):
        return call.launch(pinned)

    pruned = call.pruned(tuner.all_configs if state.is_ours else tuner.configs)
    # `cache_results` is False by default in Triton, so there it does not show the user's wish.
    chooser = ConfigChooser(
        call, pruned, state.store(tuner), not state.is_ours or tuner.cache_results
    )
    if call.kwargs.get("warmup"):  # from `heuristics` above, with tensors that hold nothing
        chosen = chooser.choose(may_time=False)
        if chosen.how is How.UNTUNED:
            compile_at_once(call, chosen.order[:SHORTLIST])
        return call.launch_first_that_runs(chosen.order, resets=False)[1]
    chosen = chooser.choose(may_time=not is_seen)
    if chosen.how is How.PREDICTED:
        compile_at_once(call, chosen.order[:1])
    resets = not is_seen and not choice.is_capturing() and (len(pruned) > 1 or _RESETS_ONLY_CONFIG)
    config, result = call.launch_first_that_runs(chosen.order, resets)
    how = How.FALLBACK if is_seen else chosen.how
    account.note(tuner, key, config, how)
    if how is not How.UNTUNED:  # otherwise the key's next call chooses again
        tuner.cache[key] = state.chosen[key] = config
        _announce(tuner, key, chosen._replace(how=how))
    return result


def _announce(tuner: Autotuner, key: CacheKey, chosen: ConfigChoice) -> None:
    """Through the attributes, the message and the listener that Triton offers."""
    config = tuner.cache[key]
    if triton.knobs.autotuning.print:
        print(f"gemmpick: {tuner.base_fn.__name__} at {key} runs {config} ({chosen.how})")
    if chosen.seconds is not None:
        tuner.bench_time = chosen.seconds
    if chosen.timings:
        tuner.configs_timings = chosen.timings
        if listener := getattr(triton.knobs.autotuning, "listener", None):  # not in Triton 3.6
            listener(
                fn=innermost(tuner),
                key=key,
                best_config=config,
                configs_timings=chosen.timings,
                duration=chosen.seconds,
                cache_hit=chosen.seconds is None,
            )
