from __future__ import annotations

from gemmpick.core.errors import InputError
from gemmpick.experiments import extras
from gemmpick.experiments.api.inputs import SelectorLike, selector_of
from gemmpick.experiments.api.results import Registration


def register(
    selector: SelectorLike, *, name: str | None = None, tracking_uri: str | None = None
) -> Registration:
    """Put a selector into MLflow's model registry, as the champion. Nothing is installed.

    With no `name`, the model is that of the selector's card, which `tune` adds to as well.
    """
    extras.require("train")
    from gemmpick.experiments.registry import Registry, open_store

    file = selector_of(selector).file
    if file.keys and name is None:
        raise InputError("a selector of another operation than dense GEMM needs a --name")
    registry = Registry(open_store(tracking_uri), file.gpu, name)
    version, run_id = registry.register(file, {})
    registry.promote(version)
    return Registration(registry.name, version, run_id)
