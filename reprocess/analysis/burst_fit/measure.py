"""A fitted model's physical quantities, with their 1σ errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reprocess.analysis.burst_fit.components import set_scattering
from reprocess.analysis.burst_fit.model import (
    CURVATURE,
    DM,
    OFFSET,
    SCATTERING_INDEX,
    SLOPE,
    TAIL,
    VARIANCE,
    BurstModel,
)
from reprocess.analysis.burst_fit.optimize import compute_covariance, maximize_likelihood
from reprocess.core.dispersion import FWHM_PER_SIGMA, compute_delay_s
from reprocess.search.fit.pulse_model import MIN_SIGMA, compute_moments

SCATTERING_REFERENCE_MHZ = 1000.0
GRADIENT_STEP = 1e-3  # of each parameter's error
LIMIT_TAILS = (0.25, 0.5, 0.75, 1.0, 1.5)  # tried for an upper limit, in the pulse's recorded σ
UNDETECTED_SCATTERING_FRACTION = 0.5  # of its limit: many bursts have much less, and some more
MIN_CURVATURE_SIGMA = 1.5  # a spectrum that curves down less significantly has no centre
MAX_CENTRE_POSITION = 1.5  # in half-bands from the middle; a centre further out is extrapolation
WIDTH_SHAPE_ERROR = 0.02  # of the width: the pulse model's bell is not exactly a Gaussian

type Quantity = Callable[[BurstModel], float]


class Measurement(NamedTuple):
    value: float = math.nan
    error: float = math.nan


@dataclass(frozen=True, eq=False)
class Posterior:
    """The model, and the errors of any function of it."""

    model: BurstModel
    covariance: np.ndarray
    # If no scattering was detected, the best model with the 1σ upper limit; otherwise `model`.
    at_scattering_limit: BurstModel

    def measure(self, quantity: Quantity) -> Measurement:
        value, gradient = quantity(self.model), np.zeros(len(self.covariance))
        for index, step in enumerate(GRADIENT_STEP * np.sqrt(self.covariance.diagonal())):
            if step > 0:
                gradient[index] = (quantity(self.model.shift_parameter(index, step)) - value) / step
        # Undetected scattering biases the other parameters, and its own effect is not linear.
        bias = UNDETECTED_SCATTERING_FRACTION * (quantity(self.at_scattering_limit) - value)
        return Measurement(float(value), math.sqrt(gradient @ self.covariance @ gradient + bias**2))

    def measure_dm(self) -> Measurement:
        return self.measure(lambda model: model.parameters[DM])

    def measure_scattering_ms(self) -> Measurement:
        """At SCATTERING_REFERENCE_MHZ. If undetected, 0 with the upper limit as its error."""
        window = self.model.window
        middle_mhz = window.freqs_mhz[len(window.freqs_mhz) // 2]
        unit_ms = 1e3 * window.tsamp_s * (SCATTERING_REFERENCE_MHZ / middle_mhz) ** SCATTERING_INDEX
        if TAIL in self.model.fixed:
            return Measurement(0.0, float(unit_ms * self.at_scattering_limit.parameters[TAIL]))
        return self.measure(lambda model: unit_ms * model.parameters[TAIL])

    def measure_time_s(self, index: int, freq_mhz: float, ref_freq_mhz: float) -> Measurement:
        """A component's unscattered centre at `freq_mhz`, which may be infinite."""
        window, delay_s = self.model.window, compute_delay_s(1.0, freq_mhz, ref_freq_mhz)
        return self.measure(
            lambda model: (
                window.time_s
                + window.tsamp_s * model.components[index, OFFSET]
                + delay_s * model.parameters[DM]
            )
        )

    def measure_width_ms(self, index: int) -> Measurement:
        """A component's intrinsic FWHM. The error spans the interval, which is not symmetric."""
        variance, error = self.measure(lambda model: model.components[index, VARIANCE])
        lowest = max(variance - error, 0) if variance > 2 * MIN_SIGMA**2 else 0
        unit_ms = 1e3 * FWHM_PER_SIGMA * self.model.window.tsamp_s
        low, width, high = unit_ms * np.sqrt([lowest, variance, variance + error])
        error = max(width - low, high - width)
        return Measurement(float(width), math.hypot(error, WIDTH_SHAPE_ERROR * width))

    def measure_fluence(self, indices: slice) -> Measurement:
        """The band-averaged fluence of some components, in σ of one recorded sample times ms."""
        window = self.model.window
        is_live = window.counts.any(axis=1)

        def compute_fluence(model: BurstModel) -> float:
            spectrum = np.sum([model.compute_spectrum(c) for c in model.components[indices]], 0)
            return float(1e3 * window.tsamp_s * (model.gains * spectrum)[is_live].mean())

        return self.measure(compute_fluence)

    def measure_centre_mhz(self, index: int) -> Measurement:
        """The peak of a component's Gaussian spectrum; NaN if it has none near the band."""
        curvature, error = self.measure(lambda model: model.components[index, CURVATURE])
        slope = self.model.components[index, SLOPE]
        if -curvature < max(MIN_CURVATURE_SIGMA * error, abs(slope) / 2 / MAX_CENTRE_POSITION):
            return Measurement()
        return self.measure(lambda model: _compute_centre_mhz(model, index))

    def measure_drift_mhz_per_ms(self) -> Measurement:
        """The slope of the components' centres against time; NaN unless two have a centre."""
        errors = np.array(
            [self.measure_centre_mhz(i).error for i in range(len(self.model.components))]
        )
        indices = np.flatnonzero(np.isfinite(errors))
        if len(indices) < 2:
            return Measurement()

        def compute_drift(model: BurstModel) -> float:
            times_ms = 1e3 * model.window.tsamp_s * model.components[indices, OFFSET]
            centres_mhz = [_compute_centre_mhz(model, int(index)) for index in indices]
            return float(np.polyfit(times_ms, centres_mhz, 1, w=1 / errors[indices])[0])

        return self.measure(compute_drift)


def estimate_posterior(model: BurstModel) -> Posterior:
    """The errors of a fitted model, whose components are put in order of time."""
    model = model.replace_components(model.components[model.components[:, OFFSET].argsort()])
    limit = _find_scattering_limit(model) if TAIL in model.fixed else model
    return Posterior(model, compute_covariance(model), limit)


def _find_scattering_limit(model: BurstModel) -> BurstModel:
    """The best model with the scattering time at which the deviance is 1 above its minimum."""
    narrowest = model.components[model.components[:, VARIANCE].argmin()]
    sigma = compute_moments(model.window.geometry, model.get_pulse(narrowest))[2]
    previous = model
    previous_deviance = least = model.window.compute_deviance(model.draw_signal())
    for tail in sigma * np.array(LIMIT_TAILS):
        trial, deviance, _ = maximize_likelihood(set_scattering(previous, tail, is_fixed=True))
        if deviance > least + 1:
            fraction = (least + 1 - previous_deviance) / (deviance - previous_deviance)
            parameters = previous.parameters + fraction * (trial.parameters - previous.parameters)
            return replace(model, parameters=parameters)
        previous, previous_deviance, least = trial, deviance, min(least, deviance)
    return previous


def _compute_centre_mhz(model: BurstModel, index: int) -> float:
    slope, curvature = model.components[index, [SLOPE, CURVATURE]]
    high_mhz, low_mhz = model.window.freqs_mhz[[0, -1]]
    return float(low_mhz + (high_mhz - low_mhz) * (1 - slope / curvature / 2) / 2)
