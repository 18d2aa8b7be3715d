"""Building gemmpick's C and C++ modules into Triton's cache folder. Needs no GPU or driver."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import triton

from gemmpick.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class BuildError(RuntimeError):
    """A module cannot be compiled into the cache, or cannot be loaded from it."""


def built(sources: Sequence[Path], flags: Sequence[str], version: str) -> Path:
    """The module named for `sources[0]`, which includes the others.

    `version` names whatever else the binary depends on, such as the headers' release.
    """
    main = sources[0]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + version.encode())
    folder = Path(triton.knobs.cache.dir, f"gemmpick-{digest.hexdigest()[:32]}")
    module = folder / f"{main.stem}{sysconfig.get_config_var('EXT_SUFFIX')}"
    variable, default = ("CC", "cc") if main.suffix == ".c" else ("CXX", "c++")
    command = [
        *shlex.split(os.environ.get(variable) or default),
        "-O2",
        "-shared",
        "-fPIC",
        str(main),
    ]
    command += [f"-I{sysconfig.get_path('include')}", *flags]
    try:
        if not _is_intact(module):
            with _locked(folder):  # workers that start together compile once
                if not _is_intact(module):
                    _compile(command, module)
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-1000:]
        raise BuildError(f"{command[0]} could not compile {main.name}: {said}") from None
    except OSError as error:
        raise BuildError(f"{main.name} cannot be compiled into {folder.parent}: {error}") from None
    return module


def _is_intact(module: Path) -> bool:
    """Loading a damaged module can kill the process, so each ends in a checksum of the rest."""
    try:
        content = module.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]


def _compile(command: list[str], module: Path) -> None:
    with TemporaryDirectory() as scratch:
        output = Path(scratch, "module")
        subprocess.run([*command, "-o", output], check=True, capture_output=True)
        content = output.read_bytes()
    module.unlink(missing_ok=True)  # or the new file would take a damaged one's mode
    with replacing(module) as draft:
        draft.write_bytes(content + hashlib.sha256(content).digest())


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with suppress(OSError):  # closing alone would leave it held by a forked child
                fcntl.flock(lock, fcntl.LOCK_UN)


def imported(module: Path) -> Any:
    spec = spec_from_file_location(module.name.partition(".")[0], module)
    assert spec is not None
    try:
        return module_from_spec(spec)  # which initialises an extension
    except ImportError as error:
        raise BuildError(f"{module.name} cannot be loaded: {error}") from None
