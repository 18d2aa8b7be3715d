"""torch's own call, which goes to cuBLAS."""

from gemmpick.kernels.family import Family
from gemmpick.problem import VENDOR

FAMILY = Family(VENDOR.family, (VENDOR,), plan=None)
