"""Inject bursts into digitised data, with the statistics of a signal before the digitiser."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from reprocess.core.jit import compiled
from reprocess.formats.observation import Block, Observation
from reprocess.formats.samples import pack, unpack
from reprocess.simulate import digitiser
from reprocess.simulate.burst import Burst
from reprocess.simulate.template import Template, build_template, compute_extent_s, render_channel
from reprocess.telescope.response import compute_sigma_per_jy

SEGMENT_PIXELS = 1 << 18  # the digitiser is estimated on a segment of this size
MIN_SEGMENT_SAMPLES = 512  # gives each channel's σ to about 4%
SATURATING_AMPLITUDE_SIGMA = 10.0  # raises any 1- or 2-bit sample to the highest level


class InjectedObservation:
    """An observation with `bursts` added as it is read. The wrapped observation is unchanged."""

    def __init__(self, observation: Observation, bursts: Sequence[Burst], seed: int = 0) -> None:
        self.observation = observation
        self.bursts = tuple(bursts)
        if any(math.isnan(b.snr) and b.fluence_jy_ms is b.fill is None for b in self.bursts):
            raise ValueError("a Burst needs one of snr, fluence_jy_ms and fill")
        # The samples differ from the original's, so its fingerprint no longer applies.
        header = self.header = replace(observation.header, is_simulated=True, fingerprint="")
        self._keys = np.random.SeedSequence(seed).generate_state(len(self.bursts), np.uint64)
        extents = np.reshape([compute_extent_s(burst, header) for burst in self.bursts], (-1, 2))
        self._first, self._stop = np.rint(extents.T / header.tsamp_s).astype(np.int64)
        self._segment_samples = max(SEGMENT_PIXELS // header.nchan, MIN_SEGMENT_SAMPLES)
        self._amplitudes: dict[int, float] = {}
        self._snrs: dict[int, float] = {}
        self._get_digitiser = lru_cache(64)(self._estimate_digitiser)
        self._get_template = lru_cache(64)(lambda index: build_template(self.bursts[index], header))

    @cached_property
    def snr_ideal(self) -> np.ndarray:
        """Each burst's S/N in a perfect matched filter: its `snr`, unless the data saturates."""
        for index in range(len(self.bursts)):
            if index not in self._snrs:
                self._prepare_burst(index)
        return np.array([self._snrs[index] for index in range(len(self.bursts))])

    def read(self, start: int, count: int) -> Block:
        block = self.observation.read(start, count)
        overlapping = np.flatnonzero((self._first < start + count) & (self._stop > start))
        if not len(overlapping):
            return block
        header = self.header
        first = max(int(self._first[overlapping].min()), start)
        span = slice(first - start, int(self._stop[overlapping].max()) - start)
        values = unpack(block.packed[span], header).copy()
        recorded = block.present[span]
        if not block.packed[span].any(axis=1).all():
            recorded = digitiser.read_recorded_mask(self.observation, first, len(values))
        edges, scales = digitiser.get_row_scales(block, header)
        rows = np.repeat(np.arange(len(scales)), np.diff(edges))[span]
        for index in overlapping:
            template, model, amplitude = self._prepare_burst(int(index))
            _add_burst(
                values,
                first,
                min(start + count, self._stop[index]),
                recorded,
                rows,
                scales,
                np.array(header.intensity_pols),
                template,
                amplitude,
                self.bursts[index].fill or 1.0,
                model.sigma,
                model.level_cdf,
                model.thresholds,
                digitiser.get_stored_range(header),
                digitiser.get_normal_quantiles(),
                self._keys[index],
            )
        packed = block.packed.copy()
        packed[span] = pack(values, header)
        return replace(block, packed=packed)

    def _estimate_digitiser(self, segment: int) -> digitiser.DigitiserModel:
        count = min(self._segment_samples, self.header.n_samples)
        start = min(segment * self._segment_samples, self.header.n_samples - count)
        return digitiser.estimate_digitiser(self.observation.read(start, count), self.header)

    def _prepare_burst(self, index: int) -> tuple[Template, digitiser.DigitiserModel, float]:
        burst, n_samples = self.bursts[index], self.header.n_samples
        template = self._get_template(index)
        segment = max(int(burst.time_s / self.header.tsamp_s), 0) // self._segment_samples
        model = self._get_digitiser(segment)
        if index not in self._snrs:
            if burst.fill is not None:
                amplitude = SATURATING_AMPLITUDE_SIGMA
            elif burst.fluence_jy_ms is not None:
                peak_jy = burst.fluence_jy_ms * template.peak_jy
                amplitude = peak_jy * compute_sigma_per_jy(self.header)
            else:
                amplitude = model.solve_amplitude(template, burst.snr, n_samples)
            self._amplitudes[index] = amplitude
            snr = model.compute_snr(template, amplitude, n_samples)
            self._snrs[index] = snr * (burst.fill or 1.0)
        return template, model, self._amplitudes[index]


@compiled
def _fill_random_bits(first: np.uint64, draws: np.ndarray) -> None:
    """SplitMix64, so that a pixel's random bits do not depend on how the data is read."""
    for i in range(len(draws)):
        x = (first + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        draws[i] = x ^ (x >> np.uint64(31))


@compiled
def _bound_transition_rate(level_cdf: np.ndarray) -> float:
    """An upper bound on the fraction of a level's samples that change level per σ of power."""
    smallest_fraction = 1.0
    for level in range(len(level_cdf) - 1):
        if level_cdf[level + 1] > level_cdf[level]:
            smallest_fraction = min(smallest_fraction, level_cdf[level + 1] - level_cdf[level])
    return 1 / (math.sqrt(2 * math.pi) * smallest_fraction)


@compiled
def _add_burst(
    values: np.ndarray,
    start: int,
    stop: int,
    recorded: np.ndarray,
    rows: np.ndarray,
    scales: np.ndarray,
    pols: np.ndarray,
    template: Template,
    amplitude: float,
    fill: float,
    sigma: np.ndarray,
    level_cdf: np.ndarray,
    thresholds: np.ndarray,
    stored_range: tuple[float, float],
    quantiles: np.ndarray,
    key: np.uint64,
) -> None:
    """Draw the analogue power behind each stored value, add the burst, and digitise again."""
    count, _, nchan = values.shape
    lowest, highest = stored_range
    n_thresholds = thresholds.shape[2]
    power, draws = np.empty(count), np.empty(count, np.uint64)
    for c in range(nchan):
        low, high = render_channel(template, c, start, stop, power)
        for k in range(len(pols)):
            p = pols[k]
            if sigma[k, c] == 0 or high <= low:
                continue
            pixel = np.uint64(((p * nchan + c) << 40) + low)
            _fill_random_bits(key + pixel, draws[low - start : high - start])
            rate = amplitude * _bound_transition_rate(level_cdf[k, c]) if n_thresholds else np.inf
            for t in range(low - start, high - start):
                uniform = np.int64(draws[t] >> np.uint64(32)) * 2.0**-32
                # Skip early: most of the high-pass undershoot cannot change a sample's level.
                if not min(uniform, 1 - uniform) < rate * abs(power[t]):
                    continue
                scale, added = scales[rows[t], p, c], amplitude * power[t]
                if scale == 0 or not recorded[t]:
                    continue
                if np.int64(draws[t] & np.uint64(0xFFFF)) >= fill * 65536:
                    continue
                if n_thresholds:
                    level = int(values[t, p, c] - lowest)
                    cdf_low, cdf_high = level_cdf[k, c, level], level_cdf[k, c, level + 1]
                    quantile = cdf_low + uniform * (cdf_high - cdf_low)
                    x = quantiles[min(int(quantile * 65536), 65535)]
                    x += added if scale > 0 else -added
                    if (added > 0) == (scale > 0):
                        while level < n_thresholds and x > thresholds[k, c, level]:
                            level += 1
                    else:
                        while level > 0 and x < thresholds[k, c, level - 1]:
                            level -= 1
                    values[t, p, c] = level + lowest
                else:
                    value = values[t, p, c] + added * sigma[k, c] / scale
                    if math.isfinite(highest):
                        value = min(max(math.floor(value + uniform), lowest), highest)
                    values[t, p, c] = value
