"""The product that a layer runs, as a problem of one of gemmpick's operations."""

from enum import StrEnum
from typing import Any, NamedTuple

from gemmpick.core.activations import ACTIVATIONS
from gemmpick.core.dtypes import FP8, FP8_BY_CHANNEL
from gemmpick.core.key import Key
from gemmpick.core.problem import Problem, Variant
from gemmpick.workloads.model_config.layers import BLOCK, Linear


class ProductKind(StrEnum):
    DENSE = "dense"
    BLOCK_SCALED = "block-scaled fp8"
    EXPERTS = "experts"
    QUANTISED = "quantised layers"  # such as of 4 bits; their problem has the model's dtype


class LayerProduct(NamedTuple):
    """What the layers of one name run in a forward pass."""

    layer: Linear  # by its name within a block
    calls: int
    rows: int  # for experts, the tokens
    model_dtype: str

    @property
    def kind(self) -> ProductKind:
        form = self.layer.form
        if self.layer.routing:
            return ProductKind.EXPERTS
        if form and (not form.scale or self.layer.batch > 1):
            return ProductKind.QUANTISED
        return ProductKind.BLOCK_SCALED if form and form.scale == BLOCK else ProductKind.DENSE

    @property
    def problem(self) -> Problem:
        """It cannot hold scales per block, so those are "tensor" here. n and k are one expert's."""
        layer, dtype, variant = self.layer, self.model_dtype, Variant()
        if layer.form and layer.form.scale and self.kind is not ProductKind.QUANTISED:
            scale = "tensor" if layer.form.scale in ("tensor", BLOCK) else "row"
            dtype, variant = FP8, Variant(scale, dtype)
        elif layer.float32:
            dtype = "float32"
        sizes = self.rows, layer.n, layer.k, layer.batch
        return Problem.checked(*sizes, layer.layout, dtype, layer.bias, None, variant)

    @property
    def own_problem(self) -> Problem | Key | None:
        """As its own operation has it. None for a form that no operation has."""
        if self.kind is ProductKind.BLOCK_SCALED:
            sizes = {"m": self.rows, "n": self.layer.n, "k": self.layer.k}
            return self._key("block_scaled_mm", out_dtype=self.model_dtype, **sizes)
        if self.kind is ProductKind.EXPERTS:
            return self._experts_key()
        return self.problem if self.kind is ProductKind.DENSE else None

    @property
    def vllm_problem(self) -> Problem | Key | None:
        """For `in_vllm`, which cannot tell mixed scales from a `Problem`."""
        if self.kind is ProductKind.DENSE and self.layer.form and self.layer.form.scale == "mixed":
            sizes = {"m": self.rows, "n": self.layer.n, "k": self.layer.k}
            return self._key("vllm_scaled_mm", out_dtype=self.model_dtype, scale="mixed", **sizes)
        return self.own_problem

    @property
    def transformers_problem(self) -> Problem | Key | None:
        """Experts that are left to transformers run as grouped products, if they have 16 bits."""
        layer, routing = self.layer, self.layer.routing
        if not routing or routing.is_guessed:
            return self.own_problem
        if routing.activation in ACTIVATIONS and not (routing.refusal or layer.bias):
            return self.own_problem
        if layer.form or self.model_dtype == "float32":
            return None
        sizes = {"rows": self.rows * routing.experts_per_token, "n": layer.n, "k": layer.k}
        named = {"groups": routing.experts, "dtype": self.model_dtype, "layout": layer.layout}
        return self._key("grouped_mm", **sizes, **named, skew=0)

    def _experts_key(self) -> Key | None:
        layer, routing = self.layer, self.layer.routing
        dtypes = {BLOCK: FP8, "row": FP8_BY_CHANNEL}
        dtype = dtypes.get(layer.form.scale or "") if layer.form else self.model_dtype
        is_usual = routing and routing.has_gate and layer.layout == "rc"
        if not (routing and is_usual and dtype) or self.model_dtype == "float32":
            return None
        if layer.last_name == "down_proj":
            named = {"gemm": "down", "hidden": layer.n, "intermediate": layer.k}
        else:
            named = {"gemm": "gate_up", "hidden": layer.k, "intermediate": layer.n // 2}
        named |= {"tokens": self.rows, "top_k": routing.experts_per_token}
        named |= {"experts": routing.experts, "dtype": dtype, "out_dtype": self.model_dtype}
        return self._key("experts", **named, skew=0)

    @staticmethod
    def _key(operation: str, **named: Any) -> Key:
        return Key.checked({"operation": operation, **named})
