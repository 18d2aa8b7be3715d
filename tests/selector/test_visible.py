import subprocess
import sys

import pytest

from gemmpick.selector import nvml, visible

H100, L4 = "NVIDIA H100 80GB HBM3", "NVIDIA L4"

FAKE_NVML = r"""
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, void **card) { *card = card; return i ? 0 : 4; }
int nvmlDeviceGetName(void *card, char *to, unsigned n) { strncpy(to, "NVIDIA H9", n); return 0; }
int nvmlDeviceGetUUID(void *card, char *to, unsigned n) { strncpy(to, "GPU-99", n); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *card, int *a, int *b) { *a = 9; *b = 0; return 0; }
int nvmlDeviceGetNumGpuCores(void *card, unsigned *cores) { *cores = 10240; return 0; }
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lay out the driver's files for cards in bus order."""
    monkeypatch.setattr(visible, "DRIVER_FOLDER", str(tmp_path / "gpus"))
    monkeypatch.setattr(visible, "DEVICE_FOLDER", str(tmp_path))
    monkeypatch.setattr(nvml, "LIBRARY", str(tmp_path / "nvml.so"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def install(*models):
        (tmp_path / "nvidiactl").touch()
        for minor, model in enumerate(models):
            (tmp_path / f"nvidia{minor}").touch()
            (bus := tmp_path / "gpus" / f"0000:0{minor}:00.0").mkdir(parents=True)
            (bus / "information").write_text(
                f"Model: \t\t {model}\nGPU UUID: \t GPU-{minor}abc\nDevice Minor: \t {minor}\n"
            )

    return install


def test_no_driver(machine):
    assert visible.first_visible() is None


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, H100),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, L4),
        ({"CUDA_VISIBLE_DEVICES": "1,0"}, L4),
        ({"CUDA_VISIBLE_DEVICES": "GPU-0a"}, L4),
        ({"CUDA_VISIBLE_DEVICES": "MIG-7"}, H100),
        ({"CUDA_VISIBLE_DEVICES": ""}, None),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, None),
    ],
)
def test_cudas_environment_is_honoured(machine, monkeypatch, environment, expected):
    machine(L4, H100)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    seen = visible.first_visible()
    assert (seen and seen.name) == expected


def test_a_card_that_the_container_was_not_given(machine, tmp_path):
    machine(H100, L4)
    (tmp_path / "nvidia0").unlink()
    assert visible.first_visible().name == L4


def test_an_unknown_card_without_nvml_keeps_its_name(machine):
    machine("NVIDIA H9")
    assert visible.first_visible() == ("NVIDIA H9", "GPU-0abc", 0, 0)


@pytest.mark.parametrize("models", [(), ("Unknown",)])
def test_nvml_answers_where_the_drivers_files_do_not(machine, compiled, models):
    machine(*models)
    compiled(FAKE_NVML, "gcc", "-shared", "-fPIC", "-w").rename(nvml.LIBRARY)
    assert visible.first_visible() == ("NVIDIA H9", "GPU-99", 90, 80)


@pytest.mark.gpu
def test_the_real_card_is_found_without_starting_cuda():
    script = """
import ctypes
from gemmpick.selector import nvml, pick, visible
pick(16, 4096, 4096)
seen, listed = visible.first_visible(), nvml.list_cards()
not_initialised = 3
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == not_initialised
import torch
card = torch.cuda.get_device_properties(0)
assert seen.name == card.name, seen
facts = card.name, 10 * card.major + card.minor, card.multi_processor_count
assert facts in [(name, *rest) for name, _, *rest in listed], listed
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
