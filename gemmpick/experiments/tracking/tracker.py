"""Logging runs to MLflow."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from gemmpick.core.errors import InputError
from gemmpick.experiments import pyfunc
from gemmpick.experiments.tracking import database
from gemmpick.experiments.tracking.environment import quiet_mlflow
from gemmpick.selector.file import SelectorFile

if TYPE_CHECKING:
    from xgboost import Booster

    from gemmpick.models.training import Trained

EXPERIMENT = "gemmpick"
SELECTOR_ARTIFACT, MODEL_ARTIFACT = "selector.json", "model"
_HOST_TAG, _PROCESS_TAG = "gemmpick.host", "gemmpick.pid"
_PARAM_NAME = re.compile(r"\w[\w .-]{0,200}")  # MLflow refuses others, which a file may hold


class Tracker:
    """Connects when it is made, so that a bad URI is refused before any training."""

    def __init__(self, uri: str | None = None, home: Path | None = None) -> None:
        """With no URI here or in the environment, the store is in `home`, or in this folder."""
        from sqlalchemy import URL

        self.uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or ""
        self._artifacts = None
        if not self.uri:
            self.uri = str(URL.create("sqlite", database=str(Path(home or "", "mlflow.db"))))
            self._artifacts = (home / "mlruns").absolute().as_uri() if home else None
        self._started_ms = int(time.time() * 1000)
        remedy = "Name another with --tracking-uri, such as sqlite:///runs.db"
        with self.in_use("cannot use", remedy), database.locked(self.uri):
            from mlflow import MlflowClient

            database.prepare(self.uri)
            self.client = MlflowClient(self.uri, self.uri)
            self._experiment = self._experiment_id()
            self._end_abandoned_runs()

    def log(self, trained: Trained, selector: Path | None) -> str:
        """Returns the run's id. `selector` is where the selector is already saved."""
        saved = f"The selector is saved in {selector}" if selector else "See this error's `result`"
        with self.in_use("could not log to", saved), self._run() as run:
            self._log_selector(run, trained.file, trained.report)
            if trained.regressor:  # a table of winners gives nothing to draw
                self._log_page(run, trained, trained.regressor.booster)
            for number, trial in enumerate(trained.trials, 1):
                tags = {"mlflow.parentRunId": run, "mlflow.runName": f"trial {number}"}
                with self._run(tags) as nested:
                    params = {"settings": trial.settings._asdict()}
                    self._log_values(nested, params, {"validation": trial.validation})
        return run

    def log_selector(self, file: SelectorFile, report: dict[str, Any]) -> str:
        with quiet_mlflow(), self._run() as run:
            self._log_selector(run, file, report)
        return run

    @contextmanager
    def _run(self, tags: dict[str, str] | None = None) -> Iterator[str]:
        owner = {_HOST_TAG: socket.gethostname(), _PROCESS_TAG: str(os.getpid())}
        created = self.client.create_run(self._experiment, self._started_ms, owner | (tags or {}))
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

        found = self.client.get_experiment_by_name(EXPERIMENT)
        if found is None:
            try:
                return self.client.create_experiment(EXPERIMENT, self._artifacts)
            except MlflowException:
                # Another run may have made it meanwhile.
                if (found := self.client.get_experiment_by_name(EXPERIMENT)) is None:
                    raise
        if found.lifecycle_stage != "active":
            raise ValueError(f"its experiment {EXPERIMENT!r} is deleted, and must be restored")
        return found.experiment_id

    def _log_selector(self, run: str, file: SelectorFile, report: dict[str, Any]) -> None:
        about = file.about | {"gpu": file.gpu._asdict()}
        if "dataset" in about:
            about["dataset_digest"] = about.pop("dataset")
        self._log_values(run, about, report)
        self.client.log_text(run, file.to_json(), SELECTOR_ARTIFACT)
        if report:
            self.client.log_dict(run, report, "evaluation.json")
        with TemporaryDirectory() as scratch:
            pyfunc.save(file, folder := Path(scratch, MODEL_ARTIFACT))
            self.client.log_artifacts(run, str(folder), MODEL_ARTIFACT)

    def _log_values(self, run: str, about: Mapping[str, Any], figures: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric, Param

        named = dict(_flattened(about)).items()
        params = [Param(name, str(value)) for name, value in named if _PARAM_NAME.fullmatch(name)]
        now = int(time.time() * 1000)
        metrics = [
            Metric(name, value, now, 0)
            for name, value in _flattened(figures)
            if isinstance(value, int | float)
        ]
        # Under MLFLOW_ENABLE_ASYNC_LOGGING, a failure would be logged and not raised.
        self.client.log_batch(run, metrics, params, synchronous=True)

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

    @contextmanager
    def in_use(self, failure: str, remedy: str) -> Iterator[None]:
        """Surrounds every call of MLflow. An error's message is made of the two phrases."""
        try:
            with quiet_mlflow():
                yield
        except InputError:
            raise
        except Exception as error:  # each kind of store raises its own driver's errors
            cause = shorten(str(error).strip().partition("\n")[0], 400).rstrip(".")
            message = f"{failure} the MLflow store at {self.uri}: {cause}. {remedy}"
            raise InputError(re.sub(r"://[^/\s]*@", "://***@", message)) from error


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
