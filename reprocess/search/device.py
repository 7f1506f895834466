"""Selection of the processor that runs the first pass."""

import ctypes
import importlib
import logging
import os
from functools import cache

from reprocess.errors import ReprocessError

# Turing. The kernels would run on 7.0, but cuDNN, which TensorFlow needs, dropped it in 9.11.
MIN_COMPUTE_CAPABILITY = (7, 5)
INSTALL_COMMAND = "pip install -e '.[gpu]'"

log = logging.getLogger(__name__)


@cache  # so that the choice is logged once
def choose_device(name: str) -> str:
    """Resolve `auto`, `cpu` or `gpu` to the device that this process will use."""
    if name == "cpu":
        return "cpu"
    if _is_simulated():  # too slow for `auto`
        return "gpu" if name == "gpu" else "cpu"
    try:
        gpus = find_gpus()
    except ReprocessError as error:
        if name == "gpu":
            raise ReprocessError(f"--device gpu: {error}") from None
        log.info("Using no GPU: %s", error)
        return "cpu"
    log.info("Using the GPU: %s", ", ".join(gpus.values()))
    return "gpu"


def list_gpus(device: str) -> list[str]:
    """The GPUs to use for `--device`, as CUDA_VISIBLE_DEVICES names them; none for the CPU."""
    if choose_device(device) == "cpu":
        return []
    return ["0"] if _is_simulated() else list(find_gpus())


def run_self_test() -> None:
    """Raise ReprocessError unless the GPU and the CPU agree on a simulated burst."""
    from reprocess.search.dedisperse.cuda.self_test import run_self_test

    run_self_test()


def find_gpus() -> dict[str, str]:
    """The model name of each usable GPU, by its name in CUDA_VISIBLE_DEVICES.

    Raises ReprocessError with the cause if there is none. It creates no CUDA context, and checks
    for the driver before any slow import, since most machines have none.
    """
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise ReprocessError("no NVIDIA driver: libcuda.so.1 cannot be loaded") from None
    try:
        cuda = importlib.import_module("numba_cuda_mlir.cuda")
    except ImportError as error:
        raise ReprocessError(
            f"numba-cuda-mlir cannot be imported ({error}): {INSTALL_COMMAND}"
        ) from None

    if not cuda.is_available():
        if reason := cuda.cuda_error():
            raise ReprocessError(f"the NVIDIA driver offers no GPU: {' '.join(reason.split())}")
        raise ReprocessError(f"CUDA's compiler, libnvvm, is not installed: {INSTALL_COMMAND}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    usable = {
        visible.split(",")[index].strip() if visible else str(index): gpu.name
        for index, gpu in enumerate(cuda.gpus)
        if tuple(gpu.compute_capability) >= MIN_COMPUTE_CAPABILITY
    }
    if not usable:
        minimum = "{}.{}".format(*MIN_COMPUTE_CAPABILITY)
        raise ReprocessError(f"{cuda.gpus[0].name} has a compute capability below {minimum}")
    return usable


def _is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
