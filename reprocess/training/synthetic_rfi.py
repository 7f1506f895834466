"""RFI for training, in the shapes that the search does not reject.

The search rejects nearly all of the simulator's standard kinds. What remains is band-limited, or is
several unrelated pulses that align by chance.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reprocess.core.header import Header
from reprocess.simulate.burst import Burst, compute_dm_for_sweep, draw_log_uniform
from reprocess.simulate.interference import PulseTrain, ToneSum, draw_band, draw_ripple
from reprocess.telescope.high_pass import get_high_pass_s

SHAPE_PERCENTAGES = {
    "narrow": 16,
    "cluster": 18,
    "chirp": 10,
    "spike": 14,
    "train": 5,
    "patch": 8,
    "comb": 4,
    "ragged": 12,
    "crackle": 6,
    "dropout": 3,
    "step": 4,
}
DROPOUT_SIGMA = -30.0  # reaches the lowest level of every digitiser


def draw_transient_rfi(
    rng: np.random.Generator, header: Header, time_s: float
) -> Iterator[PulseTrain]:
    start = time_s / header.tsamp_s
    width = draw_log_uniform(rng, 1, max(0.2 / header.tsamp_s, 1) if rng.uniform() < 0.4 else 30)
    snr = draw_log_uniform(rng, 10, 150 if rng.uniform() < 0.3 else 40)

    def build_pulse(
        spectrum: np.ndarray, first: float, length: float, pulse_snr: float
    ) -> PulseTrain:
        height = pulse_snr / np.sqrt(max(np.sum(spectrum**2), 1e-9) * length)
        edges = np.array([first]), np.array([first + length])
        high_pass = get_high_pass_s(header) / header.tsamp_s
        return PulseTrain(spectrum, *edges, np.array([height]), high_pass)

    match rng.choice(list(SHAPE_PERCENTAGES), p=np.array([*SHAPE_PERCENTAGES.values()]) / 100):
        case "narrow":
            yield build_pulse(_draw_subband(rng, header, 0.04, 0.25), start, width, snr)
        case "cluster":  # unrelated narrowband pulses, some of which align
            half_extent = draw_log_uniform(rng, 1, 10)
            for offset in rng.uniform(-half_extent, half_extent, rng.integers(2, 9)):
                length = width * rng.lognormal(0, 0.4)
                yield build_pulse(
                    _draw_subband(rng, header, 0.01, 0.12), start + offset * width, length, snr / 2
                )
        case "chirp":  # falling over a few channels, or rising, which dispersion never does
            rising = rng.uniform() < 0.5
            band_mask = (
                _draw_subband(rng, header, 0.05, 0.6)
                if rising
                else _draw_subband(rng, header, 0.02, 0.07)
            )
            channels = np.flatnonzero(band_mask)[np.argsort(header.freqs_mhz[band_mask > 0])]
            lag = width * draw_log_uniform(rng, 0.1, 3) * (1 if rising else -1)
            for k, part in enumerate(np.array_split(channels, 6)):
                spectrum = np.isin(np.arange(header.nchan), part) * 1.0
                yield build_pulse(spectrum, start + k * lag, width, snr / 2)
        case "spike":  # within a sample, which leaves the fit free to choose a small sweep
            length = rng.uniform(0.2, 1)
            yield build_pulse(
                _draw_subband(rng, header, 0.2, 1.2), start, length, snr / np.sqrt(length)
            )
        case "train":
            band_mask, length = _draw_subband(rng, header, 0.08, 0.5), draw_log_uniform(rng, 0.4, 4)
            starts = start + np.arange(rng.integers(3, 9)) * length * draw_log_uniform(rng, 4, 40)
            pulse = build_pulse(band_mask, start, length, draw_log_uniform(rng, 7, 25))
            heights = pulse.heights * rng.uniform(0.7, 1.3, len(starts))
            yield replace(pulse, starts=starts, stops=starts + length, heights=heights)
        case "patch":
            gains = rng.lognormal(0, rng.uniform(), header.nchan)
            yield build_pulse(_draw_subband(rng, header, 0.2, 1) * gains, start, width, snr)
        case "comb":
            comb_mask = rng.uniform(size=header.nchan) < draw_log_uniform(rng, 0.05, 0.4)
            yield build_pulse(comb_mask * _draw_subband(rng, header, 0.3, 1), start, width, snr)
        case "ragged":  # broadband, in parts with unrelated spectra, and ringing below the baseline
            band_mask, snr = _draw_subband(rng, header, 0.5, 4), draw_log_uniform(rng, 20, 5000)
            lengths = width * rng.lognormal(-0.5, 0.6, rng.integers(2, 7))
            for k, first in enumerate(start + np.cumsum(lengths) - lengths):
                gains = draw_ripple(rng, header, rng.uniform(0, 1))
                gains *= 1 + rng.uniform(0, 1.5 if k else 0.5) * rng.normal(size=header.nchan)
                part_snr = snr * rng.uniform(-0.5, 1) if k else snr
                yield build_pulse(band_mask * gains, first, lengths[k], part_snr)
        case "crackle":  # heavy-tailed noise that is correlated across a sub-band
            length = min(width, 8)
            starts = start + length * np.arange(rng.integers(10, 80))
            pulse = build_pulse(_draw_subband(rng, header, 0.05, 1.5), start, length, snr / 8)
            heights = pulse.heights * rng.standard_t(2.5, len(starts))
            yield replace(pulse, starts=starts, stops=starts + length, heights=heights)
        case "dropout":  # lost packets, which the recorder filled with zeros
            pulse = build_pulse(_draw_subband(rng, header, 0.1, 0.7), start, 4 * width, snr)
            yield replace(pulse, heights=np.array([DROPOUT_SIGMA]), high_pass=np.inf)
        case _:  # a step in gain, either way
            length = draw_log_uniform(rng, 0.1, 3) / header.tsamp_s
            yield build_pulse(
                _draw_subband(rng, header, 0.2, 4), start, length, rng.choice([-2, 2]) * snr
            )


def draw_linear_chirp(rng: np.random.Generator, header: Header) -> Burst:
    """A sweep down the whole band, narrow enough to show that it is not dispersed."""
    sweep_s = min(draw_log_uniform(rng, 200, 3000) * header.tsamp_s, header.duration_s / 10)
    # The largest delay between a linear sweep and the dispersed one with the same ends.
    deviation_s = 3 / 8 * sweep_s * np.ptp(header.freqs_mhz) / header.freqs_mhz.mean()
    return Burst(
        rng.uniform(0, header.duration_s - sweep_s),
        compute_dm_for_sweep(header, sweep_s),
        1000 * deviation_s / draw_log_uniform(rng, 4, 20),
        draw_log_uniform(rng, 25, 100),
        dispersion_index=1.0,
    )


def draw_red_noise(rng: np.random.Generator, header: Header) -> ToneSum:
    """Baseline variation on the time scales of wide bursts, in all or part of the band."""
    freqs_hz = np.exp(rng.uniform(np.log(0.3), np.log(60), 12))
    amplitudes = draw_log_uniform(rng, 0.01, 0.2) * freqs_hz ** -rng.uniform(0.2, 0.8)
    phases = np.exp(2j * np.pi * rng.uniform(size=len(freqs_hz)))
    spectrum = _draw_subband(rng, header, 0.1, 3)
    return ToneSum(spectrum, freqs_hz * header.tsamp_s, amplitudes * phases)


def _draw_subband(
    rng: np.random.Generator, header: Header, min_fraction: float, max_fraction: float
) -> np.ndarray:
    return draw_band(rng, header, draw_log_uniform(rng, min_fraction, max_fraction))
