"""A model's checkpoint or config -> the products of one forward pass, as an engine runs them."""

from gemmpick.workloads.model_config.model import (
    TOKENS,
    TRANSFORMERS,
    VLLM,
    TransformerModel,
    check_engine,
    read_model,
)
from gemmpick.workloads.model_config.products import LayerProduct, ProductKind

__all__ = [
    "TOKENS",
    "TRANSFORMERS",
    "VLLM",
    "LayerProduct",
    "ProductKind",
    "TransformerModel",
    "check_engine",
    "read_model",
]
