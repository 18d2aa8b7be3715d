"""Selectors in MLflow's registry: a model is for one card, and has one `champion`."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.experiments.tracking import database
from gemmpick.experiments.tracking.tracker import MODEL_ARTIFACT, Tracker
from gemmpick.kernels import DENSE, OPERATIONS, operation_named
from gemmpick.selector import cards, visible
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.installed import data_folder
from gemmpick.tune.user_selectors import card_key, operation_served

CHAMPION = "champion"
_PREFIX = "gemmpick-"
# A version gets this tag as it is promoted. Its value is the champion before it, or 0.
_REPLACED = "replaced"
_RETRY = "Once it works, run the same command again"


def open_store(uri: str | None) -> Tracker:
    """The default is in the data folder, so that a rollback finds it from anywhere."""
    store = Tracker(uri, Path(data_folder()))
    if (registry := store.registry_uri) != store.uri:
        with store.in_use("cannot use", "Correct or unset MLFLOW_REGISTRY_URI", registry):
            with database.locked(registry):
                database.prepare(registry)
            store.client.search_registered_models(max_results=1)
    return store


class Registry:
    """One model's versions. With no name, the model is that of the card and operation."""

    def __init__(
        self, store: Tracker, gpu: Gpu, name: str | None = None, operation: str = DENSE
    ) -> None:
        self._store, self._client = store, store.client
        self.gpu, self.operation = gpu, operation
        self.name = _own_name(gpu, operation) if name is None else name

    @classmethod
    def found(
        cls, store: Tracker, card: str | None, name: str | None, operation: str = DENSE
    ) -> Registry:
        """The registry of a model that exists, found by its name or else by its card."""
        if name is None:
            return cls.of_card(store, card, operation_named(operation).name)
        if (model := _model(store, name)) is None:
            raise InputError(
                f"no model is registered as {name!r}. Run `gemmpick register`, or name another "
                "store with --tracking-uri"
            )
        gpu = _card_of(model)
        if card is not None and cards.named(card, [gpu]) != gpu:
            raise InputError(f"{name!r} is for the {gpu.name}, not for {card}")
        return cls(store, gpu, name)

    @classmethod
    def of_card(cls, store: Tracker, name: str | None, operation: str = DENSE) -> Registry:
        """The registry of a card's own model, which must exist. None is the first visible card."""
        with _in_use(store):
            models = store.client.search_registered_models(f"name LIKE '{_PREFIX}%'", 1000)
            held = {model.name: _card_of(model) for model in models if "gpu" in model.tags}
        offered = [gpu for model, gpu in held.items() if model == _own_name(gpu, operation)]
        offered.sort(key=lambda gpu: -gpu.sms)  # a whole card before a slice of it
        listed = ", ".join(gpu.name for gpu in offered) or "none"
        if name is None:
            if (seen := visible.first_visible()) is None:
                raise InputError(f"no GPU is visible: name one with --gpu (registered: {listed})")
            name = seen.name
        if (gpu := cards.named(name, offered)) is None or gpu not in offered:
            of = "" if operation == DENSE else f" and {operation}"
            raise InputError(
                f"no selector is registered for {name}{of} (registered: {listed}). Run "
                "`gemmpick tune` on that card, name a model with --name, or another store with "
                "--tracking-uri"
            )
        return cls(store, gpu, None, operation)

    def champion(self) -> int | None:
        with _in_use(self._store):
            version = (model := _model(self._store, self.name)) and model.aliases.get(CHAMPION)
        return int(version) if version else None

    def register(self, file: SelectorFile, report: dict[str, Any]) -> tuple[int, str]:
        """Returns the new version and its run's id.

        With no `report` to log, that is the run that trained the selector, if the store has it.
        """
        for operation in OPERATIONS.keys() - {operation_served(file)}:
            if self.name == _own_name(self.gpu, operation):
                raise InputError(
                    f"{self.name!r} is for selectors of gemmpick's {operation} kernels, and this "
                    "one is for others: choose another --name"
                )
        with _in_use(self._store), database.locked(self._store.registry_uri):
            if model := _model(self._store, self.name):
                self._check_card(model)
            with _runs_in_use(self._store):
                run = None if report else self._store.training_run(file)
                run = run or self._store.log_selector(file, report)
                # A server accepts a folder as the source only if the run is one of its own.
                is_own = self._store.registry_uri == self._store.uri
                root = self._client.get_run(run).info.artifact_uri if is_own else f"runs:/{run}"
            if not model:
                self._check_card(self._new_model())
            source = f"{root}/{MODEL_ARTIFACT}"
            return int(self._client.create_model_version(self.name, source, run).version), run

    def _check_card(self, model: Any) -> None:
        if not cards.is_same(gpu := _card_of(model), self.gpu):
            raise InputError(
                f"{self.name!r} is for the {gpu.name} with {gpu.sms} SMs, and this selector is "
                f"for the {self.gpu.name} with {self.gpu.sms}: choose another --name"
            )

    def _new_model(self) -> Any:
        from mlflow import MlflowException

        tags = {"gpu": json.dumps(self.gpu._asdict())}
        try:
            return self._client.create_registered_model(self.name, tags)
        except MlflowException:
            if model := _model(self._store, self.name):  # another machine made it meanwhile
                return model
            raise

    def promote(self, version: int) -> None:
        with _in_use(self._store), database.locked(self._store.registry_uri):
            replaced = str(self.champion() or 0)
            self._client.set_model_version_tag(self.name, str(version), _REPLACED, replaced)
            self.set_champion(version)

    def set_champion(self, version: int | None) -> None:
        with _in_use(self._store):
            if version is None:
                self._client.delete_registered_model_alias(self.name, CHAMPION)
            else:
                self._client.set_registered_model_alias(self.name, CHAMPION, str(version))

    def was_promoted(self, version: int) -> bool:
        return _REPLACED in self._version(version).tags or version == self.champion()

    def predecessor(self, version: int) -> int | None:
        return int(self._version(version).tags.get(_REPLACED, 0)) or None

    def selector(self, version: int) -> SelectorFile:
        run = self._version(version).run_id
        with _runs_in_use(self._store):
            file = self._store.selector_of(run)
        if not cards.is_same(file.gpu, self.gpu):
            raise InputError(f"version {version} of {self.name} is for the {file.gpu.name}")
        return file

    def _version(self, version: int) -> Any:
        with _in_use(self._store):
            return self._client.get_model_version(self.name, str(version))


def _own_name(gpu: Gpu, operation: str) -> str:
    return _PREFIX + ("" if operation == DENSE else f"{operation}-") + card_key(gpu)


def _model(store: Tracker, name: str) -> Any:
    from mlflow import MlflowException

    with _in_use(store):
        try:
            return store.client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
    return None


def _card_of(model: Any) -> Gpu:
    try:
        return Gpu(**json.loads(model.tags["gpu"]))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"the registered model {model.name!r} is not one of gemmpick's") from None


def _in_use(store: Tracker) -> AbstractContextManager[None]:
    return store.in_use("cannot use the registry of", _RETRY, store.registry_uri)


def _runs_in_use(store: Tracker) -> AbstractContextManager[None]:
    return store.in_use("cannot use the runs of", _RETRY)
