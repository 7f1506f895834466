"""The fit of the search's pulse model to a view's data along a track, with RFI removed."""

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from reprocess.core.dispersion import DISPERSION_CONSTANT
from reprocess.core.jit import compiled
from reprocess.inference.saliency.sweep_view import BINS, ROWS, View
from reprocess.search.fit import fitter
from reprocess.search.fit.baseline_estimation import (
    choose_baseline,
    has_trailing_dip,
    measure_noise,
    subtract_baseline,
)
from reprocess.search.fit.pulse_model import (
    TINY,
    FitData,
    Pulse,
    compute_moments,
    filter_rows,
    subtract_pulse,
)
from reprocess.search.fit.pulse_profile import compute_profile
from reprocess.search.fit.window import compute_box_and_gap, downweight_red_rows

DETECTION_SNR = 7.0  # only above this are a burst's spectrum and further components fitted
SUBBANDS = 24  # in which the spectrum is measured
MAX_SPECTRUM_GAIN = 1.4  # the largest factor by which a patchy spectrum may raise the S/N
COMPONENT_BINS = 20  # further components lie within this of the track
MAX_COMPONENTS = 3  # besides the main one
COMPONENT_PENALTY = 6.0  # what each must add to S/N²
NOISE_TOLERANCE = 1.1  # RFI residuals elsewhere in a view raise its measured noise by this factor
MAX_ZERO_RUN = 7  # bins; more consecutive zeros are missing data, not rounded noise
ZERO_DM_SCALES = ((1, 1), (4, 1), (12, 1), (4, 9))  # (sub-bands, bins) of the RFI estimates
ZERO_DM_THRESHOLD = 3  # an estimate is subtracted where its power is this many times the noise's
RFI_RESIDUAL_FRACTION = 0.6  # the error of a subtracted estimate, which down-weights its pixels


def remove_zero_dm(view: View, protected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Subtract undispersed RFI, as measured outside the `protected` pixels.

    Only significant RFI is subtracted, so clean data loses no S/N. Returns the weighted image, and
    the weights.
    """
    image, is_present = view.image, maximum_filter1d(view.pixels != 0, MAX_ZERO_RUN)
    shifts = np.rint(view.dm_removed * view.bins_per_dm).astype(np.int64)
    rfi = np.zeros_like(image)
    for subbands, bins in ZERO_DM_SCALES:
        sums = _sum_at_zero_dm(image - rfi, is_present & ~protected, shifts, subbands)
        count, total = bins * uniform_filter1d(sums, bins)
        mean = total / np.maximum(count, 1)
        power = uniform_filter1d(mean * total, 3 * bins) / ZERO_DM_THRESHOLD
        _add_at_zero_dm(mean * (1 - 1 / np.maximum(power, 1)), shifts, rfi)
    weights = is_present / (1 + np.square(np.square(RFI_RESIDUAL_FRACTION * rfi)))
    return (image - rfi) * weights, weights


@compiled(fastmath=True)
def _sum_at_zero_dm(
    image: np.ndarray, is_used: np.ndarray, shifts: np.ndarray, subbands: int
) -> np.ndarray:
    """(2, subbands, times): the count and the sum of the used pixels."""
    sums = np.zeros((2, subbands, BINS + shifts.max()), np.float32)
    for row in range(ROWS):
        subband = row * subbands // ROWS
        count, total = sums[0, subband, shifts[row] :], sums[1, subband, shifts[row] :]
        for t in range(BINS):
            count[t] += np.float32(is_used[row, t])
            total[t] += np.float32(is_used[row, t]) * image[row, t]
    return sums


@compiled
def _add_at_zero_dm(series: np.ndarray, shifts: np.ndarray, image: np.ndarray) -> None:
    for row in range(ROWS):
        values = series[row * len(series) // ROWS, shifts[row] :]
        for t in range(BINS):
            image[row, t] += values[t]


def compute_arrival_bins(view: View, pulse: Pulse) -> np.ndarray:
    """The arrival in each row of a pulse whose offset counts from the view's first bin."""
    return pulse.offset + (pulse.dm - view.dm_removed) * view.bins_per_dm


def fit_view_data(
    view: View, pulse: Pulse, protected: np.ndarray
) -> tuple[fitter.FitResult, float]:
    """The fit that starts at `pulse`, and its noise relative to white noise."""
    arrivals = compute_arrival_bins(view, pulse)
    starts = np.rint(arrivals).astype(np.int64) - BINS // 2
    signal, variance = (_shift_rows(image, starts) for image in remove_zero_dm(view, protected))
    # A view does not store its channel width, so the pulse's width includes the smearing.
    axes = arrivals - pulse.offset - starts, view.bins_per_dm, np.full(ROWS, TINY), 1.0, pulse.dm
    reference_delay = float(DISPERSION_CONSTANT / view.ref_freq_mhz**2 / view.bin_s)
    data = FitData(signal, variance, *axes, reference_delay)
    box, gap = compute_box_and_gap(compute_moments(data, pulse)[2], BINS)
    if has_trailing_dip(compute_profile(data, pulse), box, gap):
        signal[:, BINS // 2 + gap + 1 :] = variance[:, BINS // 2 + gap + 1 :] = 0
    baseline = choose_baseline(compute_profile(data, pulse), box, gap, 1.0)
    noise = min(subtract_baseline(signal, variance, baseline), 1.0)
    downweight_red_rows(signal, variance, box, gap)
    fit = fitter.select_shape(fitter.fit_pulse(data, pulse, noise, 0.0), noise)
    measured = measure_noise(compute_profile(fit.data, fit.pulse), baseline, gap, gap, noise)
    return fit, max(noise, measured / NOISE_TOLERANCE)


@compiled
def _shift_rows(image: np.ndarray, starts: np.ndarray) -> np.ndarray:
    shifted = np.zeros((ROWS, BINS), np.float32)
    for row, start in enumerate(starts):
        for t in range(max(-start, 0), min(BINS - start, BINS)):
            shifted[row, t] = image[row, t + start]
    return shifted


def compute_total_snr(fit: fitter.FitResult, noise: float) -> float:
    """The S/N of a burst with its further components and its patchy spectrum."""
    if (snr := fit.snr / noise) <= DETECTION_SNR:
        return snr
    data, pulse, _ = fit
    sums = filter_rows(data, pulse._replace(first=0, last=ROWS))[1].reshape(2, SUBBANDS, -1).sum(2)
    snrs, rows = sums[0] / np.sqrt(sums[1] + TINY) / noise, np.arange(ROWS).reshape(SUBBANDS, -1)
    in_band = ((rows >= pulse.first) & (rows < pulse.last)).any(axis=1)
    inside, outside = snrs[in_band & (sums[1] > 0)], snrs[~in_band & (sums[1] > 0)]
    # The S/N² that a flat spectrum misses, less what noise contributes on average.
    excess = max(len(inside) * (inside.var() - 1), 0)
    excess += max(np.square(outside.clip(0)).sum() - len(outside) / 2, 0)
    gain = min(np.sqrt(1 + excess / snr**2), MAX_SPECTRUM_GAIN)
    return float(gain * np.sqrt(snr**2 + min(_sum_components(data, pulse, noise), snr**2)))


def _sum_components(data: FitData, main: Pulse, noise: float) -> float:
    """The S/N² of further components, each fitted to the residual of the previous ones."""
    total, pulse = 0.0, main
    offsets = main.offset + np.arange(-COMPONENT_BINS, COMPONENT_BINS + 1, 2.0)
    starts = [main._replace(offset=offset, is_boxcar=False) for offset in offsets.tolist()]
    for _ in range(MAX_COMPONENTS):
        data = data._replace(signal=subtract_pulse(data, pulse))
        start = starts[np.argmax([filter_rows(data, start)[0] for start in starts])]
        pulse, snr = fitter.maximize_snr(data, start, fitter.OFFSET | fitter.WIDTH)
        if (gain := (max(snr, 0) / noise) ** 2 - COMPONENT_PENALTY) <= 0:
            break
        total += gain
    return total
