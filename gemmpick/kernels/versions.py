"""The libraries that timings depend on."""

from importlib import metadata

import torch
import triton


def library_versions() -> dict[str, str]:
    cublas = [wheel.version for wheel in metadata.distributions() if "cublas" in (wheel.name or "")]
    return {
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "cublas": max(cublas, default="system"),
    }
