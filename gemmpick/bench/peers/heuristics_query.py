"""A program that prints nvMatmulHeuristics' first pick. The library can crash its process."""

import json
import os
import sys
import time
from importlib import import_module


def main() -> None:
    library = import_module("nvMatmulHeuristics")
    m, n, k, batch, layout_name, precision, card = json.loads(sys.argv[1])
    layout = library.NvMatmulHeuristicsMatmulLayout[layout_name]
    interface = library.NvMatmulHeuristicsInterfaceEx(
        library.NvMatmulHeuristicsTarget.TRITON,
        flags=library.NvMatmulHeuristicsFlags.PERF_MODEL_BASED_AUTO_TUNING,
        load_discovery_implicitly=False,
        gpu=card and library.NvMatmulHeuristicsNvidiaGpu[card],
    )
    interface.loadInternalDiscoverySet(layout, precision)
    # The first query also initialises the library, which does not count as tuning time.
    interface.get(interface.makeNvMatmulHeuristicsProblem(m + 1, n, k, layout), 1, precision)
    began = time.perf_counter()
    problem = interface.makeNvMatmulHeuristicsProblem(m, n, k, layout, batch)
    picks = interface.get(problem, 1, precision)
    seconds, tile = time.perf_counter() - began, None
    if picks:
        pick = picks[0]["kernel"]
        tile = {
            "block_m": pick.cta_tile_m,
            "block_n": pick.cta_tile_n,
            "block_k": pick.cta_tile_k,
            "stages": pick.stages,
            "warps": pick.cta_tile_m * pick.cta_tile_n // (pick.warp_tile_m * pick.warp_tile_n),
            "group_m": pick.swizzle_factor,
            "split_k": pick.split_k,
        }
    print(json.dumps([tile, seconds]), flush=True)
    os._exit(0)  # before the library's destructors


if __name__ == "__main__":
    main()
