"""The number of components, and whether there is scattering.

The criterion is the deviance plus a penalty for each component and for scattering. Starting from
one component, each step takes the change that lowers it most, until none does.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from reprocess.analysis.burst_fit.model import (
    LOG_AMPLITUDE,
    OFFSET,
    TAIL,
    VARIANCE,
    BurstModel,
    get_band_positions,
)
from reprocess.analysis.burst_fit.optimize import Solution, fit_scintillation, maximize_likelihood
from reprocess.analysis.burst_fit.window import FITTED_SAMPLES, BurstWindow
from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.search.dedisperse.tree import BANDS, get_band_channels
from reprocess.search.fit.fitter import UNSMEARED_PENALTY, UNSMEARED_PENALTY_FRACTION
from reprocess.search.fit.pulse_model import TINY, compute_moments
from reprocess.search.fit.pulse_profile import compute_profile
from reprocess.search.fit.window import BOX_PER_SIGMA

MAX_COMPONENTS = 8
COMPONENT_PENALTY = 20.0  # in deviance: a component must add a S/N of 4.5
COMPONENT_PENALTY_FRACTION = 0.002  # of the burst's S/N², since no real pulse is exactly Gaussian
SCATTERING_PENALTY = 6.0
MIN_SEPARATION_SIGMAS = 1.0  # between components, in the narrower one's recorded σ
MIN_GAIN = 1.0  # in the criterion; a smaller one is the same model, converged further
RESIDUAL_BOXES = (2, 4, 8, 16, 32)  # samples; the widths in which a further component is sought
MIN_RESIDUAL_SNR = 3.0


def fit_components(window: BurstWindow, width_s: float) -> BurstModel:
    """The best model of the burst at the window's centre, whose recorded FWHM is near `width_s`."""
    empty = BurstModel(window, np.array([window.geometry.dm, 0, 0, 0]), np.ones(len(window.values)))
    empty_deviance = window.compute_deviance(np.zeros(window.values.shape))
    sigma = width_s / window.tsamp_s / FWHM_PER_SIGMA
    smeared, unsmeared = (
        maximize_likelihood(_add_component(replace(empty, is_smeared=is_smeared), 0.0, sigma))
        for is_smeared in (True, False)
    )
    squared_snr = max(empty_deviance - smeared.deviance, 0)
    penalty = UNSMEARED_PENALTY + UNSMEARED_PENALTY_FRACTION * squared_snr
    best = unsmeared if unsmeared.deviance + penalty < smeared.deviance else smeared
    component_penalty = COMPONENT_PENALTY + COMPONENT_PENALTY_FRACTION * squared_snr

    def compute_criterion(solution: Solution) -> float:
        model, deviance, scintillation_penalty = solution
        penalty = component_penalty * len(model.components) + scintillation_penalty
        return deviance + penalty + SCATTERING_PENALTY * (TAIL not in model.fixed)

    best = _refine_gains(best)
    while True:
        trials = [maximize_likelihood(model) for model in _propose_models(best.model)]
        trials = [trial for trial in trials if _are_resolved(trial.model)]
        trial = _refine_gains(min(trials, key=compute_criterion, default=best))
        if compute_criterion(trial) > compute_criterion(best) - MIN_GAIN:
            return best.model
        best = trial


def set_scattering(model: BurstModel, tail: float, is_fixed: bool) -> BurstModel:
    """The model with another scattering time, and each component's mean and variance unchanged."""
    components, previous = model.components.copy(), model.parameters[TAIL]
    components[:, OFFSET] -= tail - previous
    components[:, VARIANCE] -= (tail**2 - previous**2).clip(max=components[:, VARIANCE] / 2)
    model = model.replace_components(components).shift_parameter(TAIL, tail - previous)
    return replace(model, fixed=(TAIL,) if is_fixed else ())


def _are_resolved(model: BurstModel) -> bool:
    """Whether all components differ in time or width. Others would only describe the spectrum."""
    shapes = [(each[OFFSET], _compute_recorded_sigma(model, each)) for each in model.components]
    return all(
        math.dist(first, second) > MIN_SEPARATION_SIGMAS * min(first[1], second[1])
        for first, second in combinations(shapes, 2)
    )


def _refine_gains(solution: Solution) -> Solution:
    model, penalty = fit_scintillation(solution.model)
    if (model.gains != solution.model.gains).any():
        solution = maximize_likelihood(model)
    return solution._replace(scintillation_penalty=penalty)


def _propose_models(model: BurstModel) -> Iterator[BurstModel]:
    """Starting points that differ from `model` by one change."""
    components = model.components
    fluences = np.array([model.compute_spectrum(component).sum() for component in components])
    sigmas = np.array([_compute_recorded_sigma(model, component) for component in components])
    if TAIL in model.fixed:
        yield set_scattering(model, sigmas.min() / 2, is_fixed=False)
    else:
        yield set_scattering(model, 0.0, is_fixed=True)
    if len(components) > 1:
        faintest = np.argmin(fluences**2 / sigmas)
        yield model.replace_components(np.delete(components, faintest, 0))
    if len(components) == MAX_COMPONENTS:
        return
    if with_peak := _add_residual_peak(model):
        yield with_peak
    # Unresolved components appear as a wide one, or as a tail.
    unscattered = set_scattering(model, 0.0, is_fixed=True)
    widest = np.argmax(components[:, VARIANCE] * fluences)
    others = np.delete(unscattered.components, widest, 0)
    for count, in_time in (2, True), (2, False), (3, False):
        if len(others) + count <= MAX_COMPONENTS:
            parts = _split_component(unscattered, unscattered.components[widest], count, in_time)
            yield unscattered.replace_components([*others, *parts])


def _split_component(
    model: BurstModel, component: np.ndarray, count: int, in_time: bool
) -> list[np.ndarray]:
    """Parts that follow each other in time, or else in frequency along the same track."""
    spectrum, positions = model.compute_spectrum(component), get_band_positions(model.window)[1]
    centre = np.average(positions, weights=spectrum + TINY)
    spread = math.sqrt(np.average((positions - centre) ** 2, weights=spectrum + TINY))
    parts = []
    for step in np.linspace(-1, 1, count):
        part = component.copy()
        part[VARIANCE] /= count
        if in_time:
            part[OFFSET] += step * _compute_recorded_sigma(model, component) / math.sqrt(2)
        else:
            part[LOG_AMPLITUDE:] = _build_spectrum(centre + step * spread, spread / math.sqrt(2))
        part[LOG_AMPLITUDE] += np.log(spectrum.sum() / count / model.compute_spectrum(part).sum())
        parts.append(part)
    return parts


def _add_residual_peak(model: BurstModel) -> BurstModel | None:
    """The model with a component at the highest boxcar S/N in the residual, unless that is low."""
    window, row_count = model.window, len(model.gains)
    score, information = window.compute_derivatives(model.draw_signal())
    residual = window.geometry._replace(
        signal=score.astype(np.float32), variance=information.astype(np.float32)
    )
    pulse, peaks = model.get_pulse(model.components[0]), []
    for band, (first, last) in zip(BANDS, get_band_channels(row_count).tolist(), strict=True):
        profile = compute_profile(residual, pulse._replace(first=first, last=last))
        for box in RESIDUAL_BOXES:
            totals, variances = profile[:, box:] - profile[:, :-box]
            snrs = totals / np.sqrt(variances.clip(0) + TINY)
            peaks.append((snrs.max(), snrs.argmax() + (box - 1) / 2, box, band))
    snr, sample, box, band = max(peaks)
    offset = pulse.offset + sample - FITTED_SAMPLES // 2
    is_significant = snr > MIN_RESIDUAL_SNR
    return _add_component(model, offset, box / BOX_PER_SIGMA, band) if is_significant else None


def _add_component(
    model: BurstModel, offset: float, sigma: float, band: tuple[int, int] = BANDS[0]
) -> BurstModel:
    """The model with a component in `band`, of quarters from the top, scaled to the residual."""
    spectrum = _build_spectrum(1 - sum(band) / 4, (band[1] - band[0]) / 4)
    component = np.array([offset, sigma**2 / 2, *spectrum])
    signal = model.draw_signal() if len(model.components) else np.zeros(model.window.values.shape)
    score, information = model.window.compute_derivatives(signal)
    drawn = model.draw_component(component)
    precision = np.vdot(information, drawn**2) + TINY
    component[LOG_AMPLITUDE] += math.log(max(np.vdot(score, drawn) / precision, precision**-0.5))
    return model.replace_components([*model.components, component])


def _build_spectrum(centre: float, sigma: float) -> np.ndarray:
    """The spectral parameters of a Gaussian that peaks at 1."""
    return np.array([centre**2, -2 * centre, 1]) / (-2 * sigma**2)


def _compute_recorded_sigma(model: BurstModel, component: np.ndarray) -> float:
    return float(compute_moments(model.window.geometry, model.get_pulse(component))[2])
