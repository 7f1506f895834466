"""The likelihood ratio of a point source against a local signal, and the source's position.

Each beam's measurement becomes a likelihood over a grid of ln(amplitude). Each hypothesis predicts
every beam's ln(amplitude) up to a common scale, with a scatter that stands for what is not known
of the beam pattern or of the RFI. Position, scale and scatter are integrated out.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from reprocess.core.jit import compiled
from reprocess.selection.geometry import BeamLayout
from reprocess.telescope.beam_pattern import (
    compute_airy_response,
    compute_expected_response,
    compute_response_scatter,
)

LOG_STEP = 0.125  # of the grid of ln(amplitude), which is relative to the brightest beam's
LOG_AMPLITUDES = np.arange(-13, 7, LOG_STEP)
SCATTERS = np.array([0.12, 0.2, 0.3, 0.45, 0.7, 1.0])  # of ln(amplitude), for which it is tabulated
NULL_SHARE, NULL_SCATTER_FACTOR = 0.05, 2.5  # a null lies further down than a normal scatter allows
CALIBRATION_ERROR = 0.08  # relative, of a measured amplitude
SOURCE_COUNT_SLOPE = 1.0  # N(>F) ∝ F^-slope; under the Euclidean 1.5, so that sidelobes stay likely

# The grid of positions around the brightest beam: (outer radius, step), in half-power widths.
# A source further from every beam cannot be told from a local signal.
POSITION_RINGS = ((1.3, 0.075), (2.3, 0.2))
POSITION_CONFIDENCE = 0.68
POSITION_COUNT_SLOPE = 0.4  # a weaker prior for the position, so its error suits any source counts
SYSTEMATIC_ERROR_FWHM = 0.2  # of a position, for a pattern that is none of those below
# The real sidelobes are not known, so the data chooses among these: (prior, their level over the
# Airy pattern's, weight of its rings against a smooth envelope, largest scatter of ln(response)).
PATTERN_MODELS = (
    (0.25, 1.0, 0.0, 1.0),
    (0.25, 0.2, 0.0, 1.0),  # a tapered illumination
    (0.1, 3.0, 0.0, 1.0),  # blockage and coma
    (0.25, 1.0, 0.8, 0.7),
    (0.15, 1.0, 0.95, 0.3),
)
BAND_SAMPLES = 8  # frequencies over which the pattern is averaged
# Every this-many-th position is tried first, and decides alone if the ratio is under the limit.
COARSE_STRIDE, COARSE_MAX_LOG_RATIO = 11, -12.0

# Kinds of local signal: (prior, scatter of ln(amplitude), probability that a beam misses it).
LOCAL_MODELS = ((0.3, 0.2, 0.0), (0.3, 0.45, 0.0), (0.2, 0.7, 0.0), (0.2, 0.45, 0.6))
# Unrelated RFI that crosses a burst's track adds to all beams: (prior, S/N).
COMMON_OFFSETS = ((0.95, 0.0), (0.04, 1.0), (0.01, 2.0))
MAX_COMMON_FRACTION = 0.1  # of the brightest beam's S/N; the offsets are scaled up to reach this
DEAD_BEAM_PROBABILITY = 1e-3
MIN_CHANCE, MAX_CHANCE = 1e-9, 0.5  # that an unrelated signal lies on the track in one beam

# Saturation widens a pulse. Doubling the width takes a factor of e^4.6 in amplitude for a Gaussian,
# and e^1.7 for an exponential tail.
LOG_AMPLITUDE_PER_WIDTH = 2.5
SATURATED_ERROR, SATURATED_ERROR_GROWTH = 0.3, 0.4  # of ln(amplitude), and of what width adds
SATURATED_LOG_EXCESSES = (0.0, 1.0, 2.5, 4.5)  # by which the narrowest such pulse may be brighter

# The scales to integrate over, as the index of the highest predicted amplitude: e^-2 to e^2.
_SCALE_COUNT = 32
_FIRST_SCALE = int(np.searchsorted(LOG_AMPLITUDES, 0)) - _SCALE_COUNT // 2
_MIN_STEP = -_FIRST_SCALE
_NEGLIGIBLE = 8.0  # a position whose ln(likelihood) is this far under the best is only approximated


class BeamMeasurements(NamedTuple):
    """One event in every beam."""

    snr: np.ndarray  # NaN where the beam has no data
    noise: np.ndarray  # the amplitude at an S/N of 1, in any unit of flux common to the beams
    is_limit: np.ndarray  # `snr` is a detection threshold that the beam did not reach
    saturated_width: np.ndarray  # 0 where not saturated
    chance: np.ndarray  # the probability that an unrelated signal was measured


class Origin(NamedTuple):
    log_ratio: float  # ln of the likelihood of a point source over that of a local signal
    offset_arcmin: complex  # of the source, in the layout's frame
    error_arcmin: float  # the radius that holds POSITION_CONFIDENCE of the posterior
    responses: np.ndarray  # each beam's response to the source


class _PositionGrid(NamedTuple):
    offsets_arcmin: np.ndarray  # (positions,) complex
    log_prior: np.ndarray
    steps: np.ndarray  # (positions, beams): ln(response / highest response), in LOG_STEP
    scatters: np.ndarray  # (positions, beams): indices into SCATTERS
    log_responses: np.ndarray  # (positions, beams)


class OriginFitter:
    """Fits the events of one pointing, and caches the beam responses that they share."""

    def __init__(self, layout: BeamLayout) -> None:
        self._layout = layout
        self._get_grid = functools.lru_cache(64)(self._build_grid)

    def fit_origin(self, beams: BeamMeasurements, low_mhz: float, high_mhz: float) -> Origin:
        """For an event between these frequencies."""
        amplitudes = np.where(beams.is_limit, 0, np.nan_to_num(beams.snr * beams.noise))
        log_excess = _estimate_log_excess(beams.saturated_width)
        order = np.argsort(-amplitudes * np.exp(log_excess), kind="stable")
        brightest = int(order[0])
        if not self._layout.is_ranked:
            order = np.arange(len(order))
        # The band's edges are rounded to 7%, so that events share a grid.
        edges_mhz = (math.exp(round(15 * math.log(mhz)) / 15) for mhz in (low_mhz, high_mhz))
        grid = self._get_grid(int(np.argmax(order == brightest)), *edges_mhz)

        common_snr = np.median(np.where(beams.is_limit, 0, np.nan_to_num(beams.snr)))
        common_snr = min(common_snr, MAX_COMMON_FRACTION * beams.snr[brightest])
        offset_scale = max(common_snr / COMMON_OFFSETS[-1][1], 1)
        cases, log_local = [], -np.inf  # each case is a log prior and its log likelihoods
        for shift in SATURATED_LOG_EXCESSES if beams.saturated_width.any() else (0.0,):
            log_prior = -SOURCE_COUNT_SLOPE * shift
            for prior, offset in COMMON_OFFSETS if common_snr > 0 else COMMON_OFFSETS[:1]:
                tables = _tabulate_likelihoods(
                    beams, brightest, log_excess, shift, offset * offset_scale
                )[order]
                cases.append((log_prior + math.log(prior), np.log(tables, dtype=np.float32)))
                if not offset:
                    log_local = np.logaddexp(log_local, log_prior + _integrate_local(tables))

        for stride in (COARSE_STRIDE, 1):
            nodes = (
                _PositionGrid(*(values[::stride].copy() for values in grid)) if stride > 1 else grid
            )
            log_priors = nodes.log_prior + math.log(stride) - log_local
            by_case = np.array(
                [p + _integrate_scale(t, nodes.steps, nodes.scatters) for p, t in cases]
            )
            by_case += log_priors
            posterior = np.exp(by_case - by_case.max()).sum(axis=0)
            log_ratio = float(by_case.max() + math.log(posterior.sum()))
            if log_ratio < COARSE_MAX_LOG_RATIO:
                break

        highest_response = np.exp(nodes.log_responses.max(axis=1))
        posterior *= highest_response ** (POSITION_COUNT_SLOPE - SOURCE_COUNT_SLOPE)
        posterior /= posterior.sum()
        position = complex(posterior @ nodes.offsets_arcmin)
        distances = np.abs(nodes.offsets_arcmin - position)
        nearest = np.argsort(distances)
        radius = np.interp(POSITION_CONFIDENCE, posterior[nearest].cumsum(), distances[nearest])
        fwhm_arcmin = self._layout.fwhm_arcmin_mhz[brightest] / ((low_mhz + high_mhz) / 2)
        radius = math.hypot(radius, SYSTEMATIC_ERROR_FWHM * fwhm_arcmin)
        responses = np.exp(posterior @ nodes.log_responses)[np.argsort(order)]
        return Origin(log_ratio, position, float(radius), responses)

    def _build_grid(self, beam: int, low_mhz: float, high_mhz: float) -> _PositionGrid:
        """The positions around `beam`, once for each of PATTERN_MODELS."""
        freqs_mhz, widths = (
            np.linspace(low_mhz, high_mhz, BAND_SAMPLES),
            self._layout.fwhm_arcmin_mhz,
        )
        nodes, areas = _build_polar_grid()
        offsets = self._layout.offsets_arcmin[beam] + nodes * widths[beam] / freqs_mhz.mean()
        per_mhz = np.abs(offsets[:, None] - self._layout.offsets_arcmin) / widths
        # Tabulated once along the radius, which is far cheaper than for every position.
        radii = np.geomspace(max(per_mhz.min(), 1e-9), per_mhz.max(), 2000)
        offsets_fwhm = radii[:, None] * freqs_mhz
        airy = compute_airy_response(offsets_fwhm).mean(axis=1)
        scatter_edges = np.sqrt(SCATTERS[1:] * SCATTERS[:-1])
        grids = []
        for prior, sidelobe_gain, ring_weight, max_scatter in PATTERN_MODELS:
            smooth = compute_expected_response(offsets_fwhm, sidelobe_gain).mean(axis=1)
            scatter = np.interp(per_mhz, radii, compute_response_scatter(smooth))
            log_responses = np.interp(
                per_mhz, radii, np.log(smooth + ring_weight * (airy - smooth))
            )
            log_highest = log_responses.max(axis=1)
            # At a given measured amplitude, a position of lower response needs a rarer burst.
            log_prior = np.log(areas) + SOURCE_COUNT_SLOPE * log_highest
            log_prior += math.log(prior) - logsumexp(log_prior)
            steps = np.rint((log_responses - log_highest[:, None]) / LOG_STEP).clip(_MIN_STEP)
            scatters = np.searchsorted(scatter_edges, np.minimum(scatter, max_scatter))
            grids.append(
                (
                    offsets,
                    log_prior,
                    steps.astype("i2"),
                    scatters.astype("i1"),
                    log_responses.astype("f4"),
                )
            )
        return _PositionGrid(*map(np.concatenate, zip(*grids, strict=True)))


@functools.cache
def _build_polar_grid() -> tuple[np.ndarray, np.ndarray]:
    """Complex offsets in half-power widths, and the area of each."""
    nodes, areas, inner = [], [], 0.0
    for outer, step in POSITION_RINGS:
        for radius in np.arange(inner + step / 2, outer, step):
            count = round(2 * math.pi * radius / step)
            nodes.append(radius * np.exp(2j * np.pi * np.arange(count) / count))
            areas.append(np.full(count, 2 * math.pi * radius * step / count))
        inner = outer
    return np.concatenate(nodes), np.concatenate(areas)


@functools.cache
def _build_scatter_kernels() -> np.ndarray:
    """(true amplitudes, scatters * predicted amplitudes): the probability of each true one."""
    difference = (LOG_AMPLITUDES[:, None] - LOG_AMPLITUDES)[:, None] / SCATTERS[:, None]
    wide = (
        np.exp(-0.5 * (difference / NULL_SCATTER_FACTOR) ** 2)
        / NULL_SCATTER_FACTOR
        * (difference < 0)
    )
    kernels = (1 - NULL_SHARE) * np.exp(-0.5 * difference**2) + NULL_SHARE * wide
    kernels[kernels < 1e-30] = 0  # denormal numbers would slow the products
    return (kernels / kernels.sum(axis=0)).reshape(len(LOG_AMPLITUDES), -1)


def _estimate_log_excess(widths: np.ndarray) -> np.ndarray:
    """By how much each saturated beam is brighter than the narrowest one, from its width."""
    narrowest = widths.min(where=widths > 0, initial=np.inf)
    return LOG_AMPLITUDE_PER_WIDTH * np.maximum(widths / narrowest - 1, 0)


def _tabulate_likelihoods(
    beams: BeamMeasurements, brightest: int, log_excess: np.ndarray, shift: float, offset: float
) -> np.ndarray:
    """(beams, scatters, amplitudes): each beam's likelihood, given a predicted amplitude.

    Saturated beams are taken to be e^`shift` brighter, and `offset` is subtracted from each S/N.
    """
    is_saturated = beams.saturated_width > 0
    log_boost = (log_excess + shift * is_saturated)[:, None]
    snr = beams.snr[:, None]
    reference = beams.snr[brightest] * beams.noise[brightest] * math.exp(log_boost[brightest, 0])
    true_snr = np.exp(LOG_AMPLITUDES) * reference / beams.noise[:, None]
    residual = snr - offset - true_snr
    squares = residual**2 / (1 + (CALIBRATION_ERROR * snr) ** 2)
    if is_saturated.any():
        log_error = SATURATED_ERROR + SATURATED_ERROR_GROWTH * log_excess[:, None]
        log_residual = np.log(np.maximum(snr, 1) / true_snr) + log_boost
        squares = np.where(is_saturated[:, None], (log_residual / log_error) ** 2, squares)
    likelihood = np.exp(-0.5 * np.minimum(squares, 150))
    likelihood[beams.is_limit] = ndtr(residual[beams.is_limit])
    likelihood[np.isnan(beams.snr)] = 1

    tables = (likelihood @ _build_scatter_kernels()).reshape(len(snr), len(SCATTERS), -1)
    # An unrelated signal can have any amplitude, up to the brightest beam's.
    is_comparable = (LOG_AMPLITUDES > -2) & (LOG_AMPLITUDES <= 0)
    unrelated = np.clip(beams.chance, MIN_CHANCE, MAX_CHANCE) * likelihood[:, is_comparable].mean(1)
    floor = unrelated + DEAD_BEAM_PROBABILITY * likelihood[:, 0] + 1e-30
    floor[brightest] = 1e-30
    return tables + floor[:, None, None]


def _integrate_local(tables: np.ndarray) -> float:
    """ln of the likelihood of a signal that enters all beams, or a random set of them, alike."""
    total = -np.inf
    for prior, scatter, miss_probability in LOCAL_MODELS:
        table = tables[:, int(np.searchsorted(SCATTERS, scatter))]
        mixture = (1 - miss_probability) * table + miss_probability * table[:, :1]
        total = np.logaddexp(total, math.log(prior) + np.logaddexp.reduce(np.log(mixture).sum(0)))
    return float(total)


@compiled(fastmath=True)
def _integrate_scale(log_tables: np.ndarray, steps: np.ndarray, scatters: np.ndarray) -> np.ndarray:
    """For each position, ln of the likelihood summed over the source's amplitude."""
    result, sums = np.empty(len(steps)), np.empty(_SCALE_COUNT, np.float32)
    best = -1e30
    for position in range(len(steps)):
        for index in range(_SCALE_COUNT):
            sums[index] = 0
        for beam in range(len(log_tables)):
            kind, first = (
                np.uint64(scatters[position, beam]),
                np.uint64(_FIRST_SCALE + steps[position, beam]),
            )
            for index in range(np.uint64(_SCALE_COUNT)):
                sums[index] += log_tables[beam, kind, first + index]
        highest, total = sums[0], 1e-9
        for index in range(_SCALE_COUNT):
            highest = max(highest, sums[index])
        best = max(best, highest)
        for index in range(_SCALE_COUNT if highest > best - _NEGLIGIBLE else 0):
            total += math.exp(sums[index] - highest) if sums[index] > highest - 6 else 0.0
        result[position] = highest + math.log(max(total, 1.0))
    return result
