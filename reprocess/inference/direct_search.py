"""The search of Zhang et al.: the sweep network on raw data, with no dedispersion or cleaning.

The network detects sweeps of up to 128 bins, so it is run at every time resolution. At each of its
triggers, the fit to its saliency map gives the time, DM and S/N.
"""

import math
from collections.abc import Iterator

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.inference.model import Model
from reprocess.inference.saliency.dm_fit import fit_track
from reprocess.inference.saliency.sweep_network import CELL_BINS, SweepNetwork
from reprocess.inference.saliency.sweep_view import (
    BINS,
    SWEEP_MAX_BINS,
    View,
    cut_rows,
    cut_view,
    cut_view_at,
)
from reprocess.preprocess.cutout import compute_arrival_samples, normalise_channels
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.events import EVENT, create_event
from reprocess.search.fit.saturation import is_saturated
from reprocess.search.matching import COMPONENT_GAP_S, is_crossing, is_same_burst
from reprocess.search.settings import SearchSettings

FINEST_BIN_S = 0.4e-3  # each halving doubles the cost, for ever fewer bursts
WIDEST_BINS = 6  # the widest faint pulse that the network finds well
LOGIT_MIN = 1.5  # noise passes it about 20 times a minute, and the fit then rejects it
MIN_FIRST_SNR_FRACTION = 0.7  # of the S/N threshold: a raw view's bins may be too wide
MAX_VIEWS = 4  # per trigger
MIN_HALF_SWEEP_BINS = 2  # the network does not respond to a shorter sweep
MATCH_WIDTHS = 1.5  # events closer than this times the sum of their widths overlap
SIDELOBE_SNR_RATIO = 2  # an event that crosses one this much brighter is its sidelobe


def search_direct(pyramid: Pyramid, model: Model, settings: SearchSettings) -> np.ndarray:
    """The events of one beam, by time."""
    if pyramid.header.nchan < 2:
        return np.zeros(0, EVENT)
    triggers = sorted(_find_triggers(pyramid, model.sweep, settings), reverse=True)
    events = np.zeros(0, EVENT)
    for _, level, time_s in triggers:
        if _is_explained(pyramid, level, time_s, events):
            continue
        if (event := _fit_trigger(pyramid, model.sweep, level, time_s, settings)) is not None:
            events = np.append(events, event)
    events = events[np.argsort(-events["snr"], kind="stable")]
    is_unique = [_find_match(e, events[:i], pyramid.header) is None for i, e in enumerate(events)]
    return np.sort(events[np.array(is_unique, bool)], order="time_s")


def merge_events(
    dedispersed: np.ndarray, direct: np.ndarray, header: Header
) -> tuple[np.ndarray, np.ndarray]:
    """One event per burst, by time, and which search found each.

    Where both did, the values are those of the dedispersing search, which sees every sample.
    """
    found_by = np.array(["dedisperse"] * len(dedispersed) + ["direct"] * len(direct), object)
    keep = np.ones(len(found_by), bool)
    for i, event in enumerate(direct):
        if (match := _find_match(event, dedispersed, header)) is not None:
            found_by[match], keep[len(dedispersed) + i] = "both", False
    events = np.concatenate([dedispersed, direct])[keep]
    order = np.argsort(events["time_s"], kind="stable")
    return events[order], found_by[keep][order]


def select_levels(header: Header, settings: SearchSettings) -> range:
    """The pyramid levels that bring every requested DM and width into the network's range."""
    sweep_s = compute_delay_s(settings.dm_max, header.freqs_mhz.min(), header.ref_freq_mhz)
    coarsest_s = max(sweep_s / SWEEP_MAX_BINS, settings.width_max_ms / 1000 / WIDEST_BINS)
    coarsest_s = min(coarsest_s, header.duration_s / (BINS // 4))
    first, last = (
        math.ceil(math.log2(max(bin_s / header.tsamp_s, 1))) for bin_s in (FINEST_BIN_S, coarsest_s)
    )
    return range(min(first, last), last + 1)


def _find_triggers(
    pyramid: Pyramid, network: SweepNetwork, settings: SearchSettings
) -> Iterator[tuple[float, int, float]]:
    """(logit, level, time) of each peak in the network's output."""
    step = pyramid.chunk_samples
    strips = [
        (level, start)
        for level in select_levels(pyramid.header, settings)
        for start in range(0, pyramid.count_samples(level), step)
    ]
    # By their ends, so that the pyramid makes each coarse chunk from fine ones that it still has.
    for level, start in sorted(strips, key=lambda strip: (strip[1] + step) << strip[0]):
        length = min(step, -(-(pyramid.count_samples(level) - start) // BINS) * BINS)
        centre_s = pyramid.sample_to_time(level, start + length // 2)
        bins, logits = network.scan(cut_rows(pyramid, centre_s, 0.0, level, length + BINS))
        bins = bins - BINS // 2  # strips overlap, and only the middle of each counts
        padded = np.pad(logits, 1, constant_values=-np.inf)
        peaks = (logits > LOGIT_MIN) & (logits > padded[:-2]) & (logits >= padded[2:])
        for i in np.flatnonzero(peaks & (bins >= -CELL_BINS) & (bins < length + CELL_BINS)):
            yield float(logits[i]), level, pyramid.sample_to_time(level, start + int(bins[i]))


def _is_explained(pyramid: Pyramid, level: int, time_s: float, events: np.ndarray) -> bool:
    """Whether one of `events` would trigger the network at this time and scale."""
    freqs_mhz, bin_s = pyramid.freqs_mhz, pyramid.get_tsamp_s(level)
    half_s = compute_delay_s(events["dm"], freqs_mhz[len(freqs_mhz) // 2], freqs_mhz[0])
    near = abs(events["time_s"] + half_s - time_s) < 2 * CELL_BINS * bin_s
    return bool((near & (half_s > MIN_HALF_SWEEP_BINS * bin_s)).any())


def _fit_trigger(
    pyramid: Pyramid, network: SweepNetwork, level: int, time_s: float, settings: SearchSettings
) -> np.void | None:
    """Fit the raw view, and then views whose bins suit the width that was found."""
    view = cut_view_at(pyramid, time_s, 0, level)
    for _ in range(MAX_VIEWS):
        saliency = network.compute_integrated_gradients(view.image)
        fit = fit_track(view, saliency)
        if fit.snr < MIN_FIRST_SNR_FRACTION * settings.snr_min:
            return None
        event = create_event(
            time_s=time_s + fit.time_s,
            dm=fit.dm,
            dm_err=fit.dm_err,
            snr=fit.snr,
            width_ms=1000 * fit.width_s,
            freq_lo_mhz=fit.band_mhz[0],
            freq_hi_mhz=fit.band_mhz[1],
            snr_dm0=fit.snr_dm0,
            dispersion_index=fit.dispersion_index,
            dispersion_index_err=fit.dispersion_index_err,
        )
        time_s, last, view = event["time_s"], view, cut_view(pyramid, event)
        if view.bin_s == last.bin_s:
            break
    inside = 0 <= time_s < pyramid.header.duration_s and fit.dm <= settings.dm_max + fit.dm_err
    if not inside or fit.snr < settings.snr_min:
        return None
    event["saturated"] = _is_saturated(pyramid, event, last)
    return event


def _is_saturated(pyramid: Pyramid, event: np.void, view: View) -> bool:
    level = round(math.log2(view.bin_s / pyramid.header.tsamp_s))
    starts = np.rint(compute_arrival_samples(pyramid, event["time_s"], event["dm"], level)).astype(
        np.int64
    )
    power = pyramid.gather_samples(level, starts - BINS // 2, BINS)
    peaks, means = power[:, BINS // 2], normalise_channels(power, CELL_BINS)[1]
    in_band = (pyramid.freqs_mhz > event["freq_lo_mhz"]) & (
        pyramid.freqs_mhz < event["freq_hi_mhz"]
    )
    return is_saturated(pyramid, peaks, means, in_band)


def _find_match(event: np.void, others: np.ndarray, header: Header) -> int | None:
    """The index of the brightest of `others` of which `event` is a duplicate or a sidelobe."""
    edges_mhz = np.array([event["freq_hi_mhz"], event["freq_lo_mhz"]])
    widths_s = (event["width_ms"] + others["width_ms"]) / 1000
    comparison = (
        event["time_s"] - others["time_s"],
        event["dm"] - others["dm"],
        compute_delay_s(1.0, edges_mhz, header.ref_freq_mhz),
        np.maximum(MATCH_WIDTHS * widths_s, COMPONENT_GAP_S),
    )
    is_brighter = others["snr"] > SIDELOBE_SNR_RATIO * event["snr"]
    same = is_same_burst(*comparison) | (is_crossing(*comparison) & is_brighter)
    same &= ~others["low_dm"]
    return int(np.where(same, others["snr"], 0).argmax()) if same.any() else None
