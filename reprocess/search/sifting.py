"""Which triggers still need a fit.

A burst causes triggers at many DMs, widths and bands. Those that lie on a fitted track are
discarded. One that only crosses it is kept if the rest of its own track holds a broadband signal.
So a faint burst beside bright RFI is kept, and the sidelobes of a bright burst are not.
"""

from typing import NamedTuple

import numpy as np

from reprocess.core.jit import compiled, hot_loop
from reprocess.preprocess.pyramid import ChunkCache, Pyramid
from reprocess.preprocess.rfi.cleaner import clean_chunk
from reprocess.search.dedisperse.tree import get_band_channels
from reprocess.search.dedisperse.triggers import ZERO_DM
from reprocess.search.fit.fitter import NARROWBAND_DIVISOR
from reprocess.search.pulse_mask import PulseMask, Track, compute_bounds, compute_interval

PENDING, CROSSES_FAILED_FIT, CROSSES_PULSE, DONE = range(4)  # the states of a trigger
PROBE_CHANNELS = 16  # in which a trigger is compared with a track
ON_TRACK_FRACTION = 0.7  # of those channels; a trigger that overlaps in more lies on the track
MIN_UNMASKED_FRACTION = 0.2  # of a trigger's samples; fewer cannot confirm it
FAILED_FIT_WIDTH_RATIO = 12  # a failed fit does not rule out a trigger this much narrower
MIN_RECHECK_COUNT = 16  # fewer triggers around a failed fit are faster to fit than to recheck
SUBBANDS = 48  # in which a trigger is summed, to locate narrowband RFI
BROADBAND_SNR_MIN = 3.0  # without the sub-bands that are brightest together


class TriggerIndex(NamedTuple):
    """The triggers in order of level and time, with read-only columns for range queries."""

    triggers: np.ndarray
    times_s: np.ndarray
    half_widths_s: np.ndarray
    channels: np.ndarray  # (triggers, 2): the first, and one past the last
    level_starts: np.ndarray  # level k has triggers level_starts[k]:level_starts[k + 1]
    max_durations_s: np.ndarray  # per level: the longest sweep plus width
    delays_s: np.ndarray  # per channel and unit of DM
    smearings_s: np.ndarray
    channel_dm: float


def index_triggers(
    pyramid: Pyramid, mask: PulseMask, triggers: np.ndarray, level_count: int
) -> TriggerIndex:
    triggers = triggers[np.lexsort((triggers["time_s"], triggers["level"]))]
    levels, max_durations_s = triggers["level"], np.zeros(level_count)
    widths_s = triggers["width"] * pyramid.header.tsamp_s * 2.0**levels
    np.maximum.at(max_durations_s, levels, triggers["dm"] * mask.delays_s[-1] + widths_s)
    channels = get_band_channels(pyramid.header.nchan).astype(np.int32)[
        np.maximum(triggers["band"], 0)
    ]
    level_starts = levels.searchsorted(np.arange(level_count + 1))
    columns = triggers["time_s"].copy(), widths_s / 2, channels, level_starts, max_durations_s
    channel_dm = float(pyramid.header.channel_dm or 0)
    return TriggerIndex(triggers, *columns, mask.delays_s, mask.smearings_s, channel_dm)


def select_for_recheck(
    pyramid: Pyramid, index: TriggerIndex, states: np.ndarray, position: int
) -> np.ndarray:
    """The triggers to recheck before the one at `position` is fitted.

    All that start in its chunk are rechecked together, since cleaning it is most of the cost.
    """
    if states[position] in (PENDING, DONE):
        return np.zeros(0, int)
    level, length = int(index.triggers["level"][position]), pyramid.chunk_samples
    start = pyramid.time_to_sample(level, index.times_s[position]) // length * length
    first, last = index.level_starts[level : level + 2]
    edges_s = (
        pyramid.sample_to_time(level, start - 1),
        pyramid.sample_to_time(level, start + length + 1),
    )
    first, last = first + index.times_s[first:last].searchsorted(edges_s)
    positions = first + np.flatnonzero((states[first:last] > PENDING) & (states[first:last] < DONE))
    is_due = states[position] == CROSSES_PULSE or len(positions) >= MIN_RECHECK_COUNT
    return positions if is_due else positions[:0]


def recheck_triggers(
    pyramid: Pyramid,
    index: TriggerIndex,
    positions: np.ndarray,
    mask: PulseMask,
    thresholds: np.ndarray,
    cache: ChunkCache[np.ndarray],
) -> np.ndarray:
    """Whether each trigger, all of one level, is significant without the pulses in `mask`."""

    def build_cleaned_chunk(level: int, chunk: int) -> np.ndarray:
        power = pyramid.get_chunk(level, chunk)
        samples = np.empty(power.shape, np.int8)
        clean_chunk(power, level, samples, 0)
        return samples

    triggers, channels = index.triggers[positions], index.channels[positions]
    level, length = int(triggers["level"][0]), pyramid.chunk_samples
    starts = pyramid.time_to_sample(level, triggers["time_s"]) - (triggers["width"] - 1) / 2
    delays = index.delays_s / pyramid.get_tsamp_s(level)
    edges = starts[:, None] + triggers["dm"][:, None] * delays[channels - [0, 1]]
    stop = int(edges.max() + triggers["width"].max()) + 1
    unmasked, masked = np.zeros((2, 2, len(positions), SUBBANDS), np.int32)
    for chunk in pyramid.find_chunks(level, int(edges.min()) - 1, stop):
        samples = cache.get(level, chunk, build_cleaned_chunk).copy()
        _sum_triggers(samples, triggers, starts - chunk * length, delays, channels, unmasked)
        mask.apply(samples, level, np.full(len(samples), chunk * length))
        _sum_triggers(samples, triggers, starts - chunk * length, delays, channels, masked)
    return _is_significant(
        unmasked, masked, triggers["snr"].copy(), thresholds[level, triggers["band"]]
    )


@compiled()
def _is_significant(
    unmasked: np.ndarray, masked: np.ndarray, snrs: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    result, width = np.zeros(len(snrs), np.bool_), SUBBANDS // NARROWBAND_DIVISOR
    for i in range(len(snrs)):
        full_total, full_count = unmasked[0, i].sum(), unmasked[1, i].sum()
        totals, counts = masked[0, i], masked[1, i]
        total, count = totals.sum(), counts.sum()
        if full_total <= 0 or count <= MIN_UNMASKED_FRACTION * full_count:
            continue
        sigma = full_total / snrs[i] / np.sqrt(full_count)  # of one sample
        result[i] = total >= thresholds[i] * sigma * np.sqrt(count)
        for first in range(SUBBANDS - width + 1):
            noise = sigma * np.sqrt(count - counts[first : first + width].sum())
            result[i] &= total - totals[first : first + width].sum() >= BROADBAND_SNR_MIN * noise
    return result


@hot_loop()
def suppress_failure(index: TriggerIndex, states: np.ndarray, position: int) -> None:
    """Advance the `states` of the trigger at `position`, which gave no event, and those near it."""
    trigger, width_s = index.triggers[position], 2 * index.half_widths_s[position]
    first, last = index.channels[position, 0], index.channels[position, 1]
    smearing_dm = abs(trigger.dm - index.channel_dm)
    track = Track(trigger.time_s, trigger.dm, smearing_dm, width_s, width_s, first, last)
    states[position] = DONE
    suppress_triggers(index, states, track, np.bool_(False))


@hot_loop()
def suppress_triggers(
    index: TriggerIndex, states: np.ndarray, track: Track, is_pulse: bool
) -> None:
    """Advance the `states` of the triggers that overlap a fitted pulse or a failed fit."""
    start_s, end_s = compute_bounds(track, index.delays_s, index.smearings_s)
    for level, duration_s in enumerate(index.max_durations_s):
        first, last = index.level_starts[level], index.level_starts[level + 1]
        first += np.searchsorted(index.times_s[first:last], start_s - duration_s)
        for i in range(first, last):
            time_s, half_s, trigger = index.times_s[i], index.half_widths_s[i], index.triggers[i]
            if time_s - duration_s > end_s:
                break
            is_early = time_s + trigger.dm * index.delays_s[-1] + half_s < start_s
            if is_early or time_s - half_s > end_s or states[i] == DONE:
                continue
            crosses, touching, inside = _measure_overlap(index, i, track)
            is_zero_dm = trigger.band == ZERO_DM
            is_covered = is_pulse or 2 * half_s * FAILED_FIT_WIDTH_RATIO >= track.before_s
            overlap = touching if is_pulse and is_zero_dm else inside
            if is_covered and overlap > ON_TRACK_FRACTION:
                states[i] = DONE
            elif crosses and not is_zero_dm:
                states[i] = max(states[i], CROSSES_PULSE if is_pulse else CROSSES_FAILED_FIT)


@hot_loop()
def _measure_overlap(index: TriggerIndex, i: int, track: Track) -> tuple[bool, float, float]:
    """Whether trigger `i` crosses a track's extent, and the fractions of its channels in which it
    touches the extent and in which its centre is inside."""
    first, last, half_s = index.channels[i, 0], index.channels[i, 1], index.half_widths_s[i]
    touching, inside, early, late = 0, 0, 0, 0
    for probe in range(PROBE_CHANNELS):
        channel = first + probe * (last - 1 - first) // (PROBE_CHANNELS - 1)
        centre_s = index.times_s[i] + index.triggers[i].dm * index.delays_s[channel]
        start_s, end_s = compute_interval(
            track, index.delays_s[channel], index.smearings_s[channel]
        )
        early += centre_s + half_s < start_s
        late += centre_s - half_s > end_s
        if track.first <= channel < track.last:
            touching += start_s - half_s <= centre_s <= end_s + half_s
            inside += start_s <= centre_s <= end_s and half_s < end_s - start_s
    return max(early, late) < PROBE_CHANNELS, touching / PROBE_CHANNELS, inside / PROBE_CHANNELS


@hot_loop()
def _sum_triggers(
    samples: np.ndarray,
    triggers: np.ndarray,
    starts: np.ndarray,
    delays: np.ndarray,
    channels: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each trigger's samples in this chunk to `sums[0]`, and their count to `sums[1]`."""
    for i in range(len(triggers)):
        for channel in range(channels[i, 0], channels[i, 1]):
            start = int(np.rint(starts[i] + triggers[i].dm * delays[channel]))
            total, count = 0, 0
            for t in range(max(start, 0), min(start + triggers[i].width, samples.shape[1])):
                total += samples[channel, t]
                count += samples[channel, t] != 0
            subband = channel * SUBBANDS // len(samples)
            sums[0, i, subband] += total
            sums[1, i, subband] += count
