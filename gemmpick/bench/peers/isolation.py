"""Keeping a tuner's caches and settings to itself."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import triton


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Afterwards, only what changed is put back: other threads may be calling getenv."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def kept_cache() -> str:
    """The folder in which the tuners keep their compiled kernels between runs, if there is one."""
    return os.environ.get("GEMMPICK_PEER_CACHE", "")


@contextmanager
def isolated(cache: str | None = None) -> Iterator[None]:
    """The caches on disk are in `cache`, or start empty. The environment is put back afterwards.

    Inductor's cache holds its choices too, so it is never kept between runs.
    """
    with (
        TemporaryDirectory(prefix="gemmpick-", ignore_cleanup_errors=True) as folder,
        environment(
            TRITON_CACHE_DIR=kept_cache() or cache or folder,
            TORCHINDUCTOR_CACHE_DIR=cache or folder,
            # Left unset, Inductor's workers take torch's assembler. Their kernels would then miss
            # the cache of this process, which has named Triton's in its keys, and compile twice.
            TRITON_PTXAS_PATH=triton.knobs.nvidia.ptxas.path,
            GEMMPICK_AUTOTUNE="0",  # or our tuner would be scored as Triton's
        ),
    ):
        yield
