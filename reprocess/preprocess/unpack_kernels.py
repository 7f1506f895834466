"""The kernels that convert packed words to power, for a whole chunk or along a track."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined, product

MISSING = 0  # marks dropped, padded, filled and zapped samples at every time resolution
MIN_PADDING_SAMPLES = 8  # this many consecutive all-zero samples are padding
MASK_SAMPLES = 32  # one bit each in a word of `PackedBlock.fill`; it divides every chunk length
TRANSPOSE_SAMPLES = 32  # transposed together, within the L1 cache


class PackedBlock(NamedTuple):
    """Packed samples, and their conversion to power: `sum over pol(field * gain) + offset`."""

    words: np.ndarray  # (samples, words) uint32
    present: np.ndarray  # (samples,) bool
    fill: np.ndarray  # (samples / MASK_SAMPLES or fewer, nchan) uint32; a set bit marks fill
    edges: np.ndarray  # (rows + 1,) the samples that each row of `gain` and `offset` covers
    gain: np.ndarray  # (rows, nchan, pols) float32
    offset: np.ndarray  # (rows, nchan) float32; NaN for a masked channel

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def get_slice(self, start: int, stop: int) -> "PackedBlock":
        first = bisect_right(self.edges, start) - 1
        rows = slice(first, bisect_left(self.edges, stop))
        edges = self.edges[first : rows.stop + 1] - start
        samples = self.words[start:stop], self.present[start:stop]
        fill = self.fill[start // MASK_SAMPLES : stop // MASK_SAMPLES]
        return PackedBlock(*samples, fill, edges, self.gain[rows], self.offset[rows])


class FieldLayout(NamedTuple):
    """The position of each channel's bit fields in a sample that is read as little-endian words."""

    word: np.ndarray  # (nchan, pols)
    shift: np.ndarray
    mask: int
    sign_bit: int  # flipping it converts two's complement to offset binary
    is_float: bool


@hot_loop()
def mask_padding(words: np.ndarray, chunk_samples: int, present: np.ndarray) -> None:
    """Clear `present` in runs of all-zero samples. One at a chunk's end may continue beyond it."""
    for start in range(0, len(words), chunk_samples):
        stop, end = min(start + chunk_samples, len(words)), start
        for step in range(start, stop + MIN_PADDING_SAMPLES - 1, MIN_PADDING_SAMPLES):
            t = min(step, stop - 1)
            if t >= end and _is_zero(words[t]):
                begin, end = t, t + 1
                while begin > start and _is_zero(words[begin - 1]):
                    begin -= 1
                while end < stop and _is_zero(words[end]):
                    end += 1
                if end - begin >= MIN_PADDING_SAMPLES or begin == start or end == stop:
                    present[begin:end] = False


@inlined
def _is_zero(sample: np.ndarray) -> bool:
    column = 0
    while column < len(sample) and sample[column] == 0:
        column += 1
    return column == len(sample)


@compiled()
def unpack_block(
    block: PackedBlock, fields: FieldLayout, level: int, starts: np.ndarray, power: np.ndarray
) -> None:
    """Set `power[c, t]` to sample `starts[c] + t` of `level`, wherever the block holds that."""
    count = len(block.words)
    spans = np.empty((len(power), 2), np.int64)  # the samples of the block that each channel needs
    word_spans = np.zeros((fields.word.max() + 1, 2), np.int64)  # and that a word's channels need
    word_spans[:, 0] = count
    for channel, start in enumerate(starts):
        first, last = max(start, 0) << level, min(start + power.shape[1], count >> level) << level
        spans[channel, 0], spans[channel, 1] = first, last
        for pol in range(fields.word.shape[1] if first < last else 0):
            span = word_spans[fields.word[channel, pol]]
            span[0], span[1] = min(span[0], first), max(span[1], last)
    columns = np.empty((len(word_spans), count + 16), np.uint32)
    _transpose_words(block.words, word_spans, columns)
    lines = np.empty((2, count + count % 2), np.uint16)
    scratch = columns.view(np.float32), np.empty(count, np.float32), lines, lines.view(np.uint32)
    _unpack_channels(block, fields, level, starts, spans, columns, scratch, power)


@hot_loop()
def _transpose_words(words: np.ndarray, word_spans: np.ndarray, columns: np.ndarray) -> None:
    """Transposing whole words moves up to 32 channels at once, and lets unpacking vectorize."""
    for first in range(0, len(words), TRANSPOSE_SAMPLES):
        segment = words[first : first + TRANSPOSE_SAMPLES]
        for column in range(len(columns)):
            if word_spans[column, 0] - TRANSPOSE_SAMPLES < first < word_spans[column, 1]:
                target = columns[column, first : first + TRANSPOSE_SAMPLES]
                for t in range(len(segment)):
                    target[t] = segment[t, column]


@hot_loop()
def _unpack_channels(
    block: PackedBlock,
    fields: FieldLayout,
    level: int,
    starts: np.ndarray,
    spans: np.ndarray,
    columns: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    power: np.ndarray,
) -> None:
    floats, totals, lines, pairs = scratch
    n_present = 0
    for t in range(len(block.present)):
        n_present += block.present[t]
    for channel in range(len(power)):
        first, last = spans[channel, 0], spans[channel, 1]
        if first >= last:
            continue
        target = power[channel, (first >> level) - starts[channel] :]
        line = lines[0] if level else target
        for row in range(len(block.gain)):
            start, stop = max(block.edges[row], first), min(block.edges[row + 1], last)
            if start < stop:
                output = line[start - first : stop - first]
                _scale_fields(block, fields, row, channel, start, columns, floats, totals, output)
        if n_present < len(block.present):
            present = block.present[first:last]
            for t in range(len(present)):
                line[t] *= present[t]
        _mask_fill(block.fill, channel, first, last, line)
        for k in range(1, level + 1):
            output = lines[k % 2] if k < level else target
            halve_row(pairs[1 - k % 2, : (last - first) >> k], output)


@inlined
def _mask_fill(fill: np.ndarray, channel: int, first: int, last: int, line: np.ndarray) -> None:
    for row in range(first // MASK_SAMPLES, min((last - 1) // MASK_SAMPLES + 1, len(fill))):
        bits, start = np.int64(fill[row, channel]), row * MASK_SAMPLES
        if bits:
            for t in range(max(start, first), min(start + MASK_SAMPLES, last)):
                if (bits >> (t - start)) & 1:
                    line[t - first] = MISSING


@inlined
def _scale_fields(
    block: PackedBlock,
    fields: FieldLayout,
    row: int,
    channel: int,
    start: int,
    columns: np.ndarray,
    floats: np.ndarray,
    totals: np.ndarray,
    output: np.ndarray,
) -> None:
    mask, sign_bit = np.uint32(fields.mask), np.uint32(fields.sign_bit)
    offset, n_pols = block.offset[row, channel], fields.word.shape[1]
    for pol in range(n_pols):
        gain, shift = block.gain[row, channel, pol], fields.shift[channel, pol] & np.uint32(31)
        words = columns[fields.word[channel, pol], start:]
        if n_pols == 1 and mask <= 3:  # most of the archive
            _look_up_powers(words, shift, mask, sign_bit, gain, offset, output)
            return
        if n_pols == 1 and not fields.is_float:
            for t in range(len(output)):
                output[t] = to_power(
                    offset + product(extract_field(words[t], shift, mask, sign_bit), gain)
                )
            return
        if pol == 0:
            totals[: len(output)] = offset
        if fields.is_float:
            values = floats[fields.word[channel, pol], start:]
            for t in range(len(output)):
                totals[t] += product(values[t], gain)
        else:
            for t in range(len(output)):
                totals[t] += product(extract_field(words[t], shift, mask, sign_bit), gain)
    for t in range(len(output)):
        output[t] = to_power(totals[t])


@inlined
def _look_up_powers(
    words: np.ndarray,
    shift: np.uint32,
    mask: np.uint32,
    sign_bit: np.uint32,
    gain: np.float32,
    offset: np.float32,
    output: np.ndarray,
) -> None:
    """With one or two bits, selecting among four powers is faster than computing each."""
    a = to_power(offset + product(np.float32(sign_bit), gain))
    b = to_power(offset + product(np.float32(sign_bit ^ 1), gain))
    c = to_power(offset + product(np.float32(sign_bit ^ 2), gain))
    d = to_power(offset + product(np.float32(sign_bit ^ 3), gain))
    low, high = np.uint32(1 << shift), np.uint32((mask & 2) << shift)
    for t in range(len(output)):
        odd, upper = np.uint32(words[t] & low) != 0, np.uint32(words[t] & high) != 0
        output[t] = (d if odd else c) if upper else (b if odd else a)


@inlined
def extract_field(
    word: np.uint32, shift: np.uint32, mask: np.uint32, sign_bit: np.uint32
) -> np.float32:
    return np.float32(np.int32((np.uint32(word >> shift) & mask) ^ sign_bit))


@inlined
def to_power(value: np.float32) -> np.uint16:
    clipped = np.float32(1) if value < 1 else value
    clipped = np.float32(65535) if clipped > 65535 else clipped
    return np.uint16(np.int32(clipped if clipped == clipped else np.float32(MISSING)))


@inlined
def halve_row(pairs: np.ndarray, output: np.ndarray) -> None:
    for t in range(len(pairs)):
        output[t] = average_pair(pairs[t])


@inlined
def average_pair(pair: np.uint32) -> np.uint16:
    """The mean of two samples in one word; MISSING if either is, as its noise would be higher."""
    first, second = np.uint16(pair), np.uint16(pair >> np.uint32(16))
    mean = np.uint16((np.uint32(first) + np.uint32(second) + np.uint32(1)) >> np.uint32(1))
    return mean if min(first, second) != MISSING else np.uint16(MISSING)
