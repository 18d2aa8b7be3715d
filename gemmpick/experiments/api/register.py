from __future__ import annotations

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import SelectorLike, selector_of
from gemmpick.experiments.api.results import Registration
from gemmpick.kernels import DENSE


def register(
    selector: SelectorLike, *, name: str | None = None, tracking_uri: str | None = None
) -> Registration:
    """Put a selector into MLflow's model registry, as the champion. Nothing is installed.

    With no `name`, the model is that of the selector's card and operation, as in `tune`.
    """
    extras.require("train")
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.kernels import operation_in

    file = selector_of(selector).file
    if (operation := operation_in(file)) is None and name is None:
        raise InputError("a selector that is for none of gemmpick's operations needs a --name")
    registry = Registry(open_store(tracking_uri), file.gpu, name, operation or DENSE)
    version, run_id = registry.register(file, {})
    registry.promote(version)
    return Registration(registry.name, version, run_id)
