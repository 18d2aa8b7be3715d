"""Building gemmpick's C and C++ modules into Triton's cache folder. Needs no GPU or driver."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import triton

from gemmpick.files import replacing


class BuildError(RuntimeError):
    """A module is not in the cache, and cannot be compiled there."""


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
        if not module.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # workers that start together compile once
                if not module.exists():
                    with replacing(module) as draft:
                        subprocess.run([*command, "-o", draft], check=True, capture_output=True)
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-1000:]
        raise BuildError(f"{command[0]} could not compile {main.name}: {said}") from None
    except OSError as error:
        raise BuildError(f"{main.name} cannot be compiled into {folder.parent}: {error}") from None
    return module


def imported(module: Path) -> Any:
    spec = spec_from_file_location(module.name.partition(".")[0], module)
    assert spec is not None
    return module_from_spec(spec)  # which initialises an extension
