"""How faint a reference burst could be in this data: from its noise, masking and digitiser."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, ndtri

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.core.statistics import compute_clipped_rms
from reprocess.formats.observation import Block
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.rfi.cleaner import clean_chunk
from reprocess.preprocess.unpack import POWER_SIGMA
from reprocess.preprocess.unpack_kernels import MISSING
from reprocess.simulate.digitiser import estimate_digitiser, is_coarse
from reprocess.simulate.reference_burst import (
    REFERENCE_BURST,
    compute_nominal_amplitude,
    compute_reference_sigma_s,
)

WINDOW_BINS = 2048  # its noise is then measured to 4%
PROBE_SPACING_BINS = 256  # sparse, so that the probes do not move the baseline
PROBE_SNR = 10.0  # faint enough not to be clipped
# The S/N of a Gaussian pulse is dominated by the samples near this fraction of its peak.
EFFECTIVE_PEAK_FRACTION = math.sqrt(2 / 3)
AMPLITUDE_GRID_SIGMA = np.append(0, np.geomspace(0.02, 6, 24))


def measure_noise(pyramid: Pyramid, level: int, power: np.ndarray) -> float:
    """The reference burst's peak at an S/N of 1 in a window, in σ of a stored sample.

    The window is cleaned as the search cleans it, with and without probe bursts. The difference is
    the signal that survives the masks. It is NaN if none does.
    """
    header, bin_s, length = pyramid.header, pyramid.get_tsamp_s(level), power.shape[1]
    sigma_bins = compute_reference_sigma_s(header) / bin_s
    delays_s = compute_delay_s(REFERENCE_BURST.dm, pyramid.freqs_mhz, header.ref_freq_mhz)
    # Tracks wrap around the window, so that a sweep of any length fits.
    delays = np.rint(delays_s / bin_s).astype(int) % length
    offsets = np.arange(length) % PROBE_SPACING_BINS - min(PROBE_SPACING_BINS, length) // 2
    amplitude = PROBE_SNR * compute_nominal_amplitude(header)
    profile = np.rint(amplitude * POWER_SIGMA * np.exp(-0.5 * (offsets / sigma_bins) ** 2))
    probes = _rotate_rows(np.tile(profile.astype(np.uint16), (header.nchan, 1)), -delays % length)

    def filter_window(samples: np.ndarray) -> np.ndarray:
        padded = np.pad(samples, ((0, 0), (0, WINDOW_BINS - length)), constant_values=MISSING)
        cleaned = np.zeros(padded.shape, np.int8)
        clean_chunk(padded, level, cleaned, 0)
        series = _rotate_rows(cleaned[:, :length], delays).sum(axis=0, dtype=np.int32)
        return np.asarray(gaussian_filter1d(series.astype(float), sigma_bins, mode="wrap"))

    noise = filter_window(power)
    probed = np.where(power == MISSING, power, np.maximum(power + probes, power))  # no overflow
    signal = (filter_window(probed) - noise)[offsets == 0].mean()
    if not (signal > 0 and noise.any()):
        return math.nan
    deviations = noise[noise != 0] - np.median(noise[noise != 0])  # the series is zero in gaps
    # Clipped, so that a real burst in the window does not count as noise.
    rms = compute_clipped_rms(deviations, np.median(np.abs(deviations)) / ndtri(0.75))
    return float(amplitude * rms / signal)


def _rotate_rows(rows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Each row, starting from its own index in `shifts` and wrapping around."""
    views = np.lib.stride_tricks.sliding_window_view(np.hstack([rows, rows]), rows.shape[1], axis=1)
    return views[np.arange(len(rows)), shifts]


def invert_digitiser(samples: Block, header: Header, recorded_amplitude: float) -> float:
    """The peak, in σ before the digitiser, of a pulse that is stored with this peak.

    The thresholds are measured from `samples`. It is infinite if the digitiser saturates first.
    """
    if not is_coarse(header):
        return recorded_amplitude
    model = estimate_digitiser(samples, header)
    if not (is_live := model.sigma > 0).any():
        return math.inf
    # A signal is 1/√2 as strong against one polarisation's noise as against that of their sum.
    scale = EFFECTIVE_PEAK_FRACTION / math.sqrt(len(header.intensity_pols))
    levels = ndtr(AMPLITUDE_GRID_SIGMA[:, None, None] - model.thresholds[is_live]).sum(axis=2)
    response = ((levels - levels[0]) / model.sigma[is_live]).mean(axis=1)
    amplitude = np.interp(scale * recorded_amplitude, response, AMPLITUDE_GRID_SIGMA, right=np.inf)
    return float(amplitude / scale)
