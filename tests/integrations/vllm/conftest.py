"""vLLM's Python on a stand-in for a Hopper card, which `make test` installs.

Importing vLLM changes torch and the environment, so these tests run only when nothing else does:

    pytest tests/integrations/vllm
"""

import os
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.conftest import HAS_GPU

HERE = Path(__file__).parent
INSTALLED = Path(sys.prefix, "vllm")


def stands_in(config):
    paths = (config.invocation_params.dir / name.partition("::")[0] for name in config.args)
    return not HAS_GPU and all(path.resolve().is_relative_to(HERE) for path in paths)


def pytest_configure(config):
    if stands_in(config):
        if not INSTALLED.is_dir():
            raise pytest.UsageError(f"vLLM is missing. Run: python .ci/install_vllm.py {INSTALLED}")
        sys.path.append(str(INSTALLED))
        os.environ["VLLM_CACHE_ROOT"] = str(INSTALLED / "cache")
        from tests.integrations.vllm import hopper

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            hopper.stand_in()


def pytest_ignore_collect(collection_path, config):
    # The engine's tests start vLLM in processes of their own.
    return None if stands_in(config) or collection_path.name == "test_engine.py" else True


@pytest.fixture
def start_worker(tmp_path):
    """`start_worker(form, rank=0, model={...}, **EngineArgs)` makes a `Worker`'s config current.

    The form is None or a key of `QUANTISATIONS`. A second call ends the first worker.
    """
    from tests.integrations.vllm.worker import started

    with ExitStack() as stack:

        def start(*arguments, **keywords):
            stack.close()
            return stack.enter_context(started(tmp_path, *arguments, **keywords))

        yield start
