"""A selector as the text of one source file with no dependencies."""

from gemmpick.selector.export.c import c_header
from gemmpick.selector.export.python import python_module

__all__ = ["c_header", "python_module"]
