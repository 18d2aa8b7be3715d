"""Users' files -> problems. Each format has one reader module; `reading` joins them."""

from gemmpick.workloads.reading import read_workload
from gemmpick.workloads.workload import Workload

__all__ = ["Workload", "read_workload"]
