"""The untimed families, offered to the tests that every family must pass."""

from unittest import mock

import gemmpick
from gemmpick.kernels.dense import families


def _without_least_sizes(instance):
    """They only save a sweep's time. The new name keeps the runtime from looking them up again."""
    bounds = instance.legality.bounds
    bounds = tuple((x, 1 if x in ("m", "batch") else least, most) for x, least, most in bounds)
    legality = instance.legality._replace(bounds=bounds)
    return instance._replace(name=f"{instance.name}_at_any_size", legality=legality)


def candidates(a, b):
    every = (*families.space(), *map(_without_least_sizes, families.untimed()))
    with mock.patch.object(families, "space", return_value=every):
        return gemmpick.candidates(a, b)
