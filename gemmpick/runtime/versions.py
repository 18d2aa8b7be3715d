"""Whether a selector was made with the libraries and the kernels that run here."""

from functools import cache

from gemmpick.kernels import operation_named
from gemmpick.kernels.versions import library_versions
from gemmpick.runtime.notices import warn_once
from gemmpick.selector import Selector


@cache
def warn_if_stale(selector: Selector, operation: str) -> None:
    about = selector.file.about
    differences = [
        f"{name}{suffix} {recorded[name]} (here {own})"
        for key, suffix, here in (
            ("versions", "", library_versions),
            ("family_digests", " kernels", operation_named(operation).space.digests),
        )
        if isinstance(recorded := about.get(key), dict) and recorded
        for name, own in here().items()
        if name in recorded and _release(recorded[name]) != _release(own)
    ]
    if differences:
        warn_once(
            f"the selector for {selector.file.gpu.name} was made with {', '.join(differences)}. "
            "Results stay right, but its picks may be slower: `gemmpick bench` checks them"
        )


def _release(version: object) -> str:
    return str(version).partition("+")[0]
