"""`register`, `fetch` and `rollback`."""

from __future__ import annotations

from pathlib import Path

from gemmpick import extras
from gemmpick.core.errors import InputError
from gemmpick.experiments.api.inputs import File, SelectorLike, selector_of
from gemmpick.experiments.api.results import ModelVersion, Registration
from gemmpick.files import check_destination
from gemmpick.kernels import DENSE


def register(
    selector: SelectorLike, *, name: str | None = None, tracking_uri: str | None = None
) -> Registration:
    """Put a selector into MLflow's model registry, as the champion. Nothing is installed.

    With no `name`, the model is that of the selector's card and operation, as in `tune`.
    """
    extras.require("train", needs_xgboost=False)
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.tune.user_selectors import operation_served

    file = selector_of(selector).file
    if (operation := operation_served(file)) is None and name is None:
        raise InputError("a selector of kernels that are not gemmpick's needs a --name")
    registry = Registry(open_store(tracking_uri), file.gpu, name, operation or DENSE)
    version, run_id = registry.register(file, {})
    registry.promote(version)
    return Registration(registry.name, version, run_id)


def fetch(
    *,
    gpu: str | None = None,
    version: int | None = None,
    out: File | None = None,
    tracking_uri: str | None = None,
    name: str | None = None,
    operation: str = DENSE,
) -> ModelVersion:
    """Install the champion or another version of a registered model, or write it to `out`."""
    extras.require("train", needs_xgboost=False)
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.tune import user_selectors

    if out:
        check_destination("--out", Path(out), ())
    registry = Registry.found(open_store(tracking_uri), gpu, name, operation)
    if not (version := version or registry.champion()):
        raise InputError(f"{registry.name} has no champion: name a version with --version")
    if not (out or registry.was_promoted(version)):
        raise InputError(
            f"version {version} of {registry.name} did not pass its audit, so it cannot be "
            "installed. --out writes it to a file"
        )
    file = registry.selector(version)
    path = user_selectors.write(file, Path(out)) if out else user_selectors.install(file)
    return ModelVersion(registry.name, version, path)


def rollback(
    *,
    gpu: str | None = None,
    tracking_uri: str | None = None,
    name: str | None = None,
    operation: str = DENSE,
) -> ModelVersion:
    """Make the previous champion the champion again, and install it.

    Where there was none, the result has no version, and its `path` is the file that was removed.
    """
    extras.require("train", needs_xgboost=False)
    from gemmpick.experiments.tracking.registry import Registry, open_store
    from gemmpick.tune import user_selectors

    registry = Registry.found(open_store(tracking_uri), gpu, name, operation)
    if (champion := registry.champion()) is None:
        raise InputError(f"{registry.name} has no champion, so there is nothing to roll back")
    if previous := registry.predecessor(champion):
        file = registry.selector(previous)
        path = user_selectors.destination(file) and user_selectors.install(file)
    else:
        path = user_selectors.path_for(registry.gpu, operation)
        if name is not None:  # a selector of another model may be installed for the same card
            path = user_selectors.installed_copy(registry.selector(champion))
        if path:
            path.unlink(missing_ok=True)
    # The alias moves last, so that after a failure the same command takes the same step again.
    registry.set_champion(previous)
    return ModelVersion(registry.name, previous, path)
