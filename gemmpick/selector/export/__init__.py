"""A selector as the text of one source file with no dependencies.

An export has a front end for dense GEMM or for keys, which turns the caller's arguments into a kind
and a list of given numbers. The rest follows `gemmpick.selector.ranker`, whatever the operation.
"""

from gemmpick.selector.export.c import c_header
from gemmpick.selector.export.python import python_module

__all__ = ["c_header", "python_module"]
