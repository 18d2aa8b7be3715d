"""Prints the key of each kernel's source, hashed from the first to the last or the other way."""

import json
import sys
from importlib import import_module
from pkgutil import walk_packages

import triton

from gemmpick import kernels
from gemmpick.kernels.backends.binary import source_key

if __name__ == "__main__":
    found = walk_packages(kernels.__path__, "gemmpick.kernels.")
    functions = [
        (f"{module.name}.{name}", value)
        for module in found
        for name, value in vars(import_module(module.name)).items()
        if isinstance(value, triton.JITFunction)
    ]
    print(json.dumps({name: source_key(each) for name, each in functions[:: int(sys.argv[1])]}))
