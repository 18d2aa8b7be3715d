"""A driver with no card, under which Triton compiles for an H100 and each launch is only noted."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from gemmpick.selector.cards import H100


class StandInDriver:
    def __init__(self):
        self.launches = []  # the metadata of each
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": H100.shared_bytes},
            load_binary=lambda *_: (1, 1, 32, 0, 1024),
            unload_module=lambda module: None,
        )

    def activate(self):
        from gemmpick.autotuning import store

        torch.cuda.current_device, store.describe = lambda: 0, lambda device: H100
        triton.runtime.driver.set_active(self)
        return self

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda *_: self.launches.append(metadata)

    def get_benchmarker(self):
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self):
        return None

    def clear_cache(self, cache):
        pass

    def get_device_interface(self):
        return SimpleNamespace(synchronize=lambda: None, Event=lambda **_: _Event(self.launches))


class _Event:
    """A launch takes a millisecond, and less with more warps."""

    def __init__(self, launches):
        self._launches = launches

    def record(self):
        self._position = len(self._launches)

    def elapsed_time(self, end):
        return sum(1 + 1 / x.num_warps for x in self._launches[self._position : end._position])
