"""Simulated observations: receiver noise and interference, digitised, with bursts in them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.formats.observation import Block
from reprocess.formats.samples import get_sample_dtype, pack
from reprocess.simulate.burst import Burst
from reprocess.simulate.digitiser import get_normal_quantiles, get_stored_range
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.interference import NONE, Interference, RfiRealization, draw_rfi

CHUNK_PIXELS = 1 << 18  # each chunk has its own seed, and fits in the CPU cache
CORRELATION = 0.12  # between neighbouring channels of real 1-bit data
LEVELS_PER_SIGMA = {1: 1.0, 2: 1.0, 4: 2.0, 8: 12.0, 16: 500.0, 32: 1.0}
FLOAT_MEAN = 20.0  # in σ; keeps floating-point power positive
RFI_GAIN_SCATTER = 0.3  # of ln(gain) between beams, since RFI enters through the sidelobes
PERYTON_GAIN_SCATTER = 0.15  # of ln(gain): perytons are nearly equal in all beams


class NoiseObservation:
    """An observation that is computed as it is read."""

    def __init__(
        self, header: Header, seed: int, rfi: RfiRealization, correlation: float = CORRELATION
    ) -> None:
        self.header = header
        self.rfi = rfi
        self._seed = seed
        self._chunk_samples = max(CHUNK_PIXELS // (header.nchan * header.npol), 16)
        self._get_chunk = lru_cache(8)(self._generate_chunk)
        # One bit keeps only (2 / π) asin(ρ) of a correlation ρ. A mix a, b of two neighbouring
        # deviates, with a² + b² = 1, has ρ = ab.
        rho = math.sin(correlation * math.pi / 2) if header.nbits == 1 else correlation
        self._mixing_angle = math.asin(2 * rho) / 2
        gains = np.random.default_rng([seed, 1]).lognormal(0, RFI_GAIN_SCATTER, len(rfi.emitters))
        spectra = [
            gain * emitter.spectrum for gain, emitter in zip(gains, rfi.emitters, strict=True)
        ]
        self._spectra = np.array(spectra, np.float32)
        self._spans = np.array([emitter.span for emitter in rfi.emitters]).reshape(-1, 2)

    def read(self, start: int, count: int) -> Block:
        self.header.check_range(start, count)
        size = self._chunk_samples
        packed = np.empty((count, self.header.sample_bytes), np.uint8)
        for first in range(start // size * size, start + count, size):
            low, high = max(first, start), min(first + size, start + count)
            packed[low - start : high - start] = self._get_chunk(first)[low - first : high - first]
        present = np.ones(count, bool)
        for low, high in np.clip(self.rfi.dropped - start, 0, count):
            present[low:high] = False
            packed[low:high] = 0
        for low, high in np.clip(self.rfi.padded - start, 0, count):
            packed[low:high] = 0
        return Block(packed, present)

    def _generate_chunk(self, first: int) -> np.ndarray:
        header = self.header
        count = min(self._chunk_samples, header.n_samples - first)
        n_deviates = count * header.npol * (header.nchan + 1)
        bits = np.random.SFC64([self._seed, 0, first]).random_raw(n_deviates // 4 + 1)

        active = np.flatnonzero((self._spans[:, 0] < first + count) & (self._spans[:, 1] > first))
        if len(active):
            series = np.stack([self.rfi.emitters[k].render_series(first, count) for k in active])
            added = series.T @ self._spectra[active]
        else:
            added = np.empty((0, header.nchan), np.float32)

        low, high = get_stored_range(header)
        values = np.empty((count, header.npol, header.nchan), get_sample_dtype(header))
        middle = FLOAT_MEAN if header.nbits == 32 else (high - low + 1) / 2
        _digitise(
            bits.view(np.uint16),
            get_normal_quantiles(),
            np.array([math.cos(self._mixing_angle), math.sin(self._mixing_angle)], np.float32),
            added,
            np.isin(np.arange(header.npol), header.intensity_pols),
            np.array([LEVELS_PER_SIGMA[header.nbits], middle, low, high], np.float32),
            values,
        )
        stuck = self.rfi.stuck
        values[:, :, stuck] = (0, FLOAT_MEAN if header.nbits == 32 else high)[self._seed % 2]
        return pack(values, header)


def simulate(
    header: Header,
    seed: int,
    interference: Interference = NONE,
    bursts: Sequence[Burst] = (),
    *,
    site_seed: int | None = None,
    correlation: float = CORRELATION,
) -> InjectedObservation:
    """Simulate one beam. Beams with equal `site_seed` share their RFI, each with its own gains.

    The result's `snr_ideal` holds the S/N that each of `bursts` reached.
    """
    rfi_rng = np.random.default_rng([seed if site_seed is None else site_seed, 2])
    rfi = draw_rfi(interference, header, rfi_rng)
    noise = NoiseObservation(header, seed, rfi, correlation)
    if not rfi.perytons:
        return InjectedObservation(noise, bursts, seed)
    gain_rng = np.random.default_rng([seed, 3])
    gains = gain_rng.lognormal(0, PERYTON_GAIN_SCATTER, len(rfi.perytons))
    perytons = [replace(p, snr=p.snr * gain) for p, gain in zip(rfi.perytons, gains, strict=True)]
    return InjectedObservation(InjectedObservation(noise, perytons, seed + 1), bursts, seed)


@compiled(fastmath={"contract", "nnan", "nsz"})
def _digitise(
    bits: np.ndarray,
    quantiles: np.ndarray,
    mix: np.ndarray,
    added: np.ndarray,
    is_intensity: np.ndarray,
    levels: np.ndarray,
    values: np.ndarray,
) -> None:
    count, npol, nchan = values.shape
    own_weight, neighbour_weight = mix[0], mix[1]
    per_sigma, middle, low, high = levels[0], levels[1], levels[2], levels[3]
    deviates, zeros = np.empty(nchan + 1, np.float32), np.zeros(nchan, np.float32)
    for t in range(count):
        for p in range(npol):
            row = bits[(t * npol + p) * (nchan + 1) :]
            for c in range(nchan + 1):
                deviates[c] = quantiles[row[c]]
            signal = added[t] if len(added) and is_intensity[p] else zeros
            out, following = values[t, p], deviates[1:]
            if values.itemsize == 4:
                for c in range(nchan):
                    out[c] = (
                        own_weight * deviates[c]
                        + neighbour_weight * following[c]
                        + signal[c]
                        + middle
                    )
            else:
                top, bottom = high - low, np.int32(low)
                for c in range(nchan):
                    x = (
                        own_weight * deviates[c] + neighbour_weight * following[c] + signal[c]
                    ) * per_sigma
                    out[c] = np.int32(min(max(x + middle, np.float32(0)), top)) + bottom
