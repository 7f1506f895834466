"""Pointings with a beam pattern and RFI to which selection and the classifier were not fitted."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import jv

from benchmarks.harness import run_pointing
from reprocess.core.header import Header
from reprocess.formats.observation import Observation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate.burst import Burst, compute_dm_for_sweep, draw_log_uniform
from reprocess.simulate.interference import MILD
from reprocess.simulate.noise import simulate
from reprocess.telescope.response import BeamPattern

NO_CALIBRATION = {"background_fraction": 0, "inject_fraction": 0}  # they change no candidate
TAPERED_X_PER_FWHM = 2 * 1.9944  # (8 J2(x) / x²)² is one half at x = 1.9944
RADAR_INTERVAL_S = 15.0
RADAR_GAIN_SCATTER = 0.5  # of ln(gain) between beams


def draw_beam_pattern(rng: np.random.Generator) -> BeamPattern:
    """A tapered, elliptical beam, with a coma lobe and the sidelobes of three feed legs."""
    coma_direction, leg_direction = np.exp(2j * np.pi * rng.uniform(size=2))
    ellipticity, leg_level = rng.normal(0, 0.03), 0.004 * rng.lognormal(0, 0.6)

    def compute_response(offset: np.ndarray) -> np.ndarray:
        radius = np.abs(offset + ellipticity * offset.conj()) + 1e-6
        x = TAPERED_X_PER_FWHM * radius
        coma = 0.03 * np.exp(-(np.abs(offset - 1.4 * coma_direction) ** 2) / 0.3)
        legs = 1 + 0.7 * np.cos(6 * np.angle(offset * leg_direction))
        return (8 * jv(2, x) / x**2) ** 2 + coma + leg_level * legs / (1 + (radius / 1.5) ** 2.5)

    return compute_response


def draw_triangular_radar(rng: np.random.Generator, header: Header, time_s: float) -> list[Burst]:
    """A transmitter that sweeps down the band and up again. It is not in the shipped training."""
    width_ms = draw_log_uniform(rng, 2, 8)
    sweep_s = width_ms / 1000 * rng.uniform(5, 12)
    dm = compute_dm_for_sweep(header, sweep_s)
    falling = Burst(time_s, dm, width_ms, draw_log_uniform(rng, 10, 25), dispersion_index=1.0)
    return [falling, replace(falling, time_s=time_s + 2 * sweep_s, dm=-dm)]


def simulate_pointing(
    rng: np.random.Generator, headers: Sequence[Header], bursts: Sequence[Sequence[Burst]]
) -> list[Observation]:
    """Each beam with its own `bursts` and pattern, and mild RFI and radars that all beams share."""
    site_seed, duration_s = int(rng.integers(2**31)), headers[0].duration_s
    radar_times_s = rng.uniform(0, duration_s, round(duration_s / RADAR_INTERVAL_S))
    radars = [draw_triangular_radar(rng, headers[0], time_s) for time_s in radar_times_s]
    beams: list[Observation] = []
    for number, (header, own_bursts) in enumerate(zip(headers, bursts, strict=True)):
        pattern, gains = draw_beam_pattern(rng), rng.lognormal(0, RADAR_GAIN_SCATTER, len(radars))
        signals = [
            replace(leg, snr=leg.snr * gain)
            for legs, gain in zip(radars, gains, strict=True)
            for leg in legs
        ]
        signals += [replace(burst, beam_pattern=pattern) for burst in own_bursts]
        beams.append(simulate(header, site_seed + number, MILD, signals, site_seed=site_seed))
    return beams


def search_pointing(beams: Sequence[Observation]) -> pd.DataFrame:
    """The candidates of the default pipeline, with `beam_index`, an index into `beams`."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"beam{index}.sf") for index in range(len(beams))]
        for path, beam in zip(files, beams, strict=True):
            write_psrfits(path, beam)
        candidates = run_pointing(files, **NO_CALIBRATION).candidates
    indices = {path.name: index for index, path in enumerate(files)}
    return candidates.assign(beam_index=candidates["file"].map(indices))
