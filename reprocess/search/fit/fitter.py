"""The fit of the pulse model: time, DM and width by a pattern search, then band and shape."""

from typing import NamedTuple

import numpy as np

from reprocess.core.jit import compiled
from reprocess.search.fit.pulse_model import (
    MIN_SIGMA,
    TINY,
    FitData,
    Pulse,
    apply_filter,
    compute_index_moments,
    compute_moments,
    compute_timing_error,
    filter_rows,
)

OFFSET, DM, WIDTH, INDEX = 1, 2, 4, 8  # bit flags for the free parameters
USUAL_PARAMETERS = OFFSET | DM | WIDTH
MAX_ITERATIONS = 24
STEP_SIGMAS = 0.8  # the first step moves arrival times by this RMS, in units of the pulse's σ
STEP_VARIANCE_RATIO = 2.5  # the first step in width changes the recorded σ² by this factor
MIN_STEP, MIN_STEP_SNR = 0.2, 2.0  # steps end at this fraction, or at 2 / (S/N) if that is less
MIN_WINDOW_SIGMAS = 24  # a wider pulse would leave too little of the window for the baseline
MAX_INDEX_STEP = 1.5  # the model is linear in the dispersion index over this range
INDEX_LIMITS = (-12.0, 8.0)  # only an unconstrained index reaches them
INDEX_SHAPE_ERROR = 0.15  # of the pulse's σ: curvature from scattering and drifting sub-pulses

BAND_STEPS, MIN_BAND_STEPS = 32, 4  # a sub-band is at least 4/32 of the band
MAX_BAND_ITERATIONS = 4
# A free parameter also raises the S/N of noise, so it must add this much to S/N².
BAND_PENALTY, BOXCAR_PENALTY, UNSMEARED_PENALTY = 9.0, 3.0, 9.0
UNSMEARED_PENALTY_FRACTION = 0.05  # of S/N², since any bright pulse departs from the model
SHAPE_SNR_MIN = 8.0  # a fainter pulse has no measurable shape, and is modelled as a bell

NARROWBAND_DIVISOR = 12  # narrowband RFI fills at most 1/12 of the band
# A row is RFI if its S/N exceeds margin + ratio × that of the brightest row outside that 1/12.
RFI_ROW_MARGIN, RFI_ROW_RATIO = 2.0, 2.5
RFI_ROW_REFERENCE_MIN = 1.2  # the S/N of that reference row in pure noise


class FitResult(NamedTuple):
    data: FitData  # the input, or a copy without the rows that hold narrowband RFI
    pulse: Pulse
    snr: float  # in white noise


def fit_pulse(
    data: FitData, pulse: Pulse, noise: float, subband_snr_min: float, free: int = USUAL_PARAMETERS
) -> FitResult:
    """Alternate between maximising the S/N and selecting the band, until the band is stable.

    `noise` is the filter's σ relative to white noise. A sub-band needs an S/N of `subband_snr_min`.
    """
    row_count = len(data.signal)
    for _ in range(MAX_BAND_ITERATIONS):
        pulse, snr = maximize_snr(data, pulse, free)
        sums = filter_rows(data, pulse._replace(first=0, last=row_count))[1]
        if len(rfi_rows := _find_rfi_rows(sums)):
            data = data._replace(signal=data.signal.copy(), variance=data.variance.copy())
            data.signal[rfi_rows] = data.variance[rfi_rows] = sums[:, rfi_rows] = 0
        first, last, band_snr, full_snr = find_best_band(sums)
        gain = band_snr**2 - max(full_snr, 0) ** 2
        if gain <= BAND_PENALTY * noise**2 or band_snr <= subband_snr_min * noise:
            first, last = 0, row_count
        if (first, last) == (pulse.first, pulse.last) and not len(rfi_rows):
            return FitResult(data, pulse, snr)
        pulse = pulse._replace(first=first, last=last)
    return FitResult(data, pulse, filter_rows(data, pulse)[0])


def select_shape(fit: FitResult, noise: float) -> FitResult:
    """The fit with a boxcar in place of the bell, if that is significantly better."""
    if fit.snr > SHAPE_SNR_MIN * noise:
        pulse, snr = maximize_snr(fit.data, fit.pulse._replace(is_boxcar=True), USUAL_PARAMETERS)
        if snr**2 > fit.snr**2 + BOXCAR_PENALTY * noise**2:
            return FitResult(fit.data, pulse, snr)
    return fit


def select_smearing(fit: FitResult, noise: float) -> FitResult:
    """The fit with intra-channel smearing, unless one without is significantly better.

    Channels may have been dedispersed coherently, or summed after dedispersion, with no record of
    it in the header.
    """
    data, pulse, _ = fit
    recorded_sigma = compute_moments(data, pulse)[2]
    if pulse.is_smeared and pulse.sigma > recorded_sigma / np.sqrt(2):  # smearing is minor
        return fit
    start = pulse._replace(is_smeared=not pulse.is_smeared, sigma=recorded_sigma / 2)
    other = FitResult(data, *maximize_snr(data, start, USUAL_PARAMETERS))
    smeared, unsmeared = (fit, other) if pulse.is_smeared else (other, fit)
    penalty = UNSMEARED_PENALTY * noise**2 + UNSMEARED_PENALTY_FRACTION * smeared.snr**2
    return unsmeared if unsmeared.snr**2 > smeared.snr**2 + penalty else smeared


def fit_dispersion_index(fit: FitResult, noise: float) -> tuple[Pulse, float]:
    """The pulse with a free dispersion index, and the 1σ error of that index.

    The band is free too, since a sweep of another index matches `fit` in only part of its band.
    """
    data, pulse, snr = fit_pulse(fit.data, fit.pulse, noise, 0.0, USUAL_PARAMETERS | INDEX)
    timing_error = compute_timing_error(data, pulse, snr / noise, INDEX_SHAPE_ERROR)
    return pulse, timing_error / compute_index_moments(data, pulse)[2]


def fit_zero_dm(data: FitData, pulse: Pulse) -> float:
    """The S/N, in white noise, of the best undispersed pulse that crosses `pulse` mid-band."""
    offset = pulse.offset + pulse.dm * compute_moments(data, pulse)[0]
    return max(maximize_snr(data, pulse._replace(offset=offset, dm=0.0), OFFSET | WIDTH)[1], 0.0)


@compiled()
def maximize_snr(data: FitData, pulse: Pulse, free: int) -> tuple[Pulse, float]:
    """The nearest maximum of the white-noise S/N over the `free` parameters, and that S/N."""
    sums, buffer = np.empty((2, len(data.signal))), np.empty_like(data.signal[0])
    best_snr, scale = apply_filter(data, pulse, sums, buffer), 1.0
    for _ in range(MAX_ITERATIONS):
        moments, previous_snr = compute_moments(data, pulse), best_snr
        for parameter in (OFFSET, DM, WIDTH, INDEX):
            if not parameter & free:
                continue
            for step in (scale, -scale):
                trial = _step_parameter(data, pulse, parameter, step, moments)
                snr = best_snr if trial == pulse else apply_filter(data, trial, sums, buffer)
                if snr > best_snr:
                    pulse, best_snr = trial, snr
                    break
        if best_snr == previous_snr:
            scale /= 2
            if scale < min(MIN_STEP, MIN_STEP_SNR / max(best_snr, 1.0)):
                break
    return pulse, best_snr


@compiled()
def _step_parameter(
    data: FitData, pulse: Pulse, parameter: int, step: float, moments: tuple[float, float, float]
) -> Pulse:
    mean_delay, spread, recorded_sigma = moments
    offset, dm, sigma, first, last, is_boxcar, tail, tail_index, is_smeared, index = pulse
    if parameter == OFFSET:
        offset += STEP_SIGMAS * step * recorded_sigma
    elif parameter == DM:  # at a constant arrival time in the middle of the band
        dm = max(dm + STEP_SIGMAS * step * recorded_sigma / spread, 0.0)
        offset -= (dm - pulse.dm) * mean_delay
    elif parameter == INDEX:  # changes only the track's curvature
        offset_change, dm_change, curvature = compute_index_moments(data, pulse)
        step *= min(STEP_SIGMAS * recorded_sigma / curvature, MAX_INDEX_STEP)
        if INDEX_LIMITS[0] <= index + step <= INDEX_LIMITS[1]:
            offset, dm, index = offset - step * offset_change, dm - step * dm_change, index + step
    else:
        variance = sigma**2 + recorded_sigma**2 * (STEP_VARIANCE_RATIO**step - 1)
        sigma = min(np.sqrt(max(variance, MIN_SIGMA**2)), data.signal.shape[1] / MIN_WINDOW_SIGMAS)
    return Pulse(offset, dm, sigma, first, last, is_boxcar, tail, tail_index, is_smeared, index)


def _find_rfi_rows(sums: np.ndarray) -> np.ndarray:
    snrs = sums[0] / np.sqrt(sums[1] + TINY)
    rank = len(snrs) - 1 - max(len(snrs) // NARROWBAND_DIVISOR, 1)
    reference = max(np.partition(snrs, rank)[rank], RFI_ROW_REFERENCE_MIN)
    return np.flatnonzero(snrs > RFI_ROW_MARGIN + RFI_ROW_RATIO * reference)


@compiled()
def find_best_band(sums: np.ndarray) -> tuple[int, int, float, float]:
    """The range of rows with the highest S/N, that S/N, and the S/N of all rows."""
    row_count = sums.shape[1]
    steps = min(BAND_STEPS, row_count)
    signal, variance = np.zeros(row_count + 1), np.zeros(row_count + 1)
    for row in range(row_count):
        signal[row + 1], variance[row + 1] = (
            signal[row] + sums[0, row],
            variance[row] + sums[1, row],
        )
    best = (0, row_count, 0.0)
    for start in range(steps):
        for stop in range(start + max(MIN_BAND_STEPS * steps // BAND_STEPS, 1), steps + 1):
            first, last = start * row_count // steps, stop * row_count // steps
            snr = (signal[last] - signal[first]) / np.sqrt(variance[last] - variance[first] + TINY)
            if snr > best[2]:
                best = (first, last, snr)
    return best[0], best[1], best[2], signal[-1] / np.sqrt(variance[-1] + TINY)
