"""Total intensity with its gaps marked, and as an observation of 8 or 32 bits."""

from dataclasses import replace

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.observation import Block, Observation
from reprocess.formats.reading.limits import MIN_PADDING_BITS
from reprocess.formats.samples import intensity, pack

_STEP_VALUES = 2**20  # converted at once
_MIN_STEP_SAMPLES = 256  # however many channels there are, to bound the number of reads
# Of each channel in 8 bits: the range is -6σ to +26σ, and rounding adds 0.1% to the variance.
_BYTE_MEAN, _BYTE_SIGMA = 48, 8


def get_step_samples(header: Header) -> int:
    return max(_STEP_VALUES // (header.nchan * header.npol), _MIN_STEP_SAMPLES)


def read_power(observation: Observation, start: int, count: int) -> np.ndarray:
    """float32 (count, nchan). NaN in dropped rows, in zero padding and at zero weight."""
    header, block = observation.header, observation.read(start, count)
    if scaling := block.scaling:  # weights only disable channels
        weight = np.where(scaling.weight > 0, np.float32(1), np.float32(np.nan))
        block = replace(block, scaling=replace(scaling, weight=weight))
    with np.errstate(invalid="ignore", over="ignore"):
        power = intensity(block, header)
    is_padding = ~block.packed.any(axis=1) & (header.sample_bits >= MIN_PADDING_BITS)
    power[(~block.present | is_padding)[:, None] | np.isinf(power)] = np.nan
    return power


class PowerObservation:
    """Total intensity with no scales, highest channel first. Gaps hold each channel's mean.

    With `nbits` 32, the values are floats. With 8, each channel is rescaled by its own noise.
    """

    def __init__(self, observation: Observation, nbits: int) -> None:
        self._observation, source = observation, observation.header
        self._order = np.argsort(-source.freqs_mhz)
        self.header = replace(
            source,
            freqs_mhz=source.freqs_mhz[self._order],
            nbits=nbits,
            npol=1,
            intensity_pols=(0,),
            signed=False,
        )
        step = get_step_samples(source)
        counts, means, squares = np.zeros((3, source.nchan))
        for start in range(0, source.n_samples, step):
            power = self._read_power(start, min(step, source.n_samples - start)).astype(np.float64)
            counts += np.isfinite(power).sum(axis=0)
            means += np.nansum(power, axis=0)
            squares += np.nansum(power**2, axis=0)
        self._mean = means / counts.clip(1)
        variance = squares / counts.clip(1) - self._mean**2
        self._gain = _BYTE_SIGMA / np.sqrt(np.where(variance > 0, variance, np.inf))

    def read(self, start: int, count: int) -> Block:
        power = self._read_power(start, count)
        power = np.where(np.isnan(power), self._mean, power)
        if self.header.nbits == 8:
            power = np.rint((power - self._mean) * self._gain + _BYTE_MEAN).clip(0, 255)
        return Block(pack(power, self.header), np.ones(count, bool))

    def _read_power(self, start: int, count: int) -> np.ndarray:
        return read_power(self._observation, start, count)[:, self._order]
