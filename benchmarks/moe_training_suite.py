"""Write the problems that no selector of training may learn from, as a workload for `--exclude`.

    python benchmarks/moe_training_suite.py > moe_training.csv

They are those of the layers of moe_training.py and of the moe suite, in the three operations.
"""

import sys
from collections.abc import Iterator
from itertools import product

import moe_suite

from gemmpick.core.key import Key
from gemmpick.kernels import operation_named
from gemmpick.kernels.experts_training.problem import GEMMS
from gemmpick.kernels.grouped.sampling import Layer
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.spreadsheet import write_csv

TRAINING, GRADIENT = operation_named("experts_training"), operation_named("grouped_gradient")
UPDATE, LORA_RANK = operation_named("low_rank_update"), 16
LAYERS = Layer(128, 8, 2048, 768), Layer(64, 6, 2048, 1408), Layer(8, 2, 4096, 7168)
TOKENS = 1024, 4096, 16384


def keys_of(layer: Layer, tokens: int, dtype: str, skew: float = 0) -> list[Key]:
    named = layer._asdict() | {"tokens": tokens, "dtype": dtype, "skew": skew}
    return [TRAINING.problem(**named, gemm=gemm) for gemm in GEMMS]


def problems() -> Iterator[Key]:
    for layer, tokens in product((*LAYERS, *moe_suite.LAYERS.values()), TOKENS):
        yield from keys_of(layer, tokens, "bfloat16")
        experts, top_k, hidden, inner = layer
        for m, n in ((2 * inner, hidden), (hidden, inner)):
            yield GRADIENT.problem(rows=tokens * top_k, groups=experts, m=m, n=n)
            yield UPDATE.problem(m=m, n=n, k=LORA_RANK, batch=experts)


if __name__ == "__main__":
    listing = Listing.of_counts(dict.fromkeys(problems(), 1))
    write_csv(sys.stdout, listing.columns, listing)
