"""Forced photometry: the amplitude along an event's track in a beam, with or without a trigger."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import erfinv

from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.core.jit import compiled
from reprocess.core.statistics import ClipRule, compute_clipped_rms, compute_clipped_statistics
from reprocess.preprocess.cutout import compute_arrival_samples
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.unpack import POWER_SIGMA
from reprocess.preprocess.unpack_kernels import MISSING

WINDOW_BINS = 96  # over 20 pulse widths, for the baseline and the noise
MIN_WIDTH_BINS = 2.0  # the pulse is 2 to 4 bins wide, where the sampling allows
PULSE_HALF_BINS = 7  # the baseline and the noise are measured further than this from the centre
SUBBAND_COUNT = 8
# RFI that crosses the track raises one or two sub-bands. Their S/N is limited to twice the median
# sub-band's plus this, which leaves a patchy or steep spectrum nearly whole.
SUBBAND_EXCESS_SNR = 2.0
BASELINE_CLIP = ClipRule(
    clip_sigma=3.5, max_iterations=3, min_count=8, outlier_sigma=4.5, quantum=1.0
)
SATURATED_FILL = 0.8  # of the digitiser's headroom; in 1-bit data, 90% ones
MAX_FILL = 0.95  # beyond it, a sample's noise hides the amplitude
MIN_SATURATED_SNR = 6.0  # a fainter signal reaches SATURATED_FILL only by chance


class Photometry(NamedTuple):
    """One entry for each event. All are NaN where the beam has no data along the track."""

    snr: np.ndarray
    noise: np.ndarray  # the amplitude at an S/N of 1, in units of one sample's undigitised noise
    saturated_width: np.ndarray  # of a pulse that fills the digitiser's range, in s; else 0


def measure_tracks(pyramid: Pyramid, events: pd.DataFrame) -> Photometry:
    """`events` has the columns of EVENT, with `time_s` on this beam's clock and in time order."""
    tsamp_s, ceiling = pyramid.header.tsamp_s, pyramid.unpacker.max_power.astype(np.float64)
    results = np.full((len(events), 3), np.nan)
    profiles, bin_s = np.zeros((len(events), WINDOW_BINS)), np.zeros(len(events))
    filters = np.zeros((len(events), WINDOW_BINS))
    names = ["time_s", "dm", "width_ms", "freq_lo_mhz", "freq_hi_mhz", "saturated"]
    for index, row in enumerate(events[names].itertuples(index=False)):
        width_samples = max(row.width_ms / 1e3 / tsamp_s, 1.0)
        level = max(int(math.log2(width_samples / MIN_WIDTH_BINS)), 0)
        bin_s[index] = tsamp_s * 2**level
        starts = np.rint(compute_arrival_samples(pyramid, row.time_s, row.dm, level)).astype(
            np.int64
        )
        power = pyramid.gather_samples(level, starts - WINDOW_BINS // 2, WINDOW_BINS)
        in_band = (pyramid.freqs_mhz >= row.freq_lo_mhz) & (pyramid.freqs_mhz <= row.freq_hi_mhz)
        sigma_bins = width_samples / 2**level / FWHM_PER_SIGMA
        filters[index] = np.exp(
            -0.5 * ((np.arange(WINDOW_BINS) - WINDOW_BINS // 2) / sigma_bins) ** 2
        )
        results[index, :2] = _measure_window(
            power[in_band], ceiling[in_band], filters[index], level, row.saturated, profiles[index]
        )
    snr, noise = results[:, 0], results[:, 1]
    # One bit records 2 Φ(x) - 1 of a signal of x σ, and deeper digitisers are linear to the limit.
    fill = np.clip(profiles, -MAX_FILL, MAX_FILL)
    linear = erfinv(fill) * 2 / math.sqrt(math.pi) if pyramid.header.nbits <= 2 else fill
    is_bright = snr > MIN_SATURATED_SNR
    with np.errstate(invalid="ignore", divide="ignore"):
        correction = np.where(is_bright, (linear * filters).sum(1) / (fill * filters).sum(1), 1)
    pulse = profiles[:, WINDOW_BINS // 2 - PULSE_HALF_BINS : WINDOW_BINS // 2 + PULSE_HALF_BINS + 1]
    is_saturated = is_bright & (pulse.max(axis=1) > SATURATED_FILL)
    width_s = np.maximum(pulse, 0).sum(axis=1) * bin_s
    return Photometry(snr, noise * np.fmax(correction, 1), np.where(is_saturated, width_s, 0))


@compiled
def _measure_window(
    power: np.ndarray,
    ceiling: np.ndarray,
    pulse_filter: np.ndarray,
    level: int,
    has_dip: bool,
    fill: np.ndarray,
) -> tuple[float, float]:
    """The S/N and its unit of amplitude. `fill` receives the profile as a share of the headroom.

    With `has_dip`, only the samples before the pulse count as noise, since a high-pass filter
    leaves a bright pulse a negative tail.
    """
    centre, channel_count = WINDOW_BINS // 2, len(power)
    subband_count = min(SUBBAND_COUNT, channel_count)
    is_off_pulse = np.empty(WINDOW_BINS, np.bool_)
    for t in range(WINDOW_BINS):
        is_off_pulse[t] = t < centre - PULSE_HALF_BINS or (
            t > centre + PULSE_HALF_BINS and not has_dip
        )
    off_pulse = np.empty(WINDOW_BINS, np.uint16)
    signal, live = np.zeros((subband_count, WINDOW_BINS)), np.zeros((subband_count, WINDOW_BINS))
    headroom = np.zeros(WINDOW_BINS)
    for channel in range(channel_count):
        samples, subband = power[channel], channel * subband_count // channel_count
        for t in range(WINDOW_BINS):
            off_pulse[t] = samples[t] if is_off_pulse[t] else MISSING
        mean, sigma = compute_clipped_statistics(off_pulse, BASELINE_CLIP)
        for t in range(WINDOW_BINS if sigma > 0 else 0):
            if samples[t] != MISSING:
                signal[subband, t] += (samples[t] - mean) / POWER_SIGMA
                live[subband, t] += 1
                fill[t] += samples[t] - mean
                headroom[t] += ceiling[channel] - mean
    for t in range(WINDOW_BINS):
        fill[t] /= max(headroom[t], 1.0)

    # Each sub-band's filter output at every lag, in units of that sub-band's measured noise.
    outputs, total = np.zeros(WINDOW_BINS), np.zeros(WINDOW_BINS)
    snrs, measured_count, response = np.empty(subband_count), 0, 0.0
    for subband in range(subband_count):
        gain = 0.0
        for t in range(centre - PULSE_HALF_BINS, centre + PULSE_HALF_BINS + 1):
            gain += live[subband, t] * pulse_filter[t] ** 2
        if gain < 0.5:
            continue
        outputs[:] = 0
        for t in range(PULSE_HALF_BINS, WINDOW_BINS - PULSE_HALF_BINS):
            for lag in range(-PULSE_HALF_BINS, PULSE_HALF_BINS + 1):
                outputs[t] += signal[subband, t + lag] * pulse_filter[centre + lag]
        noise = _measure_noise(outputs, is_off_pulse, math.sqrt(gain / 2**level))
        for t in range(WINDOW_BINS):
            total[t] += outputs[t] / noise
        snrs[measured_count] = outputs[centre] / noise
        measured_count += 1
        response += gain / noise
    if not measured_count:
        return np.nan, np.nan
    median = np.median(snrs[:measured_count])
    snr, limit = 0.0, abs(median) + SUBBAND_EXCESS_SNR
    for index in range(measured_count):
        snr += min(max(snrs[index], median - limit), median + limit)
    noise = _measure_noise(total, is_off_pulse, math.sqrt(measured_count))
    return snr / noise, noise / response


@compiled
def _measure_noise(outputs: np.ndarray, is_off_pulse: np.ndarray, white_noise: float) -> float:
    """The RMS of the off-pulse filter outputs, but no less than that of white noise."""
    kept, count = np.empty(len(outputs)), 0
    for t in range(len(outputs)):
        if is_off_pulse[t] and outputs[t] != 0:
            kept[count] = outputs[t]
            count += 1
    return (
        max(compute_clipped_rms(kept[:count], white_noise), white_noise) if count else white_noise
    )
