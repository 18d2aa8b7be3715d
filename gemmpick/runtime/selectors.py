"""The card that a device is, and the selector that picks for it."""

from functools import cache, lru_cache

from gemmpick.core.gpu import Gpu
from gemmpick.core.key import DENSE
from gemmpick.kernels import operation_named
from gemmpick.kernels.backends.plan import INTERPRETED
from gemmpick.kernels.card import describe
from gemmpick.kernels.versions import library_versions
from gemmpick.runtime import settings
from gemmpick.runtime.notices import warn_once
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import H100


def card_of(device: int) -> Gpu:
    return H100 if INTERPRETED else describe(device)


def selector_of(operation: str, gpu: Gpu) -> Selector | None:
    return _selector_of(settings.current.selectors.get(operation), operation, gpu)


@lru_cache(64)
def _selector_of(selector: Selector | None, operation: str, gpu: Gpu) -> Selector | None:
    found = installed.of_operation(operation)
    if selector:
        try:
            selector.matching(gpu)
        except LookupError as reason:
            warn_once(f"{reason}, so torch's kernels run")
            return None
    elif not INTERPRETED:  # interpreted kernels are for tests, which give their own selector
        # `selector_for` advises `gemmpick tune` on a card with no selector. Once is enough.
        selector = found.selector_for(gpu) if operation == DENSE else found.serving(gpu)
    if selector and not found.is_shipped(selector):  # a user can make only their own again
        _warn_if_stale(selector, operation)
    return selector


@cache
def _warn_if_stale(selector: Selector, operation: str) -> None:
    """Warn if the selector was made with other libraries or kernels than those that run here."""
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
            f"your selector for {selector.file.gpu.name} was made with {', '.join(differences)}. "
            "Results stay right, but its picks may be slower. `gemmpick tune` makes a new one"
        )


def _release(version: object) -> str:
    return str(version).partition("+")[0]
