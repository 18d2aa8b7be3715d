"""The layers that the selectors of vLLM's operations are scored on, and so never learn from."""

import csv
from pathlib import Path

from moe_suite import LAYERS, keys_of
from serving_models import MODELS, Config

from gemmpick.kernels import operation_named
from gemmpick.kernels.vllm.problems import EXPERTS


def weights_of(config: Config) -> set[tuple[int, int]]:
    """N and K of the model's linear layers, fused as vLLM fuses them."""
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    return {(queries + 2 * keys, hidden), (hidden, queries), (2 * inner, hidden), (hidden, inner)}


def shapes(name: str) -> set[object]:
    if name == EXPERTS:  # the served models' layer is the first of these
        keys = (key for layer in LAYERS.values() for key in keys_of(layer, 1, "bfloat16"))
        return set(map(operation_named(name).shape, keys))
    with Path(__file__).with_name("llm_block.csv").open(encoding="utf-8") as file:
        suite = {(int(row["key_n"]), int(row["key_k"])) for row in csv.DictReader(file)}
    return suite.union(*map(weights_of, MODELS.values()))
