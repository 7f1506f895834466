"""A burst's power at the digitiser's input, tabulated for each channel."""

import math
from typing import NamedTuple

import numpy as np

from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.simulate.burst import Burst
from reprocess.telescope.high_pass import get_high_pass_s
from reprocess.telescope.response import compute_sigma_per_jy

POINTS_PER_WIDTH = 8  # wider pulses are tabulated more sparsely, and interpolated
UNDERSHOOT_TIME_CONSTANTS = 3  # the high-pass undershoot has then decayed to 5%
NEGLIGIBLE_UNDERSHOOT_SIGMA = 0.005  # a bright burst's is followed until it has decayed to this
TAIL_TIME_CONSTANTS = 7  # the scattering tail has then decayed to 0.1%
HALF_EXTENT_FWHM = 1.8  # a Gaussian has then decayed to 0.01%
HALF_BOUND_FWHM = 2.2  # exceeds HALF_EXTENT_FWHM by the table's padding


class Template(NamedTuple):
    """Entry `j` of channel `c` is the power at sample `first[c] + j * step[c]`; the peak is 1."""

    first: np.ndarray  # (nchan,) int64
    step: np.ndarray  # (nchan,) int64
    table: np.ndarray  # (nchan, entry_count) float64
    decay: float  # after the table, its last entry falls by this factor each sample
    peak_jy: float  # the flux density that 1 stands for, per Jy ms of the burst's fluence


def build_template(burst: Burst, header: Header) -> Template:
    tsamp = header.tsamp_s
    centre = burst.compute_arrival_s(header) / tsamp - 0.5  # sample i is centred on i + 0.5
    width = burst.width_ms * 1e-3 / tsamp
    spectra = burst.compute_component_spectra(header)
    if burst.fill is not None:
        box_samples = max(round(width), 1)
        first = np.rint(centre - (box_samples - 1) / 2).astype(np.int64)
        box = np.outer(spectra.any(axis=0), np.ones(box_samples))
        return Template(first, np.ones_like(first), box, 0.0, math.nan)

    smear = np.maximum(burst.compute_smearing_s(header) / tsamp, 1e-3 * width)
    scatter = burst.compute_scattering_s(header) / tsamp
    offsets = np.array([0.0, *(offset for offset, _ in burst.components)]) * 1e-3 / tsamp
    step = np.maximum(np.sqrt(width**2 + smear**2 + scatter**2 / 4) // POINTS_PER_WIDTH, 1)
    half_extent = HALF_EXTENT_FWHM * width + smear / 2 + step
    first = np.floor(centre + offsets.min() - half_extent)
    span = centre + offsets.max() + half_extent + TAIL_TIME_CONSTANTS * scatter - first
    entry_count = int(np.ceil((span / step).max())) + 1
    high_pass = get_high_pass_s(header) / tsamp
    table = _tabulate_profile(
        (centre - first) / step,
        offsets,
        spectra,
        width / FWHM_PER_SIGMA,
        smear,
        scatter,
        high_pass,
        step,
        entry_count,
    )
    peak = max(table.max(), 1e-300)
    decay = math.exp(-1 / high_pass) if math.isfinite(high_pass) else 0.0
    peak_jy = peak / (1e3 * tsamp)
    return Template(first.astype(np.int64), step.astype(np.int64), table / peak, decay, peak_jy)


def compute_extent_s(burst: Burst, header: Header) -> tuple[float, float]:
    """The start and end times that enclose every sample that the burst changes."""
    width_s = burst.width_ms * 1e-3
    offsets_s = 1e-3 * np.array([0.0, *(offset for offset, _ in burst.components)])
    half_extent = HALF_BOUND_FWHM * width_s + burst.compute_smearing_s(header) + 2 * header.tsamp_s
    arrival = burst.compute_arrival_s(header)
    end = (
        arrival + half_extent + TAIL_TIME_CONSTANTS * burst.compute_scattering_s(header)
    ).max() + offsets_s.max()
    end += _compute_undershoot_s(burst, header)
    return float((arrival - half_extent).min() + offsets_s.min()), float(end)


def _compute_undershoot_s(burst: Burst, header: Header) -> float:
    """The duration of the high-pass filter's negative tail."""
    high_pass_s = get_high_pass_s(header)
    if math.isinf(high_pass_s) or burst.fill is not None:
        return 0.0
    fluence_jy_s = 1e-3 * (burst.fluence_jy_ms or 0.0) * burst.compute_spectrum(header).max()
    depth_sigma = fluence_jy_s and fluence_jy_s / high_pass_s * compute_sigma_per_jy(header)
    decay_count = math.log1p(depth_sigma / NEGLIGIBLE_UNDERSHOOT_SIGMA)
    return high_pass_s * (decay_count if burst.fluence_jy_ms else UNDERSHOOT_TIME_CONSTANTS)


@compiled
def normal_cdf(x: float) -> float:
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@compiled
def _integrate_normal_cdf(x: float) -> float:
    """The integral of the normal distribution function."""
    if abs(x) > 6:
        return max(x, 0.0)
    return x * normal_cdf(x) + math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


@compiled
def _tabulate_profile(
    centre: np.ndarray,
    offsets: np.ndarray,
    spectra: np.ndarray,
    sigma: float,
    smear: np.ndarray,
    scatter: np.ndarray,
    high_pass: float,
    step: np.ndarray,
    entry_count: int,
) -> np.ndarray:
    """Gaussians, smeared, integrated over each entry, scattered and high-passed.

    `centre` is in entries of the table, and the other times are in samples.
    """
    table = np.zeros((len(centre), entry_count))
    for c in range(len(centre)):
        if spectra[:, c].sum() == 0:
            continue
        # Convolve with an exponential; exact for power that is linear between entries.
        tail = max(scatter[c] / step[c], 1e-12)
        tail_decay = math.exp(-1 / tail)
        delayed = tail * (1 - tail_decay)
        high_pass_gain = -math.expm1(-step[c] / high_pass)
        previous_cumulative = previous_power = scattered = baseline = 0.0
        for j in range(entry_count):
            cumulative = 0.0  # fluence up to the end of this entry
            for k in range(len(offsets)):
                t = (j + 0.5 - centre[c]) * step[c] - offsets[k]
                rise = _integrate_normal_cdf((t + smear[c] / 2) / sigma) - _integrate_normal_cdf(
                    (t - smear[c] / 2) / sigma
                )
                cumulative += spectra[k, c] * rise * sigma / smear[c]
            power = (cumulative - previous_cumulative) / step[c]
            scattered = (
                tail_decay * scattered
                + (1 - delayed) * power
                + (delayed - tail_decay) * previous_power
            )
            previous_cumulative, previous_power = cumulative, power
            table[c, j] = scattered - baseline
            baseline += high_pass_gain * (scattered - baseline)
        table[c, -1] -= scattered  # only the undershoot continues beyond the table
    return table


@compiled
def render_channel(
    template: Template, c: int, start: int, stop: int, out: np.ndarray
) -> tuple[int, int]:
    """Write channel `c`'s power at sample `i` to `out[i - start]`; return the range written."""
    first, step, row = template.first[c], template.step[c], template.table[c]
    last = first + (len(row) - 1) * step
    low = max(start, first)
    for i in range(low, min(stop, last)):
        j, part = divmod(i - first, step)
        out[i - start] = row[j] + (row[j + 1] - row[j]) * part / step
    high = min(stop, last + 1) if template.decay == 0 else stop
    if high > max(low, last):
        power = row[-1] * template.decay ** float(max(low, last) - last)
        for i in range(max(low, last), high):
            out[i - start] = power
            power *= template.decay
    return low, high
