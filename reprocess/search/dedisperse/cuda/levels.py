"""The kernels in order, for one batch of chunks. Nothing here waits for the GPU."""

import math
from typing import Any

from reprocess.preprocess.rfi.normalization import choose_quantization, get_block_samples
from reprocess.search.dedisperse.cpu import LEAD
from reprocess.search.dedisperse.cuda import normalization, tree, unpack, zero_dm
from reprocess.search.dedisperse.cuda.jit import THREADS, DeviceArray
from reprocess.search.dedisperse.cuda.memory import SearchLayout


class BatchSearch:
    """Each level collects a batch of chunks from the finer level, and is searched when full."""

    def __init__(self, layout: SearchLayout, batch: int, arrays: dict, stream: Any) -> None:
        self.layout, self.batch, self.arrays = layout, batch, arrays
        self.pyramid, self.n, self.stream = self.layout.pyramid, self.layout.n, stream
        self.nchan = self.pyramid.header.nchan

    def search_batch(self, first: int, words: DeviceArray, *scales: DeviceArray) -> None:
        """Search level 0 from chunk `first` on, given a `PackedBlock`, and each full level."""
        count = math.ceil(len(words) / self.n)
        self._unpack(count, words, scales)
        for level in range(len(self.layout.tails)):
            self._clean(level, first, count)
            self._dedisperse(level, first, count)
            if level + 1 == len(self.layout.tails):
                break
            is_last = first + count == self.pyramid.count_chunks(level)
            filled, halved = first // 2 % self.batch, math.ceil(count / 2)
            power, coarser = self.arrays[f"power {level}"], self.arrays[f"power {level + 1}"]
            self._launch(
                unpack.halve_chunks, (self.nchan, 2 * halved), power, count, coarser, filled
            )
            first, count = first // 2 - filled, filled + halved
            if count < self.batch and not is_last:
                break

    def get_first_track(self, level: int, window: int) -> int:
        """Tracks may begin before the file, and end inside it."""
        return window * self.n + LEAD - self.layout.tails[level]

    def _launch(self, kernel: Any, blocks: int | tuple[int, ...], *arguments: Any) -> None:
        """A string among `arguments` names an array of the workspace."""
        values = (self.arrays[each] if isinstance(each, str) else each for each in arguments)
        kernel[blocks, THREADS, self.stream](*values)

    def _unpack(self, count: int, words: DeviceArray, scales: tuple[DeviceArray, ...]) -> None:
        fields, n_words = self.pyramid.unpacker.fields, self.layout.n_words
        patches = (
            math.ceil(len(words) / unpack.PATCH_SAMPLES),
            math.ceil(n_words / unpack.PATCH_WORDS),
        )
        self._launch(unpack.transpose_words, patches, words, n_words, "columns")
        self._launch(
            unpack.unpack_fields, (self.nchan, count), "columns", *scales, "word", "shift",
            fields.mask, fields.sign_bit, fields.is_float, "power 0",
        )  # fmt: skip

    def _clean(self, level: int, first: int, count: int) -> None:
        power, tail = f"power {level}", self.layout.tails[level]
        (unit, limit), block = choose_quantization(self.nchan), get_block_samples(level)
        n_blocks = self.n // block
        self._launch(normalization.measure_blocks, (self.nchan, count), power, block, "moments")
        self._launch(
            normalization.compute_baselines, (n_blocks, count),
            "moments", block, unit, "edges", "table", "weight_sums",
        )  # fmt: skip
        self._launch(
            normalization.apply_baselines, (n_blocks, 4, count),
            power, "table", block, limit, "edges", "tile", tail, "quarters",
        )  # fmt: skip
        self._launch(
            zero_dm.find_common_mode, count, "quarters", "weight_sums", block, unit,
            level, first, "variances", "common_mode", "keep", "kept_fractions", "peaks", "count",
        )  # fmt: skip
        self._launch(
            zero_dm.remove_common_mode, (self.nchan, count),
            "tile", tail, "keep", "common_mode", "table", block, limit,
        )  # fmt: skip
        if level == 0:
            self._launch(
                normalization.count_used_samples, count,
                "moments", "table", "kept_fractions", n_blocks, "used",
            )  # fmt: skip

    def _dedisperse(self, level: int, first: int, count: int) -> None:
        n, tail, window_size = self.n, self.layout.tails[level], self.layout.schedule.window_size
        n_remaining = self.pyramid.count_samples(level) - self.get_first_track(level, first)
        is_last = first + count == self.pyramid.count_chunks(level)
        windows = math.ceil(n_remaining / n) if is_last else count
        self._launch(
            tree.prepare_tile, self.nchan,
            "tile", f"tail {level}", first == 0, tail + count * n, tail + windows * n,
        )  # fmt: skip
        if not is_last:
            self._launch(tree.save_tail, self.nchan, "tile", count * n, f"tail {level}")
        self._launch(
            tree.compute_band_sigmas, 1,
            "variances", count, windows, first == 0, f"latest {level}", "band_sigmas",
        )  # fmt: skip
        (_, n_leaves), *later_stages = self.layout.stages[level]
        self._launch(
            tree.sum_channels, (n_leaves, windows),
            "operations", "flat_tile", n, n_remaining, "work", window_size,
        )  # fmt: skip
        for start, n_rows in later_stages:
            self._launch(
                tree.sum_rows, (n_rows, windows), "operations", start, n, n_remaining, "work",
                window_size, "band_sigmas", "thresholds", level, first, "peaks", "count",
            )  # fmt: skip
