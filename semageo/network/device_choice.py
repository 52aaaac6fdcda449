"""Choosing a device, without importing torch on a machine that has no GPU."""

import ctypes
import functools
import os
import warnings

from semageo.errors import SemageoError, SemageoWarning

CUDA_DRIVER_LIBRARY = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL(CUDA_DRIVER_LIBRARY)
    except OSError:
        return False
    return True


def count_cuda_devices() -> int:
    """Return the number of visible GPUs, as NVIDIA's driver reports it."""
    if not _has_cuda_driver():
        return 0
    driver, count = ctypes.CDLL(CUDA_DRIVER_LIBRARY), ctypes.c_int(0)
    has_failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if has_failed else count.value


@functools.cache
def _find_cuda_error(device: str) -> str | None:
    """Run a convolution on `device` and return why it fails. torch lists GPUs that it has no kernels for."""
    import torch

    try:
        tensor = torch.ones(1, 1, 3, 3, device=device)
        torch.conv2d(tensor, tensor).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def resolve_device(device: str) -> str:
    """Resolve `auto` to `cuda` or `cpu`. An unusable GPU is a warning for `auto`, and otherwise an error."""
    # Checking for NVIDIA's driver first spares a machine without one the import of torch.
    if device in ("cpu", "mps") or not _has_cuda_driver():
        return "cpu" if device == "auto" else device
    import torch

    if not torch.cuda.is_available():
        return "cpu" if device == "auto" else device
    cuda_device = "cuda" if device == "auto" else device
    if not (cause := _find_cuda_error(cuda_device)):
        return cuda_device
    problem, remedy = (
        f"torch {torch.__version__} cannot run on {cuda_device} ({cause})",
        "a torch build that supports it",
    )
    if device != "auto":
        raise SemageoError(f"{problem}; pass --device cpu, or install {remedy}")
    warnings.warn(f"{problem}, so the CPU is used; for the GPU, install {remedy}", SemageoWarning, stacklevel=2)
    return "cpu"
