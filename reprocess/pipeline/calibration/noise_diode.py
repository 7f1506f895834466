"""Recognise a switched noise diode: a square wave that is the same in all channels."""

import numpy as np

from reprocess.preprocess.cutout import normalise_channels

MIN_CYCLES, MIN_CYCLE_BINS = 3, 16  # up to about 30 Hz, which excludes the mains; Parkes uses 11 Hz
FFT_PADDING = 16  # keeps the phase error across a window under 1/32 of a cycle
PHASE_BINS = 16
MIN_EXPLAINED_VARIANCE = 0.3  # of the sum over channels; a weaker wave does not hinder the search
# Kurtosis minus squared skewness is 1 for any wave of two levels, and 1.5 for a sine, such as hum.
MAX_TWO_LEVEL_STATISTIC = 1.35
MAX_SKEWNESS = 1.5  # a duty cycle of 20 to 80%, which excludes most pulsars
# Between the halves of the band. A pulsar's sweep that fills 20% of the period gives twice this.
MAX_PHASE_LAG_RAD = 0.3


def has_noise_diode(power: np.ndarray) -> bool:
    """Whether a window of the pyramid is periodic, undispersed, and has two levels."""
    channels = normalise_channels(power, 0)[0]
    halves = [half.sum(axis=0) for half in np.array_split(channels[channels.any(axis=1)], 2)]
    series = halves[0] + halves[1]
    series -= series.mean()
    padded_length = FFT_PADDING * len(series)
    upper, lower = np.fft.rfft(halves, padded_length)
    first, last = FFT_PADDING * MIN_CYCLES, padded_length // MIN_CYCLE_BINS
    peak = first + np.abs(upper + lower)[first:last].argmax()
    if abs(np.angle(upper[peak] * lower[peak].conj())) > MAX_PHASE_LAG_RAD:
        return False
    phases = np.arange(len(series)) * peak * PHASE_BINS // padded_length % PHASE_BINS
    wave = (np.bincount(phases, series) / np.bincount(phases).clip(1))[phases]
    if not wave.var() > MIN_EXPLAINED_VARIANCE * series.var():
        return False
    skewness, kurtosis = (np.mean((wave / wave.std()) ** power) for power in (3, 4))
    return bool(abs(skewness) < MAX_SKEWNESS and kurtosis - skewness**2 < MAX_TWO_LEVEL_STATISTIC)
