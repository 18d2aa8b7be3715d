"""Picking a GEMM kernel for a shape. Needs the standard library, and NumPy for a model."""

import os

from gemmpick.selector.file import read as _read
from gemmpick.selector.installed import INSTALLED as _INSTALLED
from gemmpick.selector.picking import Selector

__all__ = ["Selector", "load", "pick", "predict", "rank"]

# Bound methods, because a wrapper that passed the keywords on would double the time of a pick.
pick = _INSTALLED.pick
predict = _INSTALLED.predict
rank = _INSTALLED.rank


def load(path: str | os.PathLike[str]) -> Selector:
    """The selector in a file that `gemmpick train` wrote."""
    return Selector(_read(path))
