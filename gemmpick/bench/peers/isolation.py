"""Keeping a tuner's caches and settings to itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import triton


@contextmanager
def isolated(cache: str | None = None) -> Iterator[None]:
    """The caches on disk are in `cache`, or start empty. The environment is put back afterwards."""
    before = dict(os.environ)
    with TemporaryDirectory(prefix="gemmpick-", ignore_cleanup_errors=True) as folder:
        os.environ["TRITON_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache or folder
        # Left unset, Inductor's workers take torch's assembler. Their kernels would then miss the
        # cache of this process, which has named Triton's in its keys, and be compiled twice.
        os.environ["TRITON_PTXAS_PATH"] = triton.knobs.nvidia.ptxas.path
        try:
            yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
