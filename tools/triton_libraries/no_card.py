"""Letting the libraries believe in an H100, so that their kernels compile with no GPU."""

from contextlib import nullcontext
from types import SimpleNamespace

from gemmpick.selector.cards import H100
from tests.autotuning.stand_in_driver import StandInDriver
from tools.triton_libraries import inputs


class _AnyDevice(nullcontext):
    def __init__(self, device: object = None) -> None:
        super().__init__()


def pretend() -> None:
    """Tensors stay on the CPU, and nothing is launched."""
    import torch._dynamo  # its import would believe in the card too

    limits = {"max_shared_mem": H100.shared_bytes, "multiprocessor_count": H100.sms}
    driver = StandInDriver().activate()
    driver.utils.get_device_properties = lambda device: limits
    driver.get_active_torch_device = lambda: torch.device("cpu")
    card = SimpleNamespace(
        name=H100.name,
        major=9,
        minor=0,
        multi_processor_count=H100.sms,
        shared_memory_per_block=49152,
        shared_memory_per_block_optin=H100.shared_bytes,
        total_memory=80 << 30,
        L2_cache_size=H100.l2_bytes,
    )
    torch.cuda.get_device_properties = lambda device=None: card
    torch.cuda.get_device_name = lambda device=None: card.name
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
    torch.cuda.is_current_stream_capturing = lambda: False
    vars(torch.cuda)["device"] = _AnyDevice
    torch.Tensor.is_cuda = property(lambda tensor: True)
    inputs.device = "cpu"
