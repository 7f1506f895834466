"""The decorators that compile CUDA kernels, and the block reduction that they share.

Every kernel runs in blocks of THREADS threads, and adjacent threads process adjacent samples.
All threads of a block reach every barrier: a branch around one depends only on shared values.
"""

import functools
import importlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from reprocess.core.jit import SourceHashLocator, nearest, product

DeviceArray = Any  # an array in GPU memory, or the simulator's wrapper

# numba-cuda-mlir has no simulator, so tests without a GPU execute the same source in Numba's.
SIMULATED = bool(numba.config.ENABLE_CUDASIM)  # type: ignore[attr-defined]
THREADS = 4 if SIMULATED else 128  # a power of two; the simulator starts a Python thread for each
cuda: Any = importlib.import_module("numba.cuda" if SIMULATED else "numba_cuda_mlir.cuda")


def _translate(function: Any) -> Callable:
    """A copy of `function` for numba-cuda-mlir, in which `@inlined` callees are device functions.

    The copy has no annotations, which that compiler would enforce as argument types.
    """
    names = function.__code__.co_names
    if "len" in names:  # version 0.7 compiles it to the size of a multidimensional array
        raise TypeError(f"{function.__name__} is compiled for CUDA: use .shape[0], not len()")
    namespace = {
        name: to_device_function(value) if name in names and is_jitted(value) else value
        for name, value in function.__globals__.items()
    }
    return FunctionType(function.__code__, namespace)


def kernel(function: Callable) -> Any:
    if SIMULATED:
        return cuda.jit(function)
    # Without link-time optimization, the PTX that the tests inspect is the PTX that runs.
    return cuda.jit(_translate(function), cache=True, lto=False, launch_bounds=THREADS)


def device(function: Callable) -> Callable:
    if SIMULATED:
        return cuda.jit(function, device=True)
    return cuda.jit(_translate(function), device=True, inline="always")


@functools.cache
def to_device_function(function: Any) -> Callable:
    """Convert an `@inlined` function. The simulator needs this only for array arguments."""
    return device(function.py_func)


def reinterpret_as_float(bits: np.uint32) -> np.float32:
    return np.uint32(bits).view(np.float32)


if not SIMULATED:
    from numba_cuda_mlir import extending
    from numba_cuda_mlir.numba_cuda.core import caching, config

    caching.CacheImpl._locator_classes.insert(0, SourceHashLocator)
    # Coarse levels launch few blocks by design.
    config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # type: ignore[attr-defined]
    libdevice = cuda.libdevice
    overload = functools.partial(extending.overload, typing_registry=extending.typing_registry)

    @overload(product, strict=False)
    def _overload_product(a: Any, b: Any) -> Callable:
        multiply = libdevice.fmul_rn if a.bitwidth == b.bitwidth == 32 else libdevice.dmul_rn
        return lambda a, b: multiply(a, b)

    @overload(nearest, strict=False)
    def _overload_nearest(value: Any) -> Callable:
        rint = libdevice.rintf if value.bitwidth == 32 else libdevice.rint
        return lambda value: rint(value)

    @overload(reinterpret_as_float, strict=False)
    def _overload_reinterpret_as_float(bits: Any) -> Callable:
        return lambda bits: libdevice.int_as_float(np.int32(bits))


@device
def sum_over_block(
    scratch: DeviceArray, a: float, b: float, c: float
) -> tuple[float, float, float]:
    """Three sums over the block's threads, through `scratch`, a shared (3, THREADS) float64 array.

    Only for terms whose sum is exact in any order, such as integers.
    """
    thread = cuda.threadIdx.x
    scratch[0, thread], scratch[1, thread], scratch[2, thread] = a, b, c
    cuda.syncthreads()
    half = THREADS // 2
    while half:
        if thread < half:
            for k in range(3):
                scratch[k, thread] += scratch[k, thread + half]
        cuda.syncthreads()
        half //= 2
    sums = scratch[0, 0], scratch[1, 0], scratch[2, 0]
    cuda.syncthreads()  # no thread overwrites `scratch` before all have read it
    return sums
