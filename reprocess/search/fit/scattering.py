"""The last stage of the fit: Gauss-Newton steps that add the model's scattering tail.

Scattering delays low frequencies most, which biases the DM of a symmetric pulse. The tail, time
and DM are too strongly correlated for the pattern search. Times are in samples.
"""

import math

import numpy as np

from reprocess.core.jit import compiled, inlined
from reprocess.search.fit.fitter import FitResult
from reprocess.search.fit.pulse_model import (
    MIN_SIGMA,
    TINY,
    FitData,
    Pulse,
    RowShape,
    compute_log_frequency,
    compute_moments,
    compute_row_shape,
    compute_span,
    draw_row,
)

OFFSET, DM, LOG_SIGMA, LOG_TAIL, TAIL_INDEX = range(5)
# A fainter second peak resembles a tail of index 0, so the index is fitted too, with this prior.
TAIL_INDEX_MEAN, TAIL_INDEX_SIGMA = -3.5, 2.0
TAIL_PENALTY = 5.0  # what the tail must add to S/N²
INITIAL_TAIL_SIGMAS = 0.8  # the starting tail, in units of the symmetric pulse's σ
PEAK_DELAY_TAILS = 0.8  # how far that tail delays the symmetric fit, in scattering times
MAX_ITERATIONS = 12
MAX_STEP = 1 / 1.5  # of each parameter's prior σ, since the model is not linear beyond that
GAIN_MARGIN = 1.5  # the true gain in S/N² seldom exceeds the predicted one by more than this factor
CONVERGED_GAIN = 0.1  # in S/N²
DERIVATIVE_STEP = 0.02  # in samples for the centre, and relative for σ and the tail
DAMPING = 1 + 1e-4 * np.eye(5)  # keeps rounding from making a bright pulse's variances negative


def fit_scattering(fit: FitResult, noise: float) -> tuple[FitResult, float] | None:
    """The fit with a tail and the error of its DM; None unless it is significantly better."""
    data, pulse = fit.data, fit.pulse
    mean_delay, spread, sigma = compute_moments(data, pulse)
    tail = INITIAL_TAIL_SIGMAS * sigma
    pulse = pulse._replace(
        offset=pulse.offset - PEAK_DELAY_TAILS * tail,
        sigma=math.sqrt(max(pulse.sigma**2 - tail**2 / 2, MIN_SIGMA**2)),
        is_boxcar=False,
        tail=tail,
        tail_index=TAIL_INDEX_MEAN,
    )
    prior_sigmas = np.array([2 * sigma, 2 * sigma / spread, 1.0, 1.0, TAIL_INDEX_SIGMA])
    precision = (noise / prior_sigmas) ** 2
    required = fit.snr**2 + TAIL_PENALTY * noise**2
    for _ in range(MAX_ITERATIONS):
        snr, gradient, curvature = _compute_derivatives(data, pulse, mean_delay)
        gradient[TAIL_INDEX] -= (pulse.tail_index - TAIL_INDEX_MEAN) * precision[TAIL_INDEX]
        covariance = np.linalg.inv(curvature * DAMPING + np.diag(precision))
        step = covariance @ gradient
        gain = step @ gradient
        if snr**2 + GAIN_MARGIN * gain < required:  # most pulses return here, in the first step
            return None
        if gain < CONVERGED_GAIN * noise**2:
            break
        step = (step / max(1.0, np.abs(step / prior_sigmas).max() / MAX_STEP)).tolist()
        pulse = pulse._replace(
            offset=pulse.offset + step[OFFSET] - step[DM] * mean_delay,
            dm=pulse.dm + step[DM],
            sigma=max(pulse.sigma * math.exp(step[LOG_SIGMA]), MIN_SIGMA),
            tail=pulse.tail * math.exp(step[LOG_TAIL]),
            tail_index=pulse.tail_index + step[TAIL_INDEX],
        )
    dm_err = noise * math.sqrt(covariance[DM, DM])
    return (FitResult(data, pulse, snr), dm_err) if snr**2 > required else None


@compiled(fastmath=True)
def _compute_derivatives(
    data: FitData, pulse: Pulse, mean_delay: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The S/N in white noise, and the gradient and curvature of the log likelihood.

    The derivatives leave each row's amplitude free, so that the spectrum cannot bias the shape.
    """
    length, ratio = data.signal.shape[1], 1 + DERIVATIVE_STEP
    output, variance, gradient, curvature = 0.0, TINY, np.zeros(5), np.zeros((5, 5))
    models, sums = np.empty((4, length), np.float32), np.empty((4, 5))
    # Within a row, the DM acts as an offset and the index as a change of the tail, times a factor.
    model_indices, factors = (1, 1, 2, 3, 3), np.ones(5)
    for row in range(pulse.first, pulse.last):
        factors[DM] = data.delays[row] - mean_delay
        factors[TAIL_INDEX] = compute_log_frequency(data, row, (pulse.first + pulse.last) // 2)
        centre, box, sigma, tail = shape = compute_row_shape(data, pulse, row)
        start, stop = compute_span(shape, length)
        later = RowShape(centre + DERIVATIVE_STEP, box, sigma, tail)
        wider = RowShape(centre, box, sigma * ratio, tail)
        longer = RowShape(centre, box, sigma, tail * ratio)
        for i, variant in enumerate((shape, later, wider, longer)):
            draw_row(models[i, : stop - start], start, variant)
        _sum_products(models, data.signal[row, start:stop], data.variance[row, start:], sums)
        output, variance = output + sums[0, 4], variance + sums[0, 0]
        for i, a in enumerate(model_indices):
            projection = sums[a, 0] / (sums[0, 0] + TINY)
            gradient[i] += factors[i] * (sums[a, 4] - projection * sums[0, 4])
            for j, b in enumerate(model_indices):
                curvature[i, j] += factors[i] * factors[j] * (sums[a, b] - projection * sums[0, b])
    amplitude = max(output, 0.0) / variance
    return amplitude * math.sqrt(variance), amplitude * gradient, amplitude**2 * curvature


@inlined
def _sum_products(
    models: np.ndarray, signal: np.ndarray, variance: np.ndarray, sums: np.ndarray
) -> None:
    """Turn models 1 to 3 into derivatives; sum each one's product with the others and the data."""
    for i in range(1, 4):
        for t in range(len(signal)):
            models[i, t] = (models[i, t] - models[0, t]) * np.float32(1 / DERIVATIVE_STEP)
    for i in range(4):
        model, total = models[i], np.float32(0)
        for t in range(len(signal)):
            total += model[t] * signal[t]
        sums[i, 4] = total
        for j in range(i + 1):
            total = np.float32(0)
            for t in range(len(signal)):
                total += model[t] * models[j, t] * variance[t]
            sums[i, j] = sums[j, i] = total
