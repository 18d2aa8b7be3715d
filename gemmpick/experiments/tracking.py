"""Logging a training run to MLflow."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import Any

from gemmpick.experiments import plots
from gemmpick.experiments.training import Trained
from gemmpick.problem import InputError

EXPERIMENT = "gemmpick"
DEFAULT_URI = "sqlite:///mlflow.db"
# MLflow's own defaults would retry a wrong address for minutes.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class Tracker:
    """Connects when it is made, so that a bad URI is refused before any training."""

    def __init__(self, uri: str | None = None) -> None:
        # MLflow reads these as it is imported.
        os.environ.update(_DEFAULTS | os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"})
        from mlflow import MlflowClient

        self._uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI
        self._started_ms = int(time.time() * 1000)
        with self._reported(
            "cannot use", "Name another with --tracking-uri, such as sqlite:///runs.db"
        ):
            _check_database(self._uri)
            self._client = MlflowClient(self._uri)
            self._experiment = self._experiment_id()

    def log(self, trained: Trained, selector: Path) -> str:
        """Returns the run's id. `selector` is where the selector is already saved."""
        with self._reported("could not log to", f"The selector is saved in {selector}"):
            run = self._client.create_run(self._experiment, self._started_ms).info.run_id
            status = "FAILED"
            try:
                self._log_values(run, trained)
                self._log_files(run, trained)
                status = "FINISHED"
            finally:
                self._client.set_terminated(run, status)
        return run

    def _experiment_id(self) -> str:
        from mlflow import MlflowException

        found = self._client.get_experiment_by_name(EXPERIMENT)
        if found is None:
            try:
                return self._client.create_experiment(EXPERIMENT)
            except MlflowException:
                # Another run may have made it meanwhile.
                if (found := self._client.get_experiment_by_name(EXPERIMENT)) is None:
                    raise
        if found.lifecycle_stage != "active":
            raise ValueError(f"its experiment {EXPERIMENT!r} is deleted, and must be restored")
        return found.experiment_id

    def _log_values(self, run: str, trained: Trained) -> None:
        from mlflow.entities import Metric, Param

        about = trained.file.about | {"gpu": trained.file.gpu._asdict()}
        about["dataset_digest"] = about.pop("dataset")
        params = [Param(name, str(value)) for name, value in _flattened(about)]
        now = int(time.time() * 1000)
        metrics = [
            Metric(name, value, now, 0)
            for name, value in _flattened(trained.report)
            if isinstance(value, int | float)
        ]
        self._client.log_batch(run, metrics, params)

    def _log_files(self, run: str, trained: Trained) -> None:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "selector.json").write_text(trained.file.to_json(), encoding="utf-8")
            trained.regressor.booster.save_model(folder / "xgboost.ubj")
            for name, figure in plots.figures(trained).items():
                figure.savefig(folder / f"{name}.png")
            self._client.log_artifacts(run, scratch)
        self._client.log_dict(run, trained.report, "evaluation.json")

    @contextmanager
    def _reported(self, failure: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each kind of store raises its own driver's errors
            cause = shorten(str(error).strip().partition("\n")[0], 400).rstrip(".")
            message = f"{failure} the MLflow store at {self._uri}: {cause}. {remedy}"
            raise InputError(re.sub(r"://[^/\s]*@", "://***@", message)) from error


def _check_database(uri: str) -> None:
    """MLflow spends 100 seconds retrying a database that it cannot open."""
    from mlflow.store.db.db_types import DATABASE_ENGINES
    from sqlalchemy import NullPool, create_engine

    if re.split("[+:]", uri)[0] in DATABASE_ENGINES:
        engine = create_engine(uri, poolclass=NullPool)
        if engine.name == "sqlite" and engine.url.database:
            Path(engine.url.database).parent.mkdir(parents=True, exist_ok=True)
        engine.connect().close()


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
