"""The second pass: fit the triggers, brightest first, and keep one event per burst."""

from collections.abc import Iterator

import numpy as np

from reprocess.core.jit import compiled
from reprocess.preprocess.pyramid import ChunkCache, Pyramid
from reprocess.search import sifting
from reprocess.search.dedisperse.triggers import compute_thresholds
from reprocess.search.dm_plan import DmPlan
from reprocess.search.events import EVENT
from reprocess.search.fit.refine import Detection, refine_trigger
from reprocess.search.fit.window import BOX_PER_SIGMA, WINDOW_SAMPLES, PulseEstimate
from reprocess.search.matching import is_same_burst, merge_components
from reprocess.search.pulse_mask import TRACK, PulseMask
from reprocess.search.pulse_trains import REPEAT, PulseTrains, expand_repeats
from reprocess.search.settings import SearchSettings

BATCH_CHUNKS = 5  # of the finest level: the least time by which the schedule advances
CLEANED_CACHE_BYTES = 16e6  # per level
WING_SIGMAS = 2  # a pulse this many of its σ from another's extent touches it
CLEAR_SWEEP_SIGMAS = 6  # a pulse with a longer sweep is not part of one of under half its DM


def find_events(
    pyramid: Pyramid, plan: DmPlan, settings: SearchSettings, triggers: np.ndarray
) -> np.ndarray:
    """The events of one beam, by time. Only this loop changes `mask`, `states` and `trains`."""
    mask, cache = PulseMask(pyramid), ChunkCache[np.ndarray](CLEANED_CACHE_BYTES)
    index = sifting.index_triggers(pyramid, mask, triggers, len(plan.levels))
    states = np.full(len(triggers), sifting.PENDING, np.int8)
    trains = PulseTrains(index, pyramid.header.tsamp_s, settings.snr_min)
    snr_thresholds = compute_thresholds(plan, settings)
    detections: list[Detection] = []
    is_wing, repeats = [], [np.zeros(0, REPEAT)]
    for start_s, batch in _schedule_batches(pyramid, index):
        mask.discard_before(start_s - WINDOW_SAMPLES * plan.levels[-1].tsamp_s / 2)
        while True:
            # Skip the triggers that are done, or that repeat a known pulse
            skipped_count, measured = trains.measure_repeats(states, batch)
            if len(measured):
                repeats.append(measured)
                mask.add_tracks(measured["track"][measured["snr"] >= settings.snr_min])
            if skipped_count == len(batch):
                break
            position, batch = int(batch[skipped_count]), batch[skipped_count + 1 :]
            # Sift
            if len(due := sifting.select_for_recheck(pyramid, index, states, position)):
                trains.exclude_triggers(due[states[due] == sifting.CROSSES_PULSE])
                kept = sifting.recheck_triggers(pyramid, index, due, mask, snr_thresholds, cache)
                states[due] = np.where(kept, sifting.PENDING, sifting.DONE)
                if states[position] == sifting.DONE:
                    continue
            # Fit
            estimate = _estimate_trigger(index, position)
            noise = float(index.triggers["noise"][position])
            detection = refine_trigger(pyramid, plan, settings, mask, estimate, noise)
            if detection is None or detection.event["snr"] < settings.snr_min:
                trains.add_fit(position, detection)
                sifting.suppress_failure(index, states, position)
                continue
            # Deduplicate
            is_wing.append(_is_wing(detection, mask))
            if not is_wing[-1]:
                trains.add_fit(position, detection, len(detections))
            detections.append(detection)
            # Mask
            mask.add_tracks(tracks := np.array(detection.masked_tracks, TRACK))
            states[position] = sifting.DONE
            for track in tracks:
                sifting.suppress_triggers(index, states, track, True)
    events, white_snrs = expand_repeats(
        np.array([detection.event for detection in detections], EVENT),
        np.array([detection.white_snr for detection in detections]),
        np.concatenate(repeats),
        settings.snr_min,
    )
    is_wing += [False] * (len(events) - len(is_wing))
    return merge_components(
        events, white_snrs, np.array(is_wing, bool), pyramid.header.ref_freq_mhz
    )


def _estimate_trigger(index: sifting.TriggerIndex, position: int) -> PulseEstimate:
    time_s, dm, level = index.triggers[position][["time_s", "dm", "level"]].item()
    sigma_s = 2 * float(index.half_widths_s[position]) / BOX_PER_SIGMA
    first, last = index.channels[position].tolist()
    return PulseEstimate(time_s, dm, sigma_s, first, last, level)


def _schedule_batches(
    pyramid: Pyramid, index: sifting.TriggerIndex
) -> Iterator[tuple[float, np.ndarray]]:
    """Batches of positions in `index`, each with the time before which no trigger remains.

    Triggers that overlap come in order of S/N, and others in order of time, for cache locality.
    """
    starts_s = index.times_s - 2 * index.half_widths_s
    stops_s = index.times_s + 2 * index.half_widths_s + index.triggers["dm"] * index.delays_s[-1]
    order = np.argsort(starts_s, kind="stable")
    starts_s, stops_s, snrs = starts_s[order], stops_s[order], index.triggers["snr"][order]
    max_duration_s = float((stops_s - starts_s).max(initial=0))
    step_s = max(BATCH_CHUNKS * pyramid.chunk_samples * pyramid.get_tsamp_s(0), max_duration_s / 2)
    deferred, cursor = np.zeros(0, int), 0
    while cursor < len(order) or len(deferred):
        start_s = starts_s[deferred.min(initial=cursor)]
        horizon_s = start_s + step_s + 2 * max_duration_s
        stop = max(int(starts_s.searchsorted(horizon_s)), cursor)
        batch, cursor = np.concatenate([deferred, np.arange(cursor, stop)]), stop
        batch = batch[np.argsort(-snrs[batch], kind="stable")]
        is_deferred = _defer_triggers(starts_s[batch], stops_s[batch], start_s + step_s, horizon_s)
        deferred = batch[is_deferred]
        yield start_s, order[batch[~is_deferred]]


@compiled()
def _defer_triggers(
    starts_s: np.ndarray, stops_s: np.ndarray, earliest_s: float, horizon_s: float
) -> np.ndarray:
    """Whether each trigger, brightest first, passes `horizon_s` or overlaps a deferred one."""
    is_deferred = np.zeros(len(starts_s), np.bool_)
    for i in range(len(starts_s)):
        if stops_s[i] > horizon_s and starts_s[i] >= earliest_s:
            is_deferred[i], horizon_s = True, min(horizon_s, starts_s[i])
    return is_deferred


def _is_wing(detection: Detection, mask: PulseMask) -> bool:
    """Whether the pulse touches one in `mask` throughout its band."""
    track, others, is_dispersed = detection.track, mask.tracks, not detection.event["low_dm"]
    edge_delays_s = mask.delays_s[[track.first, track.last - 1]]
    smearing_s = others["smearing_dm"] * mask.smearings_s[(track.first + track.last) // 2]
    margin_s = smearing_s / 2 + WING_SIGMAS * detection.sigma_s
    before_s, after_s = others["before_s"] + margin_s, others["after_s"] + margin_s
    offsets_s = track.time_s - others["time_s"] - (after_s - before_s) / 2
    tolerance_s = (before_s + after_s) / 2
    matches = is_same_burst(offsets_s, track.dm - others["dm"], edge_delays_s, tolerance_s)
    if is_dispersed and track.dm * np.ptp(edge_delays_s) > CLEAR_SWEEP_SIGMAS * detection.sigma_s:
        matches &= others["dm"] > track.dm / 2
    return bool(matches.any())
