"""Keeps every test away from the selectors that the user has installed."""

import os
from tempfile import TemporaryDirectory

# The selector finds the folder as it is imported, which is before any fixture runs.
_DATA_HOME = TemporaryDirectory()
os.environ["XDG_DATA_HOME"] = _DATA_HOME.name
