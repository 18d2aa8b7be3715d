"""vLLM's routed experts. It runs shared experts itself, before or beside them."""

from functools import cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.custom_op import PluggableLayer, op_registry_oot
from vllm.model_executor.layers.fused_moe import routed_experts

from gemmpick.core.key import Key
from gemmpick.integrations.vllm import seams
from gemmpick.integrations.vllm.experts_form import gate_of, why_kept
from gemmpick.kernels.vllm import in_vllm
from gemmpick.runtime import hook, invariance, self_check
from gemmpick.runtime.experts_call import run, runners_for
from gemmpick.runtime.experts_tensors import Tensors, keys_for, keys_of, mistake, obstacle

_CHECKED_TOKENS = 16
_MOST_DIFFERENCE, _MOST_FP8_DIFFERENCE = 0.02, 0.12  # of the norm of vLLM's result
_in_vllm = cache(in_vllm)


def enter() -> None:
    if (taken := op_registry_oot.get(RoutedExperts.__name__)) is RoutedExperts:
        return
    if taken:
        raise seams.ChangedError(f"another plugin has put {taken.__name__} in their place")
    theirs = list(signature(routed_experts.RoutedExperts.forward_modular).parameters)
    seams.check_parameters("forward_modular", theirs, RoutedExperts.forward_modular)
    PluggableLayer.register_oot(RoutedExperts, name=RoutedExperts.__name__)


class RoutedExperts(routed_experts.RoutedExperts):
    """It keeps the name, by which vLLM finds out whether a checkpoint quantises the layer."""

    _kernel: Any = None  # of vLLM's, when the form was read
    _refusal: str | None = None
    _most_tokens = 0

    def forward_modular(
        self, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, shared_experts: Any = None,
        shared_experts_input: Tensor | None = None,
    ) -> Any:  # fmt: skip
        arguments = x, topk_weights, topk_ids, shared_experts, shared_experts_input
        result = self._by_gemmpick(x, topk_weights, topk_ids) if seams.is_on() else None
        # vLLM sizes its workspace and its KV cache on the largest step, so both sides run that.
        if result is None or len(x) > self._most_tokens:
            self._most_tokens = max(self._most_tokens, len(x))
            theirs = super().forward_modular(*arguments)
            return theirs if result is None else result
        return result

    def _by_gemmpick(self, x: Tensor, weights: Tensor, ids: Tensor) -> Tensor | None:
        if not (reason := self._why_kept(x, ids)):
            given = self._tensors(x, weights, ids)
            reason = mistake(given) or obstacle(given)
        if reason:
            invariance.check_fallback("a layer of experts", x, reason)
            for key in self._shown_keys(x, ids):
                hook.counts[key, None, reason] += 1
            return None
        keys, gate = tuple(map(_in_vllm, keys_of(given))), gate_of(self)
        runners = runners_for(given, gate, (None, None), keys)
        return run(given, gate, runners) if all(runners) else None

    def _why_kept(self, x: Tensor, ids: Tensor) -> str | None:
        """vLLM makes the kernel again when it reloads or moves the weights."""
        kernel = self.quant_method, getattr(self.quant_method, "moe_kernel", None)
        if kernel != self._kernel:
            self._kernel = kernel
            try:
                self._refusal = why_kept(self)
                if not (self._refusal or seams.is_tested):
                    self._compare_with_vllm(x, ids)
            except (AttributeError, TypeError, seams.ChangedError) as error:
                self._refusal = "vLLM's experts have changed"
                seams.stand_aside("its experts", error)
        return self._refusal

    def _tensors(self, x: Tensor, weights: Tensor, ids: Tensor) -> Tensors:
        scheme = self.quant_method.moe_kernel.fused_experts.quant_config
        optional = scheme.w1_scale, scheme.w2_scale, scheme.w1_bias, scheme.w2_bias
        return Tensors(x, self.w13_weight, self.w2_weight, ids, weights, *optional)

    def _compare_with_vllm(self, like: Tensor, ids: Tensor) -> None:
        """A release that has not run on a card may have options that `why_kept` does not know."""
        random = torch.Generator(like.device).manual_seed(0)
        x = like.new_empty(_CHECKED_TOKENS, like.shape[-1]).normal_(generator=random)
        scores = like.new_empty(len(x), len(self.w2_weight)).float().uniform_(generator=random)
        weights, chosen = scores.topk(ids.shape[-1])
        given = self._tensors(x, weights, chosen.to(ids.dtype))
        if mistake(given) or obstacle(given):  # so the layer's own calls are refused too
            return
        ours = self_check.apart_from_the_program(lambda: run(given, gate_of(self), (None, None)))
        theirs = super().forward_modular(x.clone(), weights, given.expert_ids)
        allowed = _MOST_DIFFERENCE if given.down_scale is None else _MOST_FP8_DIFFERENCE
        if not (ours - theirs).float().norm() <= allowed * theirs.float().norm():
            raise seams.ChangedError("a layer of them gives other results than expected")

    def _shown_keys(self, x: Tensor, ids: Tensor) -> list[Key]:
        """For `coverage`, of a layer whose matrices may be packed in any way."""
        layer = self.local_num_experts, x.shape[-1], self.intermediate_size_per_partition
        dtype = getattr(getattr(self, "w2_weight", None), "dtype", x.dtype)
        return list(map(_in_vllm, keys_for((*ids.shape, *layer), dtype, x.dtype)))
