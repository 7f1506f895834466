"""The GPU arrays of a search, sized to the free memory."""

import math
from typing import Any

import numpy as np

from reprocess.errors import ReprocessError
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.rfi.normalization import get_block_samples, get_quarter_edges
from reprocess.search.dedisperse.cpu import count_tail_samples
from reprocess.search.dedisperse.cuda.boxcar import PEAK_COLUMNS
from reprocess.search.dedisperse.cuda.jit import SIMULATED, DeviceArray, cuda
from reprocess.search.dedisperse.cuda.tree import N_BANDS, Schedule
from reprocess.search.dm_plan import DmPlan

MAX_CONTEXTS = 1 if SIMULATED else 4  # concurrent searches; the simulator is not thread-safe
MEMORY_FRACTION = 1 / 8  # of the free memory, per context; the rest is for others and TensorFlow
# Enough work to hide the launches, and few enough bytes that a file has batches to overlap.
BATCH_PIXELS, BATCH_BYTES = 1 << 27, 1 << 26
INITIAL_PEAKS = 1 << 18  # capacity per batch; it grows on overflow

Shapes = dict[str, tuple[tuple[int, ...], type]]


class SearchLayout:
    """The sizes of one search's arrays, for any number of chunks in a batch."""

    def __init__(self, pyramid: Pyramid, plan: DmPlan, rows: np.ndarray) -> None:
        self.pyramid, self.rows, self.n = pyramid, rows, pyramid.chunk_samples
        self.n_words = int(pyramid.unpacker.fields.word.max()) + 1  # those with total intensity
        self.schedule = Schedule(rows, self.n)
        self.n_rows = np.searchsorted(rows["trial"], [level.n_trials for level in plan.levels])
        self.tails = [count_tail_samples(rows[:n_rows]) for n_rows in self.n_rows]
        self.stages = [self.schedule.list_stages(n_rows) for n_rows in self.n_rows]

    def get_shapes(self, batch: int, n_peaks: int) -> Shapes:
        nchan, n, tail = self.pyramid.header.nchan, self.n, max(self.tails)
        windows = batch + math.ceil(tail / n)  # tracks outlast the file's last chunk
        blocks = n // get_block_samples(len(self.tails) - 1)
        shapes: Shapes = {
            "columns": ((self.n_words, batch * n), np.uint32),
            "moments": ((batch, 3, blocks, nchan), np.float64),
            "table": ((batch, 3, blocks, nchan), np.float32),
            "weight_sums": ((batch, blocks, 4, 2), np.float64),
            "quarters": ((batch, 4, n), np.int16),
            "common_mode": ((batch, n), np.int16),
            "keep": ((batch, n), np.int8),
            "kept_fractions": ((batch, blocks), np.float64),
            "variances": ((windows, 4), np.float64),
            "band_sigmas": ((windows, N_BANDS), np.float64),
            "tile": ((nchan, tail + windows * n), np.int8),
            "work": ((windows * self.schedule.window_size,), np.int16),
            "peaks": ((n_peaks, PEAK_COLUMNS), np.float64),
        }
        for level, length in enumerate(self.tails):
            chunks = min(batch, _next_power_of_two(self.pyramid.count_chunks(level)))
            shapes[f"power {level}"] = (chunks, nchan, n), np.uint16
            shapes[f"tail {level}"] = (nchan, length), np.int8
            shapes[f"latest {level}"] = (4,), np.float64
        return shapes

    def count_bytes(self, batch: int, n_peaks: int) -> int:
        header, shapes = self.pyramid.header, self.get_shapes(batch, n_peaks).values()
        uploads = 2 * batch * self.n * (header.sample_bytes + header.nchan // 8 + 4)
        return uploads + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)

    def get_max_batch(self) -> int:
        """Chunks per batch for a long file; even, so that two fill a batch of the next level."""
        header = self.pyramid.header
        max_chunks = min(BATCH_PIXELS // header.nchan, BATCH_BYTES // header.sample_bytes) // self.n
        return max(2, _next_power_of_two(max_chunks + 1) // 2)

    def get_preferred_batch(self) -> int:
        """Chunks per batch for this file, if memory is not the limit."""
        return max(2, min(self.get_max_batch(), _next_power_of_two(self.pyramid.count_chunks(0))))

    def choose_batch(self, free_bytes: float, n_peaks: int) -> int:
        batch = self.get_preferred_batch()
        while batch > 2 and self.count_bytes(batch, n_peaks) > MEMORY_FRACTION * free_bytes:
            batch //= 2
        if (needed_bytes := self.count_bytes(batch, n_peaks)) > free_bytes:
            raise ReprocessError(
                f"the search needs {needed_bytes / 1e6:.0f} MB on the GPU, which has "
                f"{free_bytes / 1e6:.0f} MB free: free some, or use --device cpu"
            )
        return batch


def _next_power_of_two(count: int) -> int:
    """Rounded up, so that files of similar length can reuse the same arrays."""
    return 1 << (count - 1).bit_length()


class StreamContext:
    """Two streams and the memory of one search. Reused, since allocation stalls the GPU."""

    def __init__(self) -> None:
        self.compute_stream, self.copy_stream = cuda.stream(), cuda.stream()
        self.n_peaks = INITIAL_PEAKS
        self._batch = self._preferred_batch = 0
        self._arrays: dict[str, DeviceArray] = {}
        self._uploads: dict[Any, tuple[np.ndarray, DeviceArray]] = {}

    def get_workspace(self, layout: SearchLayout) -> tuple[int, dict[str, DeviceArray]]:
        """The chunks in a batch, and the arrays by name."""
        if not self._has_capacity(layout):
            free = cuda.current_context().get_memory_info().free
            free += sum(array.nbytes for array in self._arrays.values())
            self._arrays = {}
            self._preferred_batch = layout.get_preferred_batch()
            self._batch = layout.choose_batch(free, self.n_peaks)
            shapes = layout.get_shapes(self._batch, self.n_peaks)
            self._arrays = {name: cuda.device_array(*shape) for name, shape in shapes.items()}
        tile = self._arrays["tile"]
        operations = layout.schedule.build_operations(tile.shape[1])
        tables = {
            "flat_tile": tile.ravel(),
            "operations": self.upload("operations", operations),
            "edges": self.upload("edges", get_quarter_edges(tile.shape[0])),
        }
        return self._batch, self._arrays | tables

    def _has_capacity(self, layout: SearchLayout) -> bool:
        """Whether the arrays are large enough, as for a slice of the previous file."""
        is_longer = layout.get_preferred_batch() > self._preferred_batch
        if is_longer or layout.get_max_batch() < self._batch:
            return False
        for name, (shape, _) in layout.get_shapes(self._batch, self.n_peaks).items():
            array = self._arrays.get(name)
            if array is None or len(array) < shape[0] or tuple(array.shape)[1:] != shape[1:]:
                return False
        return True

    def upload(self, name: Any, array: np.ndarray) -> DeviceArray:
        """Start a copy through pinned memory. The previous upload of `name` must be unused."""
        host, device = self._uploads.get(name, (np.empty(0), None))
        if len(host) < len(array) or host.shape[1:] != array.shape[1:]:
            host = cuda.pinned_array(array.shape, array.dtype)
            device = cuda.device_array(array.shape, array.dtype)
            self._uploads[name] = host, device
        host, device = host[: len(array)], device[: len(array)]
        host[:] = array
        device.copy_to_device(host, stream=self.copy_stream)
        return device

    def download(self, array: DeviceArray) -> np.ndarray:
        """Copy `array` to the host, after the kernels launched so far."""
        host = array.copy_to_host(stream=self.compute_stream)
        self.compute_stream.synchronize()
        return host
