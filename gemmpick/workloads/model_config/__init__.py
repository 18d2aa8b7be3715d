"""A Hugging Face `config.json` -> the products of one forward pass, as transformers runs them."""

from gemmpick.workloads.model_config.model import TOKENS, Model, Operation, Product, read_model

__all__ = ["TOKENS", "Model", "Operation", "Product", "read_model"]
