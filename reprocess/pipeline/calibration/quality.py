"""Each file's quality, usable time and fluence limit."""

import math
from collections.abc import Iterator

import numpy as np

from reprocess.pipeline.calibration.monitor import MonitoredObservation
from reprocess.pipeline.calibration.noise_diode import has_noise_diode
from reprocess.pipeline.calibration.sensitivity import WINDOW_BINS, invert_digitiser, measure_noise
from reprocess.pipeline.work import Row
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.beam_search import SearchResult
from reprocess.simulate.reference_burst import (
    compute_fluence_jy_ms,
    compute_nominal_amplitude,
    compute_reference_sigma_s,
)
from reprocess.telescope.radiometer import DIGITISER_LOSS

MIN_WINDOW_COUNT, MAX_WINDOW_CHANNELS = 4, 800  # 8 windows of 96 channels, or 4 of 1024
MIN_WINDOW_BINS = 256  # in fewer, the radiometer equation is better than a measurement
MAX_GOOD_LOSS = 1.4  # of sensitivity, by one cause: as if half of the band were gone
MAX_GOOD_LOST_FRACTION = 0.05  # of the time, by one cause
MIN_USABLE_FRACTION = 0.1  # with less, the limit describes little of the file
MAX_NOISE_RATIO = 2.0  # to the file's quiet windows; the file's limit does not hold in noisier ones
QUIET_QUANTILE = 0.25
STORM_EVENTS_PER_S = 2.0  # undispersed, over the whole file
MIN_STORM_EVENTS = 20  # so that a few impulses in a short file are no storm


def assess_file(
    file: MonitoredObservation, start_s: float, result: SearchResult, snr_min: float
) -> Row:
    """The columns about quality of a file that begins `start_s` into the beam that was searched."""
    header, pyramid = file.header, result.pyramid
    # Bins of about 2 ms resolve the reference burst, and a diode of up to about 30 Hz.
    level = max(round(math.log2(compute_reference_sigma_s(header) / header.tsamp_s)), 0)
    windows = list(_cut_windows(pyramid, level, start_s, header.duration_s))
    noise, noisy_fraction = _summarise_noise(
        np.array([measure_noise(pyramid, level, window) for window in windows]),
        compute_nominal_amplitude(header) / math.sqrt(max(1 - result.masked_fraction, 1e-6)),
    )
    recorded = snr_min * noise
    amplitude = invert_digitiser(file.kept_samples, header, recorded)
    if not (result.seconds_searched and math.isfinite(amplitude)):
        reason = "the digitiser could not record a burst" if result.seconds_searched else "no data"
        return {"quality": "unusable", "quality_reason": reason, "seconds_usable": 0.0}

    sensitivity_losses = {
        "digitiser thresholds": amplitude / recorded / DIGITISER_LOSS.get(header.nbits, 1.0),
        "excess noise or missing channels": noise / compute_nominal_amplitude(header),
    }
    lost_fractions = {
        "gaps or blanked RFI": 1 - result.seconds_searched / pyramid.header.duration_s,
        "RFI or gain changes": noisy_fraction,
        "repeated samples": file.repeated_fraction,
        "noise diode": sum(map(has_noise_diode, windows)) / max(len(windows), 1),
    }
    reasons = [
        *(
            f"{cause}: {loss:.1f} times less sensitive"
            for cause, loss in sensitivity_losses.items()
            if loss > MAX_GOOD_LOSS
        ),
        *(
            f"{cause}: {fraction:.0%} of the time"
            for cause, fraction in lost_fractions.items()
            if fraction > MAX_GOOD_LOST_FRACTION
        ),
    ]
    impulses = result.events[result.events["low_dm"]]
    offsets_s = impulses["time_s"] - start_s
    impulse_count = impulses["n_pulses"][(offsets_s >= 0) & (offsets_s < header.duration_s)].sum()
    if impulse_count > max(STORM_EVENTS_PER_S * header.duration_s, MIN_STORM_EVENTS):
        reasons.append(f"RFI storm: {impulse_count} undispersed pulses")

    usable_fraction = math.prod(1 - fraction for fraction in lost_fractions.values())
    is_usable = usable_fraction >= MIN_USABLE_FRACTION
    return {
        "quality": "unusable" if not is_usable else "degraded" if reasons else "good",
        "quality_reason": "; ".join(reasons) or None,
        "seconds_usable": is_usable * usable_fraction * header.duration_s,
        "fluence_limit_jy_ms": compute_fluence_jy_ms(pyramid.header, amplitude),
    }


def _cut_windows(
    pyramid: Pyramid, level: int, start_s: float, duration_s: float
) -> Iterator[np.ndarray]:
    """Evenly spaced windows of the interval; none if it is too short to measure noise."""
    first, bin_count = (
        int(seconds / pyramid.get_tsamp_s(level)) for seconds in (start_s, duration_s)
    )
    nchan, length = pyramid.header.nchan, min(bin_count, WINDOW_BINS)
    if length >= MIN_WINDOW_BINS:
        count = min(round(bin_count / length), max(MAX_WINDOW_CHANNELS // nchan, MIN_WINDOW_COUNT))
        for centre in (np.arange(count) + 0.5) * bin_count / count:
            start = first + int(np.clip(centre - length / 2, 0, bin_count - length))
            yield pyramid.gather_samples(level, np.full(nchan, start), length)


def _summarise_noise(window_noise: np.ndarray, floor: float) -> tuple[float, float]:
    """The typical noise of the usable windows, and the fraction that are too noisy to use.

    `floor` is white noise in the unmasked data. A nearly saturated channel can look quieter.
    """
    noise = window_noise[np.isfinite(window_noise)]
    if not len(noise):
        return floor, 0.0
    is_noisy = noise > MAX_NOISE_RATIO * np.quantile(noise, QUIET_QUANTILE)
    return max(float(np.median(noise[~is_noisy])), floor), float(is_noisy.mean())
