"""MLflow's settings for gemmpick's calls. The rest of the process keeps its own."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_VARIABLES = {
    # MLflow's own defaults would retry a wrong address for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# Threads take turns, or the first to finish would undo the settings of the others.
_turn = threading.RLock()


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """MLflow takes its settings only from the environment. Those that the user has set stay."""
    with _turn, ExitStack() as undo:
        for name in _VARIABLES.keys() - os.environ.keys():
            os.environ[name] = _VARIABLES[name]
            undo.callback(os.environ.pop, name, None)
        import mlflow  # which reads some of the variables, and sets its logger's level

        if "MLFLOW_LOGGING_LEVEL" not in os.environ:
            logger = logging.getLogger(mlflow.__name__)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
