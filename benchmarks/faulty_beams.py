"""Simulated beams with the faults that `files.quality` must report."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.observation import Observation
from reprocess.simulate.interference import HEAVY, NONE, PulseTrain, draw_rfi
from reprocess.simulate.noise import NoiseObservation, simulate

DIODE_HZ = 11.123


def add_broadband_pulses(
    header: Header, seed: int, starts_s: np.ndarray, widths_s: np.ndarray, heights_sigma: np.ndarray
) -> Observation:
    """Noise with rectangular, undispersed pulses added before the digitiser."""
    starts, stops = starts_s / header.tsamp_s, (starts_s + widths_s) / header.tsamp_s
    pulses = PulseTrain(np.ones(header.nchan), starts, stops, heights_sigma, np.inf)
    rfi = draw_rfi(NONE, header, np.random.default_rng(seed))
    return NoiseObservation(header, seed, replace(rfi, emitters=(pulses,)))


def simulate_threshold_offset(header: Header, seed: int, offset_sigma: float) -> Observation:
    starts_s, widths_s, heights = np.array([[0.0], [header.duration_s], [-offset_sigma]])
    return add_broadband_pulses(header, seed, starts_s, widths_s, heights)


def simulate_noise_diode(header: Header, seed: int, height_sigma: float = 0.5) -> Observation:
    starts_s = np.arange(0, header.duration_s, 1 / DIODE_HZ)
    widths_s, heights = np.full((len(starts_s), 2), [0.5 / DIODE_HZ, height_sigma]).T.copy()
    return add_broadband_pulses(header, seed, starts_s, widths_s, heights)


def simulate_storm(header: Header, seed: int, rate_hz: float = 20.0) -> Observation:
    """Impulses of 1 to 50 ms and 0.3σ to 10σ, which cover about a quarter of the time."""
    rng, count = np.random.default_rng(seed), round(rate_hz * header.duration_s)
    starts_s = np.sort(rng.uniform(0, header.duration_s, count))
    widths_s = np.minimum(1e-3 * 50 ** rng.uniform(size=count), np.diff(starts_s, append=np.inf))
    return add_broadband_pulses(
        header, seed, starts_s, widths_s, 0.3 * 33 ** rng.uniform(size=count)
    )


def simulate_repeated_block(header: Header, seed: int, block_samples: int = 3001) -> Observation:
    block = simulate(header, seed).read(0, block_samples).packed
    return InMemoryObservation(header, block[np.arange(header.n_samples) % block_samples])


BEAMS: dict[str, Callable[[Header, int], Observation]] = {
    "noise": simulate,
    "heavy RFI": lambda header, seed: simulate(header, seed, HEAVY),
    "threshold 2σ high": lambda header, seed: simulate_threshold_offset(header, seed, 2.0),
    "threshold 2σ low": lambda header, seed: simulate_threshold_offset(header, seed, -2.0),
    "RFI storm": simulate_storm,
    "noise diode": simulate_noise_diode,
    "repeated block": simulate_repeated_block,
}
