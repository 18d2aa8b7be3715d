import warnings

import pytest

from gemmpick.dataset import load


@pytest.fixture
def remarks():
    return []


@pytest.fixture
def read(tmp_path, remarks):
    """Load files with these contents, and put the warnings in `remarks`."""

    def read(*contents):
        paths = [tmp_path / f"timings{number}.txt" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            dataset = load(paths)
        remarks.extend(str(warning.message) for warning in caught)
        return dataset

    return read
