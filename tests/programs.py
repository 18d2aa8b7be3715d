"""Running a module outside Triton's interpreter, for the JSON that it prints."""

import json
import os
import subprocess
import sys

from tests.conftest import ROOT


def report_of(program, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", program, *arguments]
    done = subprocess.run(
        command, cwd=ROOT, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report
    return report
