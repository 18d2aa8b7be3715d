import pytest

from gemmpick.workloads import read_workload


@pytest.fixture
def read(tmp_path):
    """Read some text as a workload file, whose name says nothing of its format."""

    def read_text(text, **defaults):
        path = tmp_path / "input.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_workload([path], **defaults)

    return read_text


@pytest.fixture
def problems(read):
    """The problems in some text, as words."""
    return lambda text, **defaults: [str(problem) for problem in read(text, **defaults).counts]
