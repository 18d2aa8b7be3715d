"""What the benchmark adds to vLLM's worker: random weights, and methods that report from inside."""

import sys
from collections import Counter
from typing import Any

import numpy as np
import torch
import triton
import vllm
from serving_weights import fill, sharpen
from vllm.compilation.counter import compilation_counter
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

ARGUMENTS = {
    "attention_backend": "FLASH_ATTN",
    "dtype": "bfloat16",
    "enable_prefix_caching": False,
    "gpu_memory_utilization": 0.01,  # unused beside a cache's size, but it must be free
    "load_format": "random",
    "seed": 0,
    "skip_tokenizer_init": True,
    "worker_extension_cls": "serving_worker.Probe",
}
KEPT_LOGITS = 2048  # of a row, spread over the vocabulary

compiles: Counter[str] = Counter()
kept: list[torch.Tensor] = []


@register_model_loader("random")
class RandomLoader(DummyModelLoader):
    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        fill(model)
        if getattr(model_config.hf_config, "sharpened", False):
            sharpen(model)


def count_compile(*, src: Any, cache_hit: bool, **_: Any) -> None:
    is_ours = str(getattr(getattr(src, "fn", None), "__module__", "")).startswith("gemmpick")
    compiles[f"{'gemmpick' if is_ours else 'vllm'}_{'loads' if cache_hit else 'compiles'}"] += 1


class Probe:
    """vLLM mixes this into its worker's class."""

    def watch_compiles(self: Any) -> dict[str, Any]:
        """Count Triton's compiles from now on. Returns how the worker started."""
        triton.knobs.compilation.listener = count_compile
        return {
            "gpu": vllm.platforms.current_platform.get_device_name(),
            "versions": {each.__name__: str(each.__version__) for each in (vllm, torch, triton)},
            "graph_was_cached": compilation_counter.num_aot_artifacts_loaded > 0,
        }

    def keep_logits(self: Any) -> None:
        """Until they are saved, the next tokens are fixed, so that all sides decode the same."""
        model = self.get_model()
        compute = model.compute_logits

        def keeping(hidden_states: torch.Tensor) -> torch.Tensor:
            logits = compute(hidden_states)
            rows, vocabulary = logits.shape
            kept.append(logits[:, :: max(1, vocabulary // KEPT_LOGITS)].float().cpu())
            tokens = torch.arange(rows, device=logits.device) * 31 + 1009 * len(kept)
            return torch.zeros_like(logits).scatter_(1, tokens[:, None] % vocabulary, 1)

        model.compute_logits = keeping

    def save_kept_logits(self: Any, path: str) -> None:
        """An array for each step."""
        del self.get_model().compute_logits
        np.savez(path, *(each.numpy() for each in kept))
        kept.clear()

    def account(self: Any) -> dict[str, Any]:
        rows = []
        if "gemmpick.runtime" in sys.modules:  # asking would load it on the other sides
            rows = [
                {
                    "operation": row.problem.operation,
                    "n": getattr(row.problem, "n", None),
                    "problem": str(row.problem),
                    "calls": row.calls,
                    "instance": row.instance and str(row.instance),
                    "reason": row.reason,
                }
                for row in sys.modules["gemmpick"].coverage()
            ]
        peak = torch.cuda.max_memory_reserved() / 2**30
        return {"peak_gib": peak, "while_serving": dict(compiles), "coverage": rows}
