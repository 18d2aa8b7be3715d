"""The layers that transformers builds from a config, as recorded in a process of their own.

A config can ask for any amount of time and memory, or for downloads. That process has limits,
and is kept from the hub.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gemmpick.workloads.model_config.config import UnknownModelError
from gemmpick.workloads.model_config.layers import Linear, Routing

MAX_RECORDING_SECONDS = 120  # of processor time
MAX_RECORDING_BYTES = 8 * 2**30

_PROGRAM = f"""
import sys
sys.path.append({str(Path(__file__).parents[3])!r})
from gemmpick.integrations.transformers.meta_device import main
main({MAX_RECORDING_SECONDS}, {MAX_RECORDING_BYTES})
"""
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "USE_HUB_KERNELS": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "GEMMPICK_ENABLE": "0",
    "GEMMPICK_AUTOTUNE": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def is_possible() -> bool:
    return all(map(find_spec, ("torch", "transformers")))


def layers_of(
    values: Mapping[str, Any], only_experts: bool = False
) -> tuple[list[Linear], list[str]]:
    """Also gives notes. With `only_experts` nothing runs, so `experts_per_token` is 0."""
    request = json.dumps([values, only_experts])
    command = [sys.executable, "-P", "-c", _PROGRAM]
    done = subprocess.run(
        command, input=request, env=os.environ | _VARIABLES, capture_output=True, text=True
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:300]
        if done.returncode < 0 or "MemoryError" in cause:
            limits = f"{MAX_RECORDING_SECONDS} s and {MAX_RECORDING_BYTES >> 30} GiB"
            cause = f"it was stopped, as happens past the limits of {limits}"
        raise UnknownModelError(
            f"transformers cannot run the config's model: {cause}",
            "Name its checkpoint's folder or its id on the hub",
        )
    rows, notes = json.loads(done.stdout.strip().rpartition("\n")[2])
    layers = map(Linear._make, rows)
    return [x._replace(routing=x.routing and Routing._make(x.routing)) for x in layers], notes
