"""A burst as a sum of the search's pulses, which share a DM and a scattering time."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from reprocess.analysis.burst_fit.window import FITTED_SAMPLES, BurstWindow
from reprocess.core.jit import compiled
from reprocess.search.fit.pulse_model import (
    MIN_SIGMA,
    TINY,
    FitData,
    Pulse,
    RowShape,
    compute_row_shape,
    compute_span,
    draw_row,
)

SCATTERING_INDEX = -4.0  # a thin screen's; one octave or less of bandwidth cannot measure it
# The parameters that components share. TAIL is the scattering time in the middle row.
DM, TAIL, BASELINE, BASELINE_SLOPE, SHARED_COUNT = range(5)
# Those of each component. Unlike σ, VARIANCE has a linear effect on an unresolved pulse. The
# logarithm of the spectrum is a parabola in `get_band_positions`, which makes it a Gaussian, or
# nearly a power law if CURVATURE is small.
OFFSET, VARIANCE, LOG_AMPLITUDE, SLOPE, CURVATURE, COMPONENT_COUNT = range(6)
SHARED_BOUNDS = np.array([(0, np.inf), (0, FITTED_SAMPLES / 2), *[(-np.inf, np.inf)] * 2])
COMPONENT_BOUNDS = np.array(
    [
        (-FITTED_SAMPLES, FITTED_SAMPLES),
        (MIN_SIGMA**2, (FITTED_SAMPLES / 12) ** 2),  # a wider one is the baseline's drift
        (-np.inf, np.inf),
        (-np.inf, np.inf),
        (-100, 1),  # from a FWHM of 1/12 of the band to a slightly convex spectrum
    ]
)
MAX_LOG_AMPLITUDE = 15.0  # far beyond saturation; it keeps a trial step from overflowing
DERIVATIVE_STEP = 0.01  # in samples; the pulse is drawn in single precision
# (σ ratio, share of the fluence). The search's bell ends at 2.85σ, but the width of a saturated
# burst depends on the wings. This sum of two follows a Gaussian within 10% to 3σ.
GAUSSIAN_BELLS = ((0.843, 0.57), (1.273, 0.43))
RAMP = np.linspace(-1, 1, FITTED_SAMPLES)
AREA = 32 / 35  # of `draw_row`'s pulse


@dataclass(frozen=True, eq=False)
class BurstModel:
    window: BurstWindow
    parameters: np.ndarray  # the shared ones, then those of each component
    gains: np.ndarray  # per row, the factor by which scintillation changes all components
    is_smeared: bool = True
    fixed: tuple[int, ...] = (TAIL,)  # the indices of the parameters that are not fitted

    @property
    def components(self) -> np.ndarray:
        """(components, COMPONENT_COUNT)."""
        return self.parameters[SHARED_COUNT:].reshape(-1, COMPONENT_COUNT)

    @property
    def is_free(self) -> np.ndarray:
        return np.isin(np.arange(len(self.parameters)), self.fixed, invert=True)

    def get_bounds(self) -> np.ndarray:
        """(2, parameters): the lower and upper limits."""
        return np.vstack([SHARED_BOUNDS, *[COMPONENT_BOUNDS] * len(self.components)]).T

    def replace_components(self, components: np.ndarray | list[np.ndarray]) -> Self:
        return replace(self, parameters=np.append(self.parameters[:SHARED_COUNT], components))

    def shift_parameter(self, index: int, change: float) -> Self:
        parameters = self.parameters.copy()
        parameters[index] += change
        return replace(self, parameters=parameters)

    def get_pulse(self, component: np.ndarray) -> Pulse:
        return Pulse(
            offset=component[OFFSET],
            dm=self.parameters[DM],
            sigma=math.sqrt(component[VARIANCE]),
            first=0,
            last=len(self.gains),
            tail=self.parameters[TAIL],
            tail_index=SCATTERING_INDEX,
            is_smeared=self.is_smeared,
        )

    def compute_spectrum(self, component: np.ndarray) -> np.ndarray:
        """Per row, the component's signal summed over time, before scintillation."""
        logarithm = component[LOG_AMPLITUDE:] @ get_band_positions(self.window)
        return np.exp(np.minimum(logarithm, MAX_LOG_AMPLITUDE))

    def draw_component(self, component: np.ndarray) -> np.ndarray:
        fluences = self.gains * self.compute_spectrum(component)
        gain = -math.expm1(-1 / self.window.high_pass_samples)
        return _draw_pulse(self.window.geometry, self.get_pulse(component), fluences / AREA, gain)

    def draw_burst(self) -> np.ndarray:
        """The signal without the baseline."""
        return np.sum([self.draw_component(component) for component in self.components], axis=0)

    def draw_signal(self) -> np.ndarray:
        return (
            self.draw_burst() + self.parameters[BASELINE] + self.parameters[BASELINE_SLOPE] * RAMP
        )

    def draw_derivatives(self) -> np.ndarray:
        """(parameters, rows, samples): the derivatives of the signal."""
        derivatives = np.empty((len(self.parameters), *self.window.values.shape), np.float32)
        derivatives[BASELINE], derivatives[BASELINE_SLOPE] = 1, RAMP
        by_component = derivatives[SHARED_COUNT:].reshape(
            -1, COMPONENT_COUNT, *derivatives[0].shape
        )
        positions = get_band_positions(self.window).astype(np.float32)[:, :, None]
        for component, output in zip(self.components, by_component, strict=True):
            drawn = self.draw_component(component)
            output[LOG_AMPLITUDE:] = positions * drawn
            for index, step in enumerate(DERIVATIVE_STEP * np.sqrt([1, component[VARIANCE]])):
                shifted = component + step * (np.arange(COMPONENT_COUNT) == index)
                output[index] = (self.draw_component(shifted) - drawn) / np.float32(step)
        burst = by_component[:, LOG_AMPLITUDE].sum(axis=0)
        dm_step = DERIVATIVE_STEP / (self.window.geometry.delays[-1] + TINY)
        for index, step in (DM, dm_step), (TAIL, DERIVATIVE_STEP):
            derivatives[index] = (self.shift_parameter(index, step).draw_burst() - burst) / step
        return derivatives


def get_band_positions(window: BurstWindow) -> np.ndarray:
    """(3, rows): powers 0 to 2 of the frequency, scaled to run from 1 to -1 down the rows."""
    freqs_mhz = window.freqs_mhz
    return (2 * (freqs_mhz - freqs_mhz[-1]) / np.ptp(freqs_mhz) - 1) ** np.arange(3)[:, None]


@compiled(fastmath=True)
def _draw_pulse(
    geometry: FitData, pulse: Pulse, amplitudes: np.ndarray, high_pass_gain: float
) -> np.ndarray:
    signal, buffer = np.zeros_like(geometry.signal), np.empty_like(geometry.signal[0])
    for row in range(len(signal)):
        centre, box, sigma, tail = compute_row_shape(geometry, pulse, row)
        output, level = signal[row], 0.0
        for width_ratio, share in GAUSSIAN_BELLS:
            shape = RowShape(centre, box, width_ratio * sigma, tail)
            start, stop = compute_span(shape, len(output))
            if tail > 0:  # saturation reveals more of a bright tail than the search draws
                stop = min(2 * stop - start, len(output))
            draw_row(buffer[: stop - start], start, shape)
            for t in range(start, stop):
                output[t] += share * amplitudes[row] * buffer[t - start]
        for t in range(len(output) if high_pass_gain else 0):
            value = output[t] - level
            output[t], level = value, level + high_pass_gain * value
    return signal
