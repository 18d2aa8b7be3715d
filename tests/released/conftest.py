import pytest
from typer.testing import CliRunner

from gemmpick.cli import build_app


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command in a scratch folder, and returns its output. A process would be slower."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        done = CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run
