"""Compile every kernel, with the argument types of a search, on a machine with no GPU.

`python -m tests.search.cuda.compile_kernels DIRECTORY 75 90` writes DIRECTORY/KERNEL.sm_75.ptx and
so on. It runs in its own process, since it mocks the GPU.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
from numba_cuda_mlir import cuda, types
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

from reprocess.core.header import Header
from reprocess.formats.memory import InMemoryObservation
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dedisperse.cuda import levels, memory, triggers
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.settings import SearchSettings


def record_signatures():
    """{kernel: argument types}, from a search in which no kernel is launched."""
    signatures = {}

    def record_launch(self, kernel, blocks, *arguments):
        values = [self.arrays[each] if isinstance(each, str) else each for each in arguments]
        signature = tuple(map(typeof, values))
        assert signatures.setdefault(kernel, signature) == signature, f"{kernel} compiles twice"

    header = Header(1500.0 - np.arange(8), 1.0, 1e-3, 20_000, 8)
    pyramid = Pyramid(InMemoryObservation(header, np.ones((20_000, 8), np.uint8)))
    gpu = mock.Mock(device_array=np.zeros)
    gpu.current_context().get_memory_info().free = 1e10
    with (
        mock.patch.object(levels.BatchSearch, "_launch", record_launch),
        mock.patch.object(
            memory.StreamContext, "upload", lambda self, name, array: np.array(array)
        ),
        mock.patch.object(memory.StreamContext, "download", lambda self, array: array),
        mock.patch.multiple(memory, cuda=gpu, BATCH_BYTES=1),
        mock.patch.object(triggers, "cuda", gpu),
    ):
        triggers.find_triggers(pyramid, build_dm_plan(header, SearchSettings()), SearchSettings())
    return signatures


def main(output_directory, architectures):
    for kernel, signature in record_signatures().items():
        for architecture in architectures:
            capability = divmod(int(architecture), 10)
            # Device functions are compiled for the current GPU.
            context = mock.Mock(**{"device.compute_capability": capability})
            with mock.patch(
                "numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context", return_value=context
            ):
                ptx, _ = cuda.compile_ptx(kernel.py_func, types.void(*signature), cc=capability)
            (output_directory / f"{kernel.__name__}.sm_{architecture}.ptx").write_text(ptx)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
