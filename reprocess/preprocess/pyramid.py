"""Total intensity at every time resolution, in chunks that are computed on first access."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from reprocess.core.jit import hot_loop
from reprocess.formats.observation import Observation
from reprocess.formats.reading.recording import READ_BYTES, floor_power_of_two
from reprocess.preprocess.unpack import Unpacker
from reprocess.preprocess.unpack_kernels import MISSING, PackedBlock, halve_row, unpack_block

CACHE_BYTES = 4e6  # for each level
KEPT_BYTES = 55e6  # for the one level that is kept whole
PACKED_BYTES = 120e6  # of the samples as recorded: all of a 1-bit survey beam
MAX_DIRECT_SAMPLES = 512  # for longer cut-outs, unpacking whole chunks is as fast
DIRECT_LEVELS = 7  # the sample count of every chunk can be halved this many times


class ChunkCache[Chunk: (np.ndarray, PackedBlock)]:
    """An LRU cache for each level, so that fine chunks do not evict coarse ones."""

    def __init__(self, budget_bytes: float, min_count: int = 4) -> None:
        """Four chunks hold the longest sweep of a level, however many channels there are."""
        self._budget_bytes, self._min_count, self._largest_bytes = budget_bytes, min_count, 1
        self._levels: dict[int, OrderedDict[int, Chunk]] = defaultdict(OrderedDict)

    @property
    def capacity(self) -> int:
        return max(self._min_count, int(self._budget_bytes // self._largest_bytes))

    def get(self, level: int, index: int, compute: Callable[[int, int], Chunk]) -> Chunk:
        chunks = self._levels[level]
        if index not in chunks:
            chunks[index] = compute(level, index)
            self._largest_bytes = max(self._largest_bytes, chunks[index].nbytes)
            while len(chunks) > self.capacity:
                chunks.popitem(last=False)
        chunks.move_to_end(index)
        return chunks[index]


class Pyramid:
    """Level k has samples of `tsamp_s * 2**k`: uint16, highest channel first, MISSING in gaps."""

    def __init__(
        self, observation: Observation, zap_mhz: tuple[tuple[float, float], ...] = ()
    ) -> None:
        self.header = observation.header
        self.unpacker = Unpacker(observation, zap_mhz)
        self.freqs_mhz = self.header.freqs_mhz[self.unpacker.order]
        # Long against the dispersion sweep, and short enough to stay in the CPU cache.
        self.chunk_samples = 4096 if self.header.nchan <= 512 else 2048
        chunk_bytes = 2 * self.header.nchan * self.chunk_samples
        self._chunks = ChunkCache[np.ndarray](CACHE_BYTES)
        self._packed = ChunkCache[PackedBlock](PACKED_BYTES, min_count=1)
        stored_samples = floor_power_of_two(READ_BYTES // self.header.sample_bytes)
        self._read_samples = max(stored_samples, self.chunk_samples)
        # Coarse chunks are slow to recompute, so `walk` keeps the finest level that fits whole.
        max_chunks = max(int(KEPT_BYTES // chunk_bytes), 1)
        self._kept_level = ((self.count_chunks(0) - 1) // max_chunks).bit_length()
        self._kept = self._allocate_chunks(0)

    def get_tsamp_s(self, level: int) -> float:
        return self.header.tsamp_s * 2**level

    def time_to_sample(self, level: int, time_s: float) -> float:
        """The fractional sample of `level` that is centred on `time_s`."""
        return time_s / self.get_tsamp_s(level) - 0.5

    def sample_to_time(self, level: int, sample: float) -> float:
        return (sample + 0.5) * self.get_tsamp_s(level)

    def count_samples(self, level: int) -> int:
        return self.header.n_samples >> level

    def count_chunks(self, level: int) -> int:
        return -(-self.header.n_samples // (self.chunk_samples << level))

    def find_chunks(self, level: int, start: int, stop: int) -> range:
        """The chunks that hold any of the samples `start` to `stop`."""
        last = min(self.count_chunks(level), -(-stop // self.chunk_samples))
        return range(max(0, start // self.chunk_samples), last)

    def get_chunk(self, level: int, index: int) -> np.ndarray:
        if level == self._kept_level and index < len(self._kept):
            return self._kept[index]
        return self._chunks.get(level, index, self._compute_chunk)

    def gather_samples(self, level: int, starts: np.ndarray, n: int) -> np.ndarray:
        """`n` samples from each channel's own start.

        A dispersion track needs few samples from each of many chunks. At the fine levels, whose
        chunks are seldom requested twice, only those samples are unpacked.
        """
        first, last = int(starts.min()), int(starts.max()) + n
        power = np.full((len(starts), n), MISSING, np.uint16)
        fits_cache = 2 * ((last - first) << level) <= self._packed.capacity * self._read_samples
        if level < min(self._kept_level, DIRECT_LEVELS) and n <= MAX_DIRECT_SAMPLES and fits_cache:
            self._unpack_samples(level, starts, power)
        else:
            for index in self.find_chunks(level, first, last):
                _copy_samples(
                    self.get_chunk(level, index), starts - index * self.chunk_samples, power
                )
        return power

    def iterate_chunks(self, n_levels: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """Every (level, index, chunk) once, in one read. The next step overwrites the chunk."""
        chunks = self._allocate_chunks(n_levels)
        kept = self._allocate_chunks(self.count_chunks(self._kept_level))
        for first in range(self.count_chunks(0)):
            self._read_chunk(0, first, chunks[0])
            for level, chunk in enumerate(chunks):
                index = first >> level
                if level == self._kept_level:
                    kept[index] = chunk
                    self._kept = kept[: index + 1]
                # Before the yield, while the chunk is in the CPU cache.
                is_complete = level + 1 < n_levels and self._downsample(
                    chunk, level, index, chunks[level + 1]
                )
                yield level, index, chunk
                if not is_complete:
                    break

    def _compute_chunk(self, level: int, index: int) -> np.ndarray:
        (chunk,) = self._allocate_chunks(1)
        if level <= min(self._kept_level, DIRECT_LEVELS):
            self._read_chunk(level, index, chunk)
        else:
            for half in range(2 * index, min(2 * index + 2, self.count_chunks(level - 1))):
                self._downsample(self.get_chunk(level - 1, half), level - 1, half, chunk)
        return chunk

    def _read_chunk(self, level: int, index: int, chunk: np.ndarray) -> None:
        start = index * self.chunk_samples
        self._unpack_samples(level, np.full(len(chunk), start), chunk)
        chunk[:, self.count_samples(level) - start :] = MISSING

    def _unpack_samples(self, level: int, starts: np.ndarray, power: np.ndarray) -> None:
        first, last = int(starts.min()) << level, (int(starts.max()) + power.shape[1]) << level
        for index in self.find_chunks(0, first, last):
            skipped = index * self.chunk_samples
            read_index, start = divmod(skipped, self._read_samples)
            block = self._packed.get(0, read_index, self._read_block)
            block = block.get_slice(start, start + self.chunk_samples)
            unpack_block(block, self.unpacker.fields, level, starts - (skipped >> level), power)

    def _read_block(self, _: int, index: int) -> PackedBlock:
        start, n = index * self._read_samples, self._read_samples
        count = min(n, self.header.n_samples - start)
        return self.unpacker.read_block(start, count, self.chunk_samples)

    def _allocate_chunks(self, count: int) -> np.ndarray:
        return np.empty((count, self.header.nchan, self.chunk_samples), np.uint16)

    def _downsample(self, chunk: np.ndarray, level: int, index: int, coarser: np.ndarray) -> bool:
        """Fill this chunk's half of `coarser`, and return whether `coarser` is complete."""
        half, is_last = self.chunk_samples // 2, index == self.count_chunks(level) - 1
        _halve_channels(chunk.view(np.uint32), coarser, index % 2 * half)
        if is_last and index % 2 == 0:
            coarser[:, half:] = MISSING
        return is_last or index % 2 == 1


@hot_loop()
def _halve_channels(pairs: np.ndarray, chunk: np.ndarray, start: int) -> None:
    for channel in range(len(pairs)):
        halve_row(pairs[channel], chunk[channel, start:])


@hot_loop()
def _copy_samples(chunk: np.ndarray, starts: np.ndarray, power: np.ndarray) -> None:
    for channel, start in enumerate(starts):
        first, last = max(0, -start), min(power.shape[1], chunk.shape[1] - start)
        if first < last:
            source, target = chunk[channel, start + first :], power[channel, first:last]
            for t in range(len(target)):
                target[t] = source[t]
