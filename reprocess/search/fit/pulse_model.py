"""The pulse model of every fit, and its matched filter. Times are in samples.

In each row the pulse is a near-Gaussian bell or a boxcar, convolved with a boxcar for the
intra-channel smearing and the sampling, and with an exponential scattering tail. Delays are exact,
not rounded to samples.
"""

import math
from typing import NamedTuple

import numpy as np

from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.core.jit import compiled, hot_loop, inlined

SUPPORT_SIGMAS = 2.85  # half the base of the polynomial bell that best matches a Gaussian
MIN_SIGMA = 0.2  # samples; a narrower pulse is unresolved
TAIL_LENGTHS = 5  # scattering times that are drawn; the rest holds under 1% of the fluence
VECTOR_LENGTH = 16  # samples; whole vectors are faster than a pulse's exact span
COLD_PLASMA_INDEX = -2.0  # the power of frequency in the dispersion delay
TINY = 1e-12  # added to a variance, which is zero where data is missing


class FitData(NamedTuple):
    """A window along a dispersion track, in rows of summed channels, highest frequency first."""

    signal: np.ndarray  # (rows, samples) float32, weighted
    variance: np.ndarray  # of `signal`, for white noise; zero where data is missing
    centres: np.ndarray  # per row, the sample on the window's track
    delays: np.ndarray  # per row and unit of DM, after the highest channel
    smearing: np.ndarray  # per row and unit of DM: the sweep within one channel
    sampling: float  # the squared length of the boxcar that represents sampling
    dm: float  # of the window's track
    reference_delay: float  # per unit of DM, of the highest channel after infinite frequency
    channel_dm: float = 0.0  # at which each channel was dedispersed coherently


class Pulse(NamedTuple):
    offset: float  # from the window's track, in the highest channel
    dm: float
    sigma: float  # intrinsic
    first: int  # the pulse fills rows first:last
    last: int
    is_boxcar: bool = False  # a boxcar of that σ, not a bell
    tail: float = 0.0  # the scattering time in the middle of those rows
    tail_index: float = 0.0  # its power of frequency
    is_smeared: bool = True  # False if narrower than the sweep within a channel allows
    dispersion_index: float = COLD_PLASMA_INDEX


class RowShape(NamedTuple):
    """A pulse in one row."""

    centre: float
    box: float  # the length of the boxcar
    sigma: float  # of the bell
    tail: float


@inlined
def compute_log_frequency(data: FitData, row: int, reference_row: int) -> float:
    """The logarithm of the ratio of two rows' frequencies."""
    origin = data.reference_delay
    return math.log((origin + data.delays[reference_row]) / (origin + data.delays[row])) / 2


@inlined
def compute_delay(data: FitData, pulse: Pulse, row: int) -> float:
    """The delay per unit of DM. Every dispersion index has the same delay and slope mid-band."""
    if pulse.dispersion_index == COLD_PLASMA_INDEX:
        return data.delays[row]
    middle, index = len(data.delays) // 2, pulse.dispersion_index
    log_frequency = compute_log_frequency(data, row, middle)
    change = math.expm1(index * log_frequency) / index if index else log_frequency
    slope = COLD_PLASMA_INDEX * (data.reference_delay + data.delays[middle])
    return data.delays[middle] + slope * change


@inlined
def compute_centre(data: FitData, pulse: Pulse, row: int) -> float:
    delay = pulse.dm * compute_delay(data, pulse, row) - data.dm * data.delays[row]
    return data.centres[row] + pulse.offset + delay


@inlined
def compute_smearing_dm(data: FitData, pulse: Pulse) -> float:
    """The DM that remains within a channel."""
    return abs(pulse.dm - data.channel_dm) * pulse.is_smeared


@inlined
def compute_smearing(data: FitData, pulse: Pulse, row: int) -> float:
    return compute_smearing_dm(data, pulse) * data.smearing[row]


@inlined
def compute_row_shape(data: FitData, pulse: Pulse, row: int) -> RowShape:
    squared_box, sigma, tail = data.sampling, pulse.sigma, pulse.tail
    if pulse.is_boxcar:
        squared_box, sigma = squared_box + 12 * sigma**2, MIN_SIGMA
    if tail > 0:
        middle = (pulse.first + pulse.last) // 2
        tail *= math.exp(pulse.tail_index * compute_log_frequency(data, row, middle))
    box = math.sqrt(squared_box + compute_smearing(data, pulse, row) ** 2)
    return RowShape(compute_centre(data, pulse, row), box, sigma, tail)


@inlined
def compute_span(shape: RowShape, length: int) -> tuple[int, int]:
    """The start and stop of the samples that hold `shape`, in a row of `length` samples."""
    half = shape.box / 2 + SUPPORT_SIGMAS * shape.sigma
    start = int(min(max(shape.centre - half + 1, 0), length))
    return start, int(min(max(shape.centre + half + 1 + TAIL_LENGTHS * shape.tail, start), length))


@inlined
def _integrate_bell(u: np.float32) -> np.float32:
    """The integral of (1 - u²)³ from 0 to `u`."""
    u = min(max(u, np.float32(-1)), np.float32(1))
    u2, one = u * u, np.float32(1)
    return u * (one + u2 * (u2 * (np.float32(3 / 5) - u2 * np.float32(1 / 7)) - one))


@inlined
def draw_row(output: np.ndarray, start: int, shape: RowShape) -> None:
    """Fill `output`, which begins at sample `start`. The fluence is the same for every shape."""
    edge, scale = np.float32(shape.box / 2), np.float32(1 / (SUPPORT_SIGMAS * shape.sigma))
    origin, height = np.float32(start - shape.centre), np.float32(1 / shape.box)
    for t in range(len(output)):
        x = origin + np.float32(np.int32(t))
        area = _integrate_bell((x + edge) * scale) - _integrate_bell((x - edge) * scale)
        output[t] = height * area
    if shape.tail > 0:  # a recursive filter, exact for a pulse that is linear between samples
        decay = math.exp(-1 / shape.tail)
        delayed = shape.tail * (1 - decay) - decay
        prompt, value, previous = 1 - decay - delayed, 0.0, 0.0
        for t in range(len(output)):
            value, previous = decay * value + prompt * output[t] + delayed * previous, output[t]
            output[t] = value


@hot_loop(fastmath=True)
def apply_filter(data: FitData, pulse: Pulse, sums: np.ndarray, buffer: np.ndarray) -> float:
    """The pulse's S/N in white noise. `sums` receives each row's output and its variance."""
    length = data.signal.shape[1]
    total, total_variance = 0.0, 0.0
    for row in range(pulse.first, pulse.last):
        shape = compute_row_shape(data, pulse, row)
        start, stop = compute_span(shape, length)
        stop = min(stop + (start - stop) % VECTOR_LENGTH, length)
        signal, variance = data.signal[row, start:stop], data.variance[row, start:stop]
        draw_row(buffer[: stop - start], start, shape)
        output, squares = np.float32(0), np.float32(0)
        for t in range(len(signal)):
            output += buffer[t] * signal[t]
            squares += buffer[t] * buffer[t] * variance[t]
        sums[0, row], sums[1, row] = output, squares
        total, total_variance = total + float(output), total_variance + float(squares)
    return total / np.sqrt(total_variance) if total_variance > TINY else 0.0


@compiled()
def filter_rows(data: FitData, pulse: Pulse) -> tuple[float, np.ndarray]:
    """The results of `apply_filter`, for a caller without buffers."""
    sums = np.zeros((2, len(data.signal)))
    return apply_filter(data, pulse, sums, np.empty_like(data.signal[0])), sums


@compiled(fastmath=True)
def subtract_pulse(data: FitData, pulse: Pulse) -> np.ndarray:
    """The residual of `data.signal`, for the amplitude that fits best."""
    sums, residual = filter_rows(data, pulse)[1], data.signal.copy()
    amplitude = sums[0].sum() / (sums[1].sum() + TINY)
    model = np.empty_like(residual[0])
    for row in range(pulse.first, pulse.last):
        draw_row(model, 0, compute_row_shape(data, pulse, row))
        for t in range(len(model)):
            residual[row, t] -= amplitude * model[t] * data.variance[row, t]
    return residual


@compiled()
def compute_moments(data: FitData, pulse: Pulse) -> tuple[float, float, float]:
    """Mean and σ of the delay per unit of DM in the pulse's band, and the pulse's recorded σ."""
    delays = data.delays[pulse.first : pulse.last]
    spread = math.sqrt(delays.var() + data.smearing[pulse.first] ** 2 / 12)
    smearing = compute_smearing(data, pulse, (pulse.first + pulse.last) // 2)
    return delays.mean(), spread, math.sqrt(pulse.sigma**2 + (smearing**2 + data.sampling) / 12)


@compiled()
def compute_index_moments(data: FitData, pulse: Pulse) -> tuple[float, float, float]:
    """The effect on arrival times of raising the dispersion index by 1: the offset and the DM that
    imitate it best, and the RMS of the curvature that they leave."""
    delays, changes = np.empty((2, pulse.last - pulse.first))
    middle = len(data.delays) // 2
    for i, row in enumerate(range(pulse.first, pulse.last)):
        delays[i] = compute_delay(data, pulse, row)
        # The derivative of the delay by the index, to second order in the log of frequency
        log_frequency = compute_log_frequency(data, row, middle)
        changes[i] = pulse.dm * (delays[i] - data.delays[middle]) * log_frequency / 2
        changes[i] *= 1 + pulse.dispersion_index * log_frequency / 6
    dm = ((delays - delays.mean()) * changes).mean() / (delays.var() + TINY)
    residuals = changes - dm * delays
    return residuals.mean(), dm, math.sqrt(residuals.var() + TINY)


def compute_fwhm(data: FitData, pulse: Pulse) -> float:
    """The recorded full width at half maximum."""
    return (math.sqrt(12) if pulse.is_boxcar else FWHM_PER_SIGMA) * compute_moments(data, pulse)[2]


def compute_timing_error(data: FitData, pulse: Pulse, snr: float, shape_error: float) -> float:
    """The 1σ error of arrival times: from noise, and `shape_error` times the pulse's σ.

    A parameter's error is this over the RMS change in arrival times per unit of that parameter.
    """
    return math.hypot(math.sqrt(2) / max(snr, 1), shape_error) * compute_moments(data, pulse)[2]


def compute_dm_error(data: FitData, pulse: Pulse, snr: float, shape_error: float) -> float:
    return compute_timing_error(data, pulse, snr, shape_error) / compute_moments(data, pulse)[1]
