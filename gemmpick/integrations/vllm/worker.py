"""What the plugin does in a worker: before the model loads, and around vLLM's own warm-up."""

import logging
import os
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import torch
import triton

from gemmpick.integrations.vllm import seams
from gemmpick.integrations.vllm.summary import summary
from gemmpick.integrations.vllm.warming import warm_seen
from gemmpick.kernels.backends import binary, launcher
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.vllm.problems import BLOCK_SCALED, EXPERTS, SCALED
from gemmpick.runtime import coverage, disable, hook, self_check, settings
from gemmpick.runtime.selectors import card_of, selector_of

log = logging.getLogger("vllm.gemmpick")  # vLLM prints only the loggers under its own


def enter(worker: Any) -> None:
    if not seams.is_on():
        return
    if os.environ.get("VLLM_BATCH_INVARIANT", "0").strip() not in ("", "0"):
        disable()
        log.info("gemmpick serves no layers, because VLLM_BATCH_INVARIANT is set")
        return
    if not hook.is_ready():
        return
    settings.overrides.add({"in_engine": True})
    device = torch.device("cpu") if INTERPRETED else worker.device
    # vLLM moves Triton's cache into a folder of its own, but only in a run that compiles the model.
    binary.keep_in(triton.knobs.cache.dir)
    if not INTERPRETED:
        launcher.module()
    gpu = card_of(device.index or 0)
    has = {name: bool(selector_of(name, gpu)) for name in (SCALED, BLOCK_SCALED, EXPERTS)}
    # Later releases have faster quantisers than the ones that ours were timed against.
    quantises = has[BLOCK_SCALED] and seams.is_tested and self_check.is_tested
    for part, layers, is_wanted in (
        ("linears", "its fp8 layers", has[SCALED] or has[BLOCK_SCALED]),
        ("quantisers", "its quantisers", quantises),
        ("experts", "its experts", has[EXPERTS]),
    ):
        try:
            if is_wanted:
                import_module(f"{__package__}.{part}").enter()
        except (AttributeError, ImportError, RuntimeError, seams.ChangedError) as error:
            seams.stand_aside(layers, error)
    if warm_up := getattr(worker, "compile_or_warm_up_model", None):
        worker.compile_or_warm_up_model = _with_our_warm_up(warm_up, device)


def _with_our_warm_up(theirs: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    @wraps(theirs)
    def warm_up(*arguments: Any, **keywords: Any) -> Any:
        # vLLM has run its largest step by now, so most layers have been seen.
        warmed = warm_seen(device, set())
        result = theirs(*arguments, **keywords)
        warm_seen(device, warmed)
        log.info("%s", summary(coverage()))
        return result

    return warm_up
