"""Detection of constant fill values, which lost packets and upstream RFI filters leave in the data.

A run of equal stored values, along time in one channel or along frequency in one sample, is fill if
noise would produce it with a probability below FALSE_ALARM_PROBABILITY. How often noise repeats a
value is measured for each channel, so few-bit data in wide integers or floats is handled too.
A run at a channel's highest value is saturation, as by a bright burst, and is never fill.
One-bit data is not tested: after strong RFI, its high-pass filter leaves long runs of true zeros.
"""

import math
from typing import NamedTuple

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined
from reprocess.preprocess.unpack_kernels import MASK_SAMPLES, FieldLayout

FALSE_ALARM_PROBABILITY = 1e-15  # per sample and channel; a large file has 1e11
MIN_EVIDENCE = -math.log(FALSE_ALARM_PROBABILITY)
MAX_RUN_SAMPLES = 512  # a channel that would need longer runs is nearly constant, and is not tested
MIN_FREQUENCY_RUN_BITS = 4  # with fewer, a broadband dip in power also gives equal channels
WINDOWS_PER_RUN = 4  # the screen compares this fraction of the shortest run's samples
UNUSED = -1


class FillModel(NamedTuple):
    """What noise looks like in each bit field. Fields are indexed by `channel * n_pols + pol`."""

    min_run: np.ndarray  # (fields,) samples in the shortest run along time that is fill
    evidence: np.ndarray  # (fields,) -ln of the probability of equalling the previous channel
    maximum: np.ndarray  # (fields,) the highest value in the probes, as from `_read_field`
    field_index: np.ndarray  # (words, fields per word) UNUSED for a field that is not tested
    untested_bits: np.ndarray  # (words,) uint32
    is_compared: np.ndarray  # (words - 1,) whether a word is screened against the next one
    shortest_run: int


def measure_fill_model(probes: np.ndarray, fields: FieldLayout) -> FillModel:
    """`probes` are (samples, words) from several parts of the file, and may contain fill."""
    n_runs, n_repeats, n_matches, maximum = _count_runs(probes, fields)
    # Each run counts once whatever its length, so fill in the probes hardly changes these.
    repeat_evidence = np.log((n_runs + 1) / (n_repeats + 1))
    evidence = np.log((n_runs + 1) / (n_matches + 1))
    min_run = 1 + np.ceil(MIN_EVIDENCE / np.maximum(repeat_evidence, 1e-9)).astype(np.int64)
    tested = np.flatnonzero(min_run <= MAX_RUN_SAMPLES)

    nbits = fields.mask.bit_length()
    if fields.sign_bit > 1:  # zero is fill even in signed data whose values are all negative
        maximum = np.maximum(maximum, fields.sign_bit + 1)
    field_index = np.full((fields.word.max() + 1, 32 // nbits), UNUSED)
    field_index[fields.word.flat[tested], fields.shift.flat[tested] // nbits] = tested
    is_unused = field_index == UNUSED
    untested_bits = (is_unused @ (fields.mask << np.arange(0, 32, nbits))).astype(np.uint32)
    is_live = ~is_unused.all(axis=1) & (nbits >= MIN_FREQUENCY_RUN_BITS)
    is_compared = is_live[:-1] & is_live[1:]
    shortest_run = int(min(min_run.min(), MAX_RUN_SAMPLES))
    return FillModel(
        min_run, evidence, maximum, field_index, untested_bits, is_compared, shortest_run
    )


def find_fill(
    words: np.ndarray, present: np.ndarray, fields: FieldLayout, model: FillModel, chunk: int
) -> np.ndarray:
    """The `fill` mask of a `PackedBlock`.

    Each `chunk` samples are tested separately, so the result does not depend on the size of a read.
    """
    if fields.mask == 1:
        return np.zeros((1, len(fields.word)), np.uint32)
    fill = np.zeros((-(-len(words) // MASK_SAMPLES), len(fields.word)), np.uint32)
    n_marked = _mark_time_runs(words, present, fields, model, chunk, fill)
    if model.is_compared.any():
        n_marked += _mark_frequency_runs(words, present, fields, model, fill)
    return fill if n_marked else fill[:1].copy()


@inlined
def _read_field(words: np.ndarray, fields: FieldLayout, t: int, channel: int, pol: int) -> int:
    """A stored value as an unsigned integer that sorts in the same order."""
    word = np.int64(words[t, fields.word[channel, pol]])
    bits = int(word >> np.int64(fields.shift[channel, pol])) & fields.mask
    if fields.is_float:
        return bits ^ (fields.mask if bits >> 31 else 1 << 31)
    return bits ^ fields.sign_bit


@inlined
def _mark_sample(fill: np.ndarray, t: int, channel: int) -> None:
    fill[t // MASK_SAMPLES, channel] |= 1 << t % MASK_SAMPLES


@compiled()
def _count_runs(probes: np.ndarray, fields: FieldLayout) -> np.ndarray:
    """Per field: runs, runs of two or more, runs equal to the previous channel, and the maximum."""
    nchan, n_pols = fields.word.shape
    counts = np.zeros((4, nchan * n_pols), np.int64)
    values, lengths = np.full(nchan * n_pols, -1), np.zeros(nchan * n_pols, np.int64)
    for t in range(len(probes)):
        for channel in range(nchan):
            for pol in range(n_pols):
                index, value = channel * n_pols + pol, _read_field(probes, fields, t, channel, pol)
                is_new = value != values[index]
                values[index], lengths[index] = value, lengths[index] * (not is_new) + 1
                counts[0, index] += is_new
                counts[1, index] += lengths[index] == 2
                counts[2, index] += is_new & (channel > 0 and value == values[index - n_pols])
                counts[3, index] = max(counts[3, index], value)
    return counts


@inlined
def _find_run_end(
    words: np.ndarray,
    present: np.ndarray,
    fields: FieldLayout,
    t: int,
    limit: int,
    channel: int,
    pol: int,
) -> int:
    """The last sample of the run through `t`, in the direction of sample `limit`."""
    value, step = _read_field(words, fields, t, channel, pol), 1 if limit > t else -1
    while t != limit and present[t + step]:
        if _read_field(words, fields, t + step, channel, pol) != value:
            break
        t += step
    return t


@compiled()
def _mark_time_runs(
    words: np.ndarray,
    present: np.ndarray,
    fields: FieldLayout,
    model: FillModel,
    chunk: int,
    fill: np.ndarray,
) -> int:
    scanned, n_marked = np.zeros(fields.word.size, np.int64), 0
    for start in range(0, len(words), chunk):
        stop = min(start + chunk, len(words))
        n_marked += _mark_chunk(words, present, fields, model, start, stop, scanned, fill)
    return n_marked


@hot_loop()
def _mark_chunk(
    words: np.ndarray,
    present: np.ndarray,
    fields: FieldLayout,
    model: FillModel,
    start: int,
    stop: int,
    scanned: np.ndarray,
    fill: np.ndarray,
) -> int:
    """Screen whole words in short windows, spaced so that every long enough run covers one.

    `scanned` is the sample up to which each field has been examined.
    """
    n_pols, nbits = fields.word.shape[1], 32 // model.field_index.shape[1]
    low_bits, n_marked = 0xFFFFFFFF // fields.mask, 0
    window = max(model.shortest_run // WINDOWS_PER_RUN, 2)
    for first in range(start, stop - window, model.shortest_run - window):
        for w in range(len(model.untested_bits) if present[first] else 0):
            changed = np.int64(model.untested_bits[w])
            for t in range(first + 1, first + window + 1):
                changed |= np.int64(words[np.uint64(t), w] ^ words[np.uint64(first), w])
            if not (changed - low_bits) & ~changed & (low_bits << (nbits - 1)):
                continue  # no field of `changed` is zero
            for slot, index in enumerate(model.field_index[w]):
                if (changed >> slot * nbits) & fields.mask or scanned[index] > first:
                    continue
                channel, pol = divmod(index, n_pols)
                begin = _find_run_end(words, present, fields, first, start, channel, pol)
                end = _find_run_end(words, present, fields, first, stop - 1, channel, pol) + 1
                scanned[index] = end
                is_saturated = (
                    _read_field(words, fields, first, channel, pol) >= model.maximum[index]
                )
                if end - begin >= model.min_run[index] and not is_saturated:
                    n_marked += end - begin
                    for t in range(begin, end):
                        _mark_sample(fill, t, channel)
    return n_marked


@hot_loop()
def _mark_frequency_runs(
    words: np.ndarray, present: np.ndarray, fields: FieldLayout, model: FillModel, fill: np.ndarray
) -> int:
    """Examines only the samples in which two adjacent words are equal."""
    (nchan, n_pols), n_marked = fields.word.shape, 0
    for t in range(len(words)):
        row, next_words, has_equal_words = words[t], words[t, 1:], False
        for w in range(len(model.is_compared)):
            has_equal_words |= (row[w] == next_words[w]) & model.is_compared[w]
        for pol in range(n_pols if has_equal_words and present[t] else 0):
            begin, value, evidence = 0, -1, 0.0
            for end in range(nchan + 1):
                next_value = _read_field(words, fields, t, end, pol) if end < nchan else -1
                if next_value == value:
                    evidence += model.evidence[end * n_pols + pol]
                    continue
                for channel in range(begin, end if evidence >= MIN_EVIDENCE else begin):
                    if value < model.maximum[channel * n_pols + pol]:
                        n_marked += 1
                        _mark_sample(fill, t, channel)
                begin, value, evidence = end, next_value, 0.0
    return n_marked
