"""A selector as the text of one source file with no dependencies."""

from gemmpick.core.gpu import Gpu
from gemmpick.selector.export import c, keyed, python
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.tables import Tables

__all__ = ["c_header", "python_module"]


def c_header(file: Tables | SelectorFile, gpu: Gpu) -> str:
    tables = file if isinstance(file, Tables) else Tables(file)
    return (keyed.c_header if tables.file.keys else c.c_header)(tables, gpu)


def python_module(file: Tables | SelectorFile, gpu: Gpu) -> str:
    tables = file if isinstance(file, Tables) else Tables(file)
    return (keyed.python_module if tables.file.keys else python.python_module)(tables, gpu)
