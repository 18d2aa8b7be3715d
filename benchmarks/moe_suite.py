"""Write the moe suite as a workload: both GEMMs of each layer, at each count of tokens.

python benchmarks/moe_suite.py {experts,grouped_mm} [--dtype DTYPE] [--skew S] > moe.csv
"""

import argparse
import sys
from collections.abc import Iterator

from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from gemmpick.kernels import operation_named
from gemmpick.kernels.experts.problem import GEMMS, ExpertsGemm
from gemmpick.kernels.grouped.sampling import Layer
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.spreadsheet import write_csv

EXPERTS, GROUPED = operation_named("experts"), operation_named("grouped_mm")
TOKENS = 1, 8, 64, 512, 4096
# One card's share of a layer, when the model is split over this many.
LAYERS = {
    "Qwen3-30B-A3B": Layer(128, 8, 2048, 768),
    "Qwen3-235B-A22B/4": Layer(128, 8, 4096, 384),
    "Qwen3-Next-80B-A3B/2": Layer(512, 10, 2048, 256),
    "Qwen3.5-35B-A3B": Layer(256, 8, 2048, 512),
    "Mixtral-8x7B/2": Layer(8, 2, 4096, 7168),
    "GLM-4.7-Flash": Layer(64, 4, 2048, 1536),
    "DeepSeek-V3.1/8": Layer(256, 8, 7168, 256),
    "Llama-4-Scout/4": Layer(16, 1, 5120, 2048),
}


def keys_of(layer: Layer, tokens: int, dtype: str, skew: float = 0) -> list[Key]:
    named = layer._asdict() | {"tokens": tokens, "dtype": dtype, "skew": skew}
    return [EXPERTS.problem(**named, gemm=gemm) for gemm in GEMMS]


def as_grouped(gemm: ExpertsGemm) -> Key:
    sizes = {"rows": gemm.pairs, "groups": gemm.experts, "n": gemm.matrix_rows, "k": gemm.k}
    return GROUPED.problem(**sizes, dtype=gemm.dtype, skew=gemm.skew)


def problems(operation: str, dtype: str, skew: float) -> Iterator[Key]:
    for layer in LAYERS.values():
        for key in (key for tokens in TOKENS for key in keys_of(layer, tokens, dtype, skew)):
            yield key if operation == EXPERTS.name else as_grouped(ExpertsGemm.of(key))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("operation", choices=(EXPERTS.name, GROUPED.name))
    parser.add_argument("--dtype", choices=EXPERTS.dtypes, default="bfloat16")
    parser.add_argument("--skew", type=float, default=0)
    options = parser.parse_args()
    try:
        counts = dict.fromkeys(problems(options.operation, options.dtype, options.skew), 1)
    except InputError as error:
        parser.error(str(error))
    listing = Listing.of_counts(counts)
    write_csv(sys.stdout, listing.columns, listing)


if __name__ == "__main__":
    main()
