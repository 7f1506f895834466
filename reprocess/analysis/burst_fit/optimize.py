"""The maximum of the likelihood, for a fixed number of components."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import least_squares

from reprocess.analysis.burst_fit.model import BurstModel

MAX_EVALUATIONS = 30
DEVIANCE_TOLERANCE = 0.02  # the fit ends when a step gains less; a shift of 1σ costs 1
RIDGE = 1e-6  # of the information on each parameter, so that the matrix is never singular
MODULATION_INDICES = (0.3, 1.0)  # the RMS of the scintillation gains, in the priors that are tried
CORRELATION_BAND_FRACTION = 1 / 16  # the scale of those gains; the prior allows finer detail too
SCINTILLATION_PENALTY = 6.0  # in deviance


class Solution(NamedTuple):
    model: BurstModel
    deviance: float
    scintillation_penalty: float = 0.0  # the cost of `model.gains` under their prior


def maximize_likelihood(model: BurstModel) -> Solution:
    """The nearest maximum over the free parameters."""
    is_free, bounds = model.is_free, model.get_bounds()
    parameters = model.parameters.clip(*bounds)

    def build_model(free_parameters: np.ndarray) -> BurstModel:
        parameters[is_free] = free_parameters
        return replace(model, parameters=parameters.copy())

    # SciPy's steps depend only on the deviance, its gradient and the information. So the pixels
    # are replaced by one residual, and a small Jacobian that gives the same three.
    def compute_residuals(free_parameters: np.ndarray) -> np.ndarray:
        deviance = model.window.compute_deviance(build_model(free_parameters).draw_signal())
        return np.pad([np.sqrt(deviance)], (0, len(free_parameters)))

    def compute_jacobian(free_parameters: np.ndarray) -> np.ndarray:
        deviance, gradient, information = _compute_normal_equations(build_model(free_parameters))
        first_row = -gradient / np.sqrt(deviance)
        values, vectors = linalg.eigh(information - np.outer(first_row, first_row))
        return np.vstack([first_row, (vectors * np.sqrt(values.clip(0))).T])

    result = least_squares(
        compute_residuals,
        parameters[is_free],
        compute_jacobian,
        bounds[:, is_free],
        ftol=DEVIANCE_TOLERANCE / model.window.values.size,
        x_scale="jac",
        max_nfev=MAX_EVALUATIONS,
    )
    return Solution(build_model(result.x), 2 * result.cost)


def compute_covariance(model: BurstModel) -> np.ndarray:
    """The inverse of the Fisher information; zero for the fixed parameters."""
    covariance = np.zeros((len(model.parameters),) * 2)
    information = _compute_normal_equations(model)[2]
    scales = 1 / np.sqrt(np.outer(*[information.diagonal()] * 2)).clip(RIDGE**2)
    regularized = information * scales + RIDGE * np.eye(len(scales))
    covariance[np.ix_(model.is_free, model.is_free)] = np.linalg.inv(regularized) * scales
    return covariance


def fit_scintillation(model: BurstModel) -> tuple[BurstModel, float]:
    """The model with the most probable gains, and their cost in deviance under the prior.

    The gains are a Gaussian process about 1. Without them, extra components would fit the scintles.
    """
    smooth = replace(model, gains=np.ones_like(model.gains))
    burst = smooth.draw_burst()
    score, information = model.window.compute_derivatives(model.draw_signal())
    precisions = (information * burst**2).sum(axis=1)
    gradient = (score * burst).sum(axis=1) + precisions * (model.gains - 1)  # at gains of 1
    lags = np.linspace(0, 1, len(gradient))
    correlation = linalg.toeplitz(np.exp(-lags / CORRELATION_BAND_FRACTION))
    best, best_gain = (smooth, 0.0), 0.0
    for prior in (correlation * index**2 for index in MODULATION_INDICES):
        matrix = np.eye(len(prior)) + precisions[:, None] * prior
        weights = np.linalg.solve(matrix, gradient)
        changes = prior @ weights
        occam_penalty = np.linalg.slogdet(matrix)[1] + SCINTILLATION_PENALTY
        if (gain := gradient @ changes - occam_penalty) > best_gain:
            scintillating = replace(model, gains=(1 + changes).clip(0))
            best, best_gain = (scintillating, weights @ changes + occam_penalty), gain
    return best


def _compute_normal_equations(model: BurstModel) -> tuple[float, np.ndarray, np.ndarray]:
    """The deviance, and the gradient of ln(likelihood) and information on the free parameters."""
    signal = model.draw_signal()
    score, information = model.window.compute_derivatives(signal)
    derivatives = model.draw_derivatives()[model.is_free].reshape(-1, signal.size)
    weighted = derivatives * np.sqrt(information.ravel())
    gradient = derivatives @ score.ravel().astype(np.float32)
    return model.window.compute_deviance(signal), gradient, weighted @ weighted.T
