"""Asking the driver's management library about the cards. This does not start CUDA."""

from ctypes import CDLL, byref, c_int, c_void_p, create_string_buffer

LIBRARY = "libnvidia-ml.so.1"


def list_cards() -> list[tuple[str, str, int, int]]:
    """Each card's name, UUID, compute capability and SM count (0 if unknown), in bus order."""
    try:
        nvml = CDLL(LIBRARY)
    except OSError:
        return []
    if nvml.nvmlInit_v2() != 0:
        return []
    found = []
    try:
        count = c_int()
        nvml.nvmlDeviceGetCount_v2(byref(count))
        for index in range(count.value):
            device, major, minor, cores = c_void_p(), c_int(), c_int(), c_int()
            name, uuid = create_string_buffer(96), create_string_buffer(96)
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(device)) != 0:
                continue
            nvml.nvmlDeviceGetName(device, name, len(name))
            nvml.nvmlDeviceGetUUID(device, uuid, len(uuid))
            nvml.nvmlDeviceGetCudaComputeCapability(device, byref(major), byref(minor))
            if hasattr(nvml, "nvmlDeviceGetNumGpuCores"):  # old drivers lack it
                nvml.nvmlDeviceGetNumGpuCores(device, byref(cores))
            capability = 10 * major.value + minor.value
            sms = cores.value // (64 if capability <= 80 else 128)
            found.append((name.value.decode(), uuid.value.decode(), capability, sms))
    finally:
        nvml.nvmlShutdown()
    return found
