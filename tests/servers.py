"""MLflow's real servers, on a free port of this machine."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGKILL
from urllib.request import urlopen

from tests.conftest import PYTHONPATH


@contextmanager
def served(folder, *arguments, **variables):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --workers 1".split()
    variables |= {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # for uvicorn
        "PYTHONPATH": PYTHONPATH,
    }
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *arguments, *options],
        cwd=folder,
        env=os.environ | variables,
        start_new_session=True,
    )
    try:
        uri, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 180
        while True:
            with suppress(OSError), urlopen(f"{uri}/health", timeout=5):
                break
            assert process.poll() is None and time.monotonic() < deadline, "the server is not up"
            time.sleep(0.3)
        yield uri
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, SIGKILL)
        process.wait()
