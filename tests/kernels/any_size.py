"""The families for large batches or many rows, offered to tests on small matrices too."""

from unittest import mock

import gemmpick
from gemmpick.kernels.dense.space import SPACE
from gemmpick.runtime import recording

_WITH_LEAST_SIZES = "multi_entry", "simt", "warp_specialised"
# These stand for cuBLASLt's thousands, of which a library may lack some. fp8 has its own tests.
_OF_THE_LIBRARY = {
    f"cublaslt_{name}{split}"
    for name in ("64x64x64_c1x1_o3", "32x64x64_c1x2_o1", "64x32x64_c1x2_o0", "8x64x64_c1x1_o3")
    for split in ("", "_k32_f1")
}


def _at_any_size(instance):
    """The bounds only save a sweep's time. The new name keeps the runtime from looking them up."""
    if instance.family not in _WITH_LEAST_SIZES:
        return instance
    bounds = instance.legality.bounds
    bounds = tuple((x, 1 if x in ("m", "batch") else least, most) for x, least, most in bounds)
    legality = instance.legality._replace(bounds=bounds)
    return instance._replace(name=f"{instance.name}_at_any_size", legality=legality)


def candidates(a, b):
    kept = (x for x in SPACE.instances() if x.name in _OF_THE_LIBRARY or not SPACE.is_sampled(x))
    with (
        mock.patch.object(SPACE, "instances", return_value=tuple(map(_at_any_size, kept))),
        # The filter knows instances by their place, so the two lists cannot share its cache.
        mock.patch.object(recording, "_dense_filter", recording._dense_filter.__wrapped__),
    ):
        return gemmpick.candidates(a, b)
