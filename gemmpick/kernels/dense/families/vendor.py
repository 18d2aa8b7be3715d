"""torch's own call, which goes to cuBLAS."""

from gemmpick.core.instance import VENDOR
from gemmpick.kernels.dense.family import Family

FAMILY = Family(VENDOR.family, (VENDOR,), plan=None)
