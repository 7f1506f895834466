"""A rotation period from the arrival times of single pulses, as is done for RRATs."""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

PERIOD_MIN_S, PERIOD_MAX_S = 0.02, 30.0
MIN_PULSES = 4  # three arrival times fit some period by chance
MAX_PULSES = 48  # the search uses the densest run of this many; the others refine its result
MAX_BINS = 2**22  # bounds the time and memory of the FFT
PEAKS_PER_OCTAVE = 64  # spectral peaks refined by least squares
FALSE_ALARM_MAX = 0.01
JITTER_MIN_S = 1e-4  # no arrival time is more precise than about one sample
OVERSAMPLING = 4  # frequency bins per spectral peak, and time bins per shortest period
FIT_ITERATIONS = 5
SIGMA_PER_MAD = 1.5  # for Gaussian residuals
OUTLIER_SIGMAS = 4  # a pulse with this residual has half weight
LOG_PERIOD_RANGE = np.log(PERIOD_MAX_S / PERIOD_MIN_S)


class Period(NamedTuple):
    period_s: float
    err_s: float
    false_alarm: float  # the probability that random times align as well at any trial period


def find_period(times_s: np.ndarray, width_s: float) -> Period | None:
    """The period that fits most of `times_s`, or None if none is significant."""
    times_s = np.unique(times_s)
    n = min(len(times_s), MAX_PULSES)
    if n < MIN_PULSES:
        return None
    first = int(np.argmin(times_s[n - 1 :] - times_s[: len(times_s) - n + 1]))
    times_s = times_s - times_s[first : first + n].mean()
    run_s = times_s[first : first + n]
    highest_hz = min(1 / max(PERIOD_MIN_S, 2 * width_s), _compute_max_frequency_hz(run_s))
    freqs_hz = _find_trial_frequencies(run_s, highest_hz)
    if not len(freqs_hz):
        return None
    phases = np.angle(np.exp(2j * np.pi * np.outer(freqs_hz, run_s)).sum(axis=1)) / (2 * np.pi)
    freqs_hz, phases, _ = _fit_frequencies(run_s, freqs_hz, phases)
    log_chance = _compute_log_false_alarm(run_s, freqs_hz, phases)
    best = int(np.argmin(log_chance))
    if log_chance[best] > np.log(FALSE_ALARM_MAX):
        return None
    # Double the fitted span at each step, so that no rotation is miscounted.
    freq_hz, phase, half_span_s = freqs_hz[best : best + 1], phases[best : best + 1], np.ptp(run_s)
    while True:
        freq_hz, phase, err_hz = _fit_frequencies(
            times_s[np.abs(times_s) <= half_span_s], freq_hz, phase
        )
        if half_span_s >= np.abs(times_s).max():
            return Period(1 / freq_hz[0], err_hz[0] / freq_hz[0] ** 2, np.exp(log_chance[best]))
        half_span_s *= 2


def _compute_max_frequency_hz(times_s: np.ndarray) -> float:
    """Above this, even perfectly aligned pulses would exceed FALSE_ALARM_MAX."""
    n = len(times_s)
    scale = FALSE_ALARM_MAX / (n * np.ptp(times_s) * LOG_PERIOD_RANGE)
    return scale ** (1 / (n - 1)) / JITTER_MIN_S ** ((n - 2) / (n - 1))


def _find_trial_frequencies(times_s: np.ndarray, highest_hz: float) -> np.ndarray:
    """The highest peaks of the pulse train's spectrum, in each octave."""
    span_s = OVERSAMPLING * np.ptp(times_s)
    bin_s = max(1 / (OVERSAMPLING * highest_hz), span_s / MAX_BINS)
    size = fft.next_fast_len(int(span_s / bin_s) + 2, real=True)
    counts = np.bincount(((times_s - times_s[0]) / bin_s).astype(int), minlength=size)
    spectrum = np.abs(fft.rfft(counts.astype(np.float32)))[: size // OVERSAMPLING + 2]
    peaks = 1 + np.flatnonzero((spectrum[1:-1] >= spectrum[:-2]) & (spectrum[1:-1] > spectrum[2:]))
    peaks = peaks[peaks >= size * bin_s / PERIOD_MAX_S]
    octaves = np.split(peaks, np.searchsorted(peaks, 2 ** np.arange(MAX_BINS.bit_length())))
    best = [octave[np.argsort(spectrum[octave])[-PEAKS_PER_OCTAVE:]] for octave in octaves]
    return np.concatenate(best) / (size * bin_s)


def _compute_turns(times_s: np.ndarray, freqs_hz: np.ndarray, phases: np.ndarray) -> np.ndarray:
    return np.outer(freqs_hz, times_s) - phases[:, None]


def _fit_frequencies(
    times_s: np.ndarray, freqs_hz: np.ndarray, phases: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Refine each trial by least squares, down-weighting outliers. Also returns its error."""
    for _ in range(FIT_ITERATIONS):
        turns = _compute_turns(times_s, freqs_hz, phases)
        residuals = turns - np.rint(turns)
        sigma = SIGMA_PER_MAD * np.median(np.abs(residuals), axis=1) + JITTER_MIN_S * np.abs(
            freqs_hz
        )
        weights = 1 / (1 + (residuals / (OUTLIER_SIGMAS * sigma[:, None])) ** 4)
        weights /= (total := weights.sum(axis=1))[:, None]
        centre_s = weights @ times_s
        offsets_s = times_s - centre_s[:, None]
        variance_s2 = (weights * offsets_s**2).sum(axis=1)
        slope = (weights * offsets_s * residuals).sum(axis=1) / variance_s2
        freqs_hz = freqs_hz - slope
        phases = phases + (weights * residuals).sum(axis=1) - slope * centre_s
    return freqs_hz, phases, sigma / np.sqrt(np.maximum(total - 2, 1) * variance_s2)


def _compute_log_false_alarm(
    times_s: np.ndarray, freqs_hz: np.ndarray, phases: np.ndarray
) -> np.ndarray:
    """m of n random phases fall in a window w with chance m C(n, m) w^(m - 1); take the best m."""
    n = len(times_s)
    turns = _compute_turns(times_s, freqs_hz, phases)
    rotations = np.rint(turns)
    residuals = np.abs(turns - rotations)
    residuals[:, 1:][np.diff(rotations) == 0] = 0.5  # a second pulse in one rotation is no evidence
    m = np.arange(max(MIN_PULSES, n // 2), n + 1)
    windows = 2 * np.sort(residuals)[:, m - 1] + JITTER_MIN_S * np.abs(freqs_hz)[:, None]
    log_single = np.log(m * special.comb(n, m)) + (m - 1) * np.log(windows)
    # Trials: the frequencies up to this one that such a window resolves, for each m, and for
    # each e-folding of the range of periods, so that a long period is not penalised for short ones.
    distinct = (1 + np.ptp(times_s) * np.abs(freqs_hz))[:, None] / windows
    trials = distinct * len(m) * LOG_PERIOD_RANGE
    return (log_single + np.log(trials)).min(axis=1)
