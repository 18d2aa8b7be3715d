"""A Hugging Face `config.json` -> the products of one forward pass, as transformers runs them."""

from gemmpick.workloads.model_config.model import (
    TOKENS,
    LayerProduct,
    ProductKind,
    TransformerModel,
    read_model,
)

__all__ = ["TOKENS", "LayerProduct", "ProductKind", "TransformerModel", "read_model"]
