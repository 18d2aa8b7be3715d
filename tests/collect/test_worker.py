import subprocess
import sys

from tests.conftest import ROOT

SCRIPT = """
import multiprocessing
from functools import partial

multiprocessing.set_forkserver_preload(["tabnanny"])
from gemmpick.collect.worker import Worker

worker = Worker()
print(*worker.call(partial(eval, "list(__import__('sys').modules)"), 120))
worker.stop()
"""


def test_workers_keep_the_imports_that_the_program_gave_its_forkserver():
    loaded = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, text=True).split()
    assert {"tabnanny", "gemmpick.collect.preload"} <= set(loaded)
