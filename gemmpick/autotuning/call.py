"""One call of an autotuned kernel: pruning and launching its configs, as Triton does."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from triton import Config
from triton.errors import TritonError
from triton.runtime.autotuner import Autotuner, Heuristics

from gemmpick.autotuning.identity import key_of
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Milliseconds = list[float]  # the median first; infinite for a config that cannot run
Medians = dict[str, float]  # of one key: milliseconds by the config's name


def cannot_run(error: BaseException) -> bool:
    """Whether a config failed to compile or to fit, which leaves the card as it was."""
    return isinstance(error, TritonError) or "PassManager::run failed" in str(error)


def launch(tuner: Autotuner, config: Config, args: Arguments, kwargs: Keywords) -> Any:
    """Apart from `KernelCall`, so that a call at a seen key makes no object."""
    tuner.best_config = config
    if config.pre_hook is not None:
        config.pre_hook(KernelCall(tuner, args, kwargs).hook_arguments(config))
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


class KernelCall:
    """Works on any Autotuner. A launch keeps the arguments out of it, since threads share it."""

    def __init__(self, tuner: Autotuner, args: Arguments, kwargs: Keywords) -> None:
        self.tuner, self.args, self.kwargs = tuner, args, kwargs
        self._positional = dict(zip(tuner.arg_names, args, strict=False))
        # By the config's id. A trial notes them, so that no heuristic is called a second time.
        self._trial_keywords: dict[int, Keywords] = {}

    def named(self) -> Keywords:
        """The kernel's own arguments, without the grid and the options of the launch."""
        names = self.tuner.arg_names
        return self._positional | {name: self.kwargs[name] for name in names if name in self.kwargs}

    def key(self) -> Key | None:
        names = [name for name in self.tuner.keys if name in self.tuner.arg_names]
        return key_of(names, self.named())

    def hook_arguments(self, config: Config) -> Keywords:
        return self._positional | self.kwargs | config.all_kwargs()

    def final_arguments(self, config: Config) -> Keywords:
        """What the kernel gets with this config, the values of heuristics included."""
        keywords = self._trial_keywords.get(id(config)) or self.under_heuristics(config)[1]
        return self._positional | keywords

    @contextmanager
    def shown_to(self, tuner: Autotuner) -> Iterator[None]:
        """Triton's methods, and those of subclasses, read the arguments from the tuner."""
        tuner.nargs = dict(self._positional)
        try:
            yield
        finally:
            tuner.nargs = None

    def pruned(self, configs: Sequence[Config]) -> list[Config]:
        tuner = self.tuner
        if tuner.configs is not configs:
            tuner = copy.copy(tuner)
            tuner.configs = configs
        with self.shown_to(tuner):
            left = list(tuner.prune_configs(self.kwargs))
        if not left:
            name = self.tuner.base_fn.__name__
            raise InputError(f"prune_configs_by leaves {name} no config: raise its top_k")
        if twice := sorted({name for each in left for name in each.kwargs} & self.kwargs.keys()):
            raise InputError(f"Conflicting meta-parameters: a config sets {', '.join(twice)}")
        return left

    def launch(self, config: Config, resets: bool = False) -> Any:
        """With `resets`, as Triton launches after timing: `reset_to_zero` is applied first."""
        if resets:
            self.tuner.pre_hook(self.hook_arguments(config), reset_only=True)
        return launch(self.tuner, config, self.args, self.kwargs)

    def launch_first_that_runs(self, order: Sequence[Config], resets: bool) -> tuple[Config, Any]:
        """Returns that config and the result of its launch."""
        errors = []
        try:
            for config in order:
                try:
                    return config, self.launch(config, resets)
                except Exception as error:
                    if not cannot_run(error):
                        raise
                    errors.append(error)
            raise errors[0]
        finally:
            errors.clear()  # their tracebacks hold this frame, and so the caller's tensors

    def trial(self, config: Config) -> Callable[[], None]:
        """What is timed: one launch between the hooks."""
        given = self.hook_arguments(config)

        def run() -> None:
            if config.pre_hook is not None:
                config.pre_hook(given)
            self.tuner.pre_hook(given)
            try:
                kernel, keywords = self.under_heuristics(config)
                self._trial_keywords[id(config)] = keywords
                kernel.run(*self.args, **keywords)
            except Exception as error:
                self.tuner.post_hook(given, exception=error)
                raise
            self.tuner.post_hook(given, exception=None)

        return run

    def kernel_under_heuristics(self) -> Any:
        kernel = self.tuner.fn
        while type(kernel) is Heuristics:
            kernel = kernel.fn
        return kernel

    def under_heuristics(self, config: Config) -> tuple[Any, Keywords]:
        """Returns the kernel that is under any `triton.heuristics`, and its keywords."""
        kernel, keywords = self.tuner.fn, self.kwargs | config.all_kwargs()
        while type(kernel) is Heuristics:
            for name, heuristic in kernel.values.items():
                keywords[name] = heuristic(self._positional | keywords)
            kernel = kernel.fn
        return kernel, keywords
