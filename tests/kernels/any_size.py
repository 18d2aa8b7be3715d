"""The families for large batches or many rows, offered to tests on small matrices too."""

from unittest import mock

import gemmpick
from gemmpick.kernels.dense.space import SPACE

_WITH_LEAST_SIZES = "multi_entry", "simt", "warp_specialised"


def _at_any_size(instance):
    """The bounds only save a sweep's time. The new name keeps the runtime from looking them up."""
    if instance.family not in _WITH_LEAST_SIZES:
        return instance
    bounds = instance.legality.bounds
    bounds = tuple((x, 1 if x in ("m", "batch") else least, most) for x, least, most in bounds)
    legality = instance.legality._replace(bounds=bounds)
    return instance._replace(name=f"{instance.name}_at_any_size", legality=legality)


def candidates(a, b):
    every = tuple(map(_at_any_size, SPACE.instances()))
    with (
        mock.patch.object(SPACE, "instances", return_value=every),
    ):
        return gemmpick.candidates(a, b)
