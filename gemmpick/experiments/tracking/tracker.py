"""Logging runs to MLflow."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from gemmpick.core.errors import InputError
from gemmpick.experiments import pyfunc
from gemmpick.experiments.tracking import database
from gemmpick.experiments.tracking.environment import quiet_mlflow
from gemmpick.experiments.tracking.labels import Labels, RunInput
from gemmpick.selector.file import SelectorFile, read

if TYPE_CHECKING:
    from xgboost import Booster

    from gemmpick.models.curve import LearningCurve
    from gemmpick.models.training import Trained

EXPERIMENT = "gemmpick"
SELECTOR_ARTIFACT, MODEL_ARTIFACT = "selector.json", "model"
_HOST_TAG, _PROCESS_TAG = "gemmpick.host", "gemmpick.pid"
_NAME_TAG, _TRAINED_TAG = "mlflow.runName", "gemmpick.trained"
_NO_LABELS = Labels()
_ANOTHER_STORE = "Name another with --tracking-uri, such as sqlite:///runs.db"
# These figures are a run's metrics. Its table has them all.
_HEADLINE = re.compile(
    r"(efficiency|speedup|prediction_error|hit_rate)\.\w+|first_choice_\w+|problems|unscored"
    r"|promoted|workload\.(efficiency\.mean|speedup\.geomean)"
)
_PARAM_NAME = re.compile(r"\w[\w .-]{0,200}")  # MLflow refuses others, which a file may hold


class Store:
    """Connects when it is made, so that a bad URI is refused before any training."""

    def __init__(
        self, uri: str | None = None, home: Path | None = None, must_exist: bool = False
    ) -> None:
        """With no URI here or in the environment, the store is in `home`, or in this folder."""
        from sqlalchemy import URL

        self.uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or ""
        self._artifacts = None
        if not self.uri:
            self.uri = str(URL.create("sqlite", database=str(Path(home or "", "mlflow.db"))))
            self._artifacts = (home / "mlruns").absolute().as_uri() if home else None
        self.registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or self.uri
        with self.in_use("cannot use", _ANOTHER_STORE):
            from mlflow import MlflowClient

            if must_exist and database.is_missing(self.uri):
                raise FileNotFoundError("there is no such file")
            with database.locked(self.uri):
                database.prepare(self.uri)
                self.client = MlflowClient(self.uri, self.registry_uri)

    def selector_of(self, run: str) -> SelectorFile:
        with TemporaryDirectory() as scratch:
            return read(self.client.download_artifacts(run, SELECTOR_ARTIFACT, scratch))

    def training_run(self, file: SelectorFile) -> str | None:
        """The latest run, in any experiment, that trained this very selector and still has it."""
        from mlflow import MlflowException

        wanted = f"tags.`{_TRAINED_TAG}` = '{file.digest()}' AND attributes.status = 'FINISHED'"
        page = self.client.search_experiments()
        experiments = list(page)
        while page.token:
            experiments += (page := self.client.search_experiments(page_token=page.token))
        ids = [each.experiment_id for each in experiments]
        for run in self.client.search_runs(ids, wanted):
            with suppress(MlflowException, OSError, InputError):  # its files may have been removed
                if self.selector_of(run.info.run_id).digest() == file.digest():
                    return run.info.run_id
        return None

    @contextmanager
    def in_use(self, failure: str, remedy: str, uri: str | None = None) -> Iterator[None]:
        """Surrounds every call of MLflow. An error's message is made of the two phrases."""
        try:
            with quiet_mlflow():
                yield
        except InputError:
            raise
        except Exception as error:  # each kind of store raises its own driver's errors
            cause = shorten(str(error).strip().partition("\n")[0], 400).rstrip(".")
            message = f"{failure} the MLflow store at {uri or self.uri}: {cause}. {remedy}"
            raise InputError(re.sub(r"://[^/\s]*@", "://***@", message)) from error


class Tracker(Store):
    """Logs runs to one experiment of the store."""

    def __init__(
        self, uri: str | None = None, home: Path | None = None, experiment: str | None = None
    ) -> None:
        self._experiment_name = EXPERIMENT if experiment is None else experiment
        super().__init__(uri, home)
        self._started_ms = int(time.time() * 1000)
        with self.in_use("cannot use", _ANOTHER_STORE), database.locked(self.uri):
            self._experiment = self._experiment_id()
            self._end_abandoned_runs()

    def log(
        self,
        trained: Trained,
        selector: Path | None,
        labels: Labels = _NO_LABELS,
        inputs: Sequence[RunInput] = (),
    ) -> str:
        """Returns the run's id. `selector` is where the selector is already saved."""
        saved = f"The selector is saved in {selector}" if selector else "See this error's `result`"
        name = labels.name or _run_name(trained.file, inputs)
        tags = {**labels.tags, _NAME_TAG: name, _TRAINED_TAG: trained.file.digest()}
        with self.in_use("could not log to", saved), self._run(tags) as run:
            if inputs:
                self.client.log_inputs(run, [each.for_mlflow() for each in inputs])
            self._log_selector(run, trained.file, trained.report)
            if trained.regressor:  # a table of winners gives nothing to draw
                self._log_curves(run, trained.regressor.curves)
                self._log_page(run, trained, trained.regressor.booster)
            for number, trial in enumerate(trained.trials, 1):
                tags = {"mlflow.parentRunId": run, _NAME_TAG: f"trial {number}"}
                with self._run(tags) as nested:
                    params = {"settings": trial.settings._asdict()}
                    self._log_values(nested, params, _numbers({"validation": trial.validation}))
        return run

    def log_selector(self, file: SelectorFile, report: dict[str, Any]) -> str:
        with quiet_mlflow(), self._run({_NAME_TAG: _run_name(file)}) as run:
            self._log_selector(run, file, report)
        return run

    def log_file(self, name: str, path: Path, about: dict[str, Any], report: dict[str, Any]) -> str:
        """For a model that is not a selector. Every figure of `report` is a metric."""
        saved = f"The model is saved in {path}"
        with self.in_use("could not log to", saved), self._run({_NAME_TAG: name}) as run:
            self._log_values(run, about, _numbers(report))
            self.client.log_artifact(run, str(path))
        return run

    @contextmanager
    def _run(self, tags: dict[str, str]) -> Iterator[str]:
        owner = {_HOST_TAG: socket.gethostname(), _PROCESS_TAG: str(os.getpid())}
        created = self.client.create_run(self._experiment, self._started_ms, owner | tags)
        run = created.info.run_id
        status = "FAILED"
        try:
            yield run
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self.client.set_terminated(run, status)

    def _end_abandoned_runs(self) -> None:
        """Ends the runs whose process, on this machine, was killed before it could end them."""
        for run in self.client.search_runs([self._experiment], "attributes.status = 'RUNNING'"):
            host, process = (run.data.tags.get(tag, "") for tag in (_HOST_TAG, _PROCESS_TAG))
            if host == socket.gethostname() and process.isdecimal() and _has_ended(int(process)):
                self.client.set_terminated(run.info.run_id, "KILLED")

    def _experiment_id(self) -> str:
        from mlflow import MlflowException

        name = self._experiment_name
        found = self.client.get_experiment_by_name(name)
        if found is None:
            try:
                return self.client.create_experiment(name, self._artifacts)
            except MlflowException:
                # Another run may have made it meanwhile.
                if (found := self.client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage != "active":
            raise ValueError(f"its experiment {name!r} is deleted, and must be restored")
        return found.experiment_id

    def _log_selector(self, run: str, file: SelectorFile, report: dict[str, Any]) -> None:
        about = file.about | {"gpu": file.gpu._asdict()}
        if "dataset" in about:
            about["dataset_digest"] = about.pop("dataset")
        numbers = _numbers(report)
        self._log_values(run, about, {n: v for n, v in numbers.items() if _HEADLINE.fullmatch(n)})
        self.client.log_text(run, file.to_json(), SELECTOR_ARTIFACT)
        if report:
            self.client.log_dict(run, report, "evaluation.json")
            table = {"metric": list(numbers), "value": list(map(float, numbers.values()))}
            self.client.log_table(run, table, "metrics.json")
        with TemporaryDirectory() as scratch:
            pyfunc.save(file, folder := Path(scratch, MODEL_ARTIFACT))
            self.client.log_artifacts(run, str(folder), MODEL_ARTIFACT)

    def _log_values(self, run: str, about: Mapping[str, Any], numbers: dict[str, float]) -> None:
        from mlflow.entities import Metric, Param

        named = dict(_flattened(about)).items()
        params = [Param(name, str(value)) for name, value in named if _PARAM_NAME.fullmatch(name)]
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, 0) for name, value in numbers.items()]
        # Under MLFLOW_ENABLE_ASYNC_LOGGING, a failure would be logged and not raised.
        self.client.log_batch(run, metrics, params, synchronous=True)

    def _log_curves(self, run: str, curves: Mapping[str, LearningCurve]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(f"training_error.{learner}", error, now, step)
            for learner, curve in curves.items()
            for step, error in curve.points.items()
        ]
        self.client.log_batch(run, metrics, synchronous=True)

    def _log_page(self, run: str, trained: Trained, booster: Booster) -> None:
        # Slow to import, and only training draws.
        from gemmpick.report import charts, page, stored

        findings = stored.of_training(trained)
        figures = {
            "efficiency": charts.efficiency(findings),
            "predicted": findings.predictions and charts.predicted(findings.predictions),
            "features": findings.importance and charts.features(findings.importance),
        }
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            booster.save_model(folder / "xgboost.ubj")
            for name, figure in figures.items():
                if figure:
                    figure.savefig(folder / f"{name}.png")
            page.write(findings, folder / "report.html")
            self.client.log_artifacts(run, scratch)


def _run_name(file: SelectorFile, inputs: Sequence[RunInput] = ()) -> str:
    card = file.gpu.name[:100]  # MLflow stores 250 characters of a name
    if inputs:
        return f"{card}, {inputs[0].name[:140]}"
    digest = str(file.about.get("dataset", ""))[:8]
    return f"{card}, dataset {digest}" if digest else card


def _numbers(figures: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in _flattened(figures) if isinstance(value, int | float)}


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)  # sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
