"""Simulated training data. A scene is one random backend, observed under RFI of many kinds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.formats.observation import Observation
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import compute_sweep_s, draw_band_edges, draw_log_uniform
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.interference import HEAVY, Emitter, draw_rfi
from reprocess.simulate.noise import NoiseObservation
from reprocess.telescope.high_pass import ANALOGUE_BACKEND
from reprocess.training.examples import MISFIT, Examples
from reprocess.training.injected_examples import (
    find_injected_bursts,
    plan_bursts,
    plan_saturating_bursts,
)
from reprocess.training.synthetic_rfi import draw_linear_chirp, draw_red_noise, draw_transient_rfi

SCENE_PIXELS = 10e6  # about 26 s of survey data; many small scenes vary the backend most
MAX_SCENE_SAMPLES = 120_000  # so that a backend with few channels does not dominate the examples
CHANNEL_COUNTS = (16, 24, 32, 48, 64, 80, 128, 160)
SAMPLES_PER_TRANSIENT = 300  # in the observation that supplies the negatives
LOW_DM_PER_SCENE = 8  # these are abundant, and would outnumber the hard negatives
CHIRPS_PER_SCENE = 0.7  # each gives several false triggers
SATURATED_SCENE_S = 16.0  # holds a few bursts with their high-pass undershoots
MISFIT_MIN_SNR = 11  # leaves a misfit above the threshold of 7 after it loses a third


def simulate_examples(seed: int, indices: range) -> list[Examples]:
    return [simulate_scene_examples(seed, index) for index in tqdm(indices, "scenes", disable=None)]


def simulate_scene_examples(seed: int, index: int, header: Header | None = None) -> Examples:
    """The events found in two observations of one backend: one with bursts, one with dense RFI."""
    rng = np.random.default_rng([seed, index])
    header = header or _draw_backend(rng)
    name, settings = f"scene {index}", SearchSettings()
    bursts = plan_bursts(rng, header, settings)
    crossings_s = [
        b.time_s + rng.uniform() * compute_sweep_s(header, b.dm) + rng.normal(0, b.width_ms / 100)
        for b in bursts
        if rng.uniform() < 0.15
    ]
    random_s = _draw_times_s(rng, header, float(rng.choice([0, 0, 0, 0.1, 0.4])))
    severity = float(rng.choice([0, 0.1, 0.3, 1]))
    quiet = _simulate_observation(rng, header, severity, crossings_s + random_s)
    longer = replace(header, n_samples=2 * header.n_samples)  # false triggers are the scarcer
    noisy = _simulate_observation(
        rng, longer, draw_log_uniform(rng, 0.1, 1.5), _draw_times_s(rng, longer, 1)
    )
    chirps = [draw_linear_chirp(rng, longer) for _ in range(rng.poisson(CHIRPS_PER_SCENE))]
    result = search_beam(InjectedObservation(noisy, chirps, index), settings)

    low_dm = rng.permutation(result.events[result.events["low_dm"]])
    false_triggers = np.concatenate(
        [result.events[~result.events["low_dm"]], low_dm[:LOW_DM_PER_SCENE]]
    )
    misfits = _build_misfits(rng, header, low_dm[low_dm["snr"] > MISFIT_MIN_SNR][:LOW_DM_PER_SCENE])
    negatives = [
        Examples.from_events(
            result.pyramid,
            np.sort(events, order="time_s"),
            is_burst=False,
            pointing=name,
            kind=kind,
        )
        for events, kind in ((false_triggers, ""), (misfits, MISFIT))
    ]
    positives = [find_injected_bursts(quiet, bursts, index, name, settings)]
    if header.backend == ANALOGUE_BACKEND:
        short = replace(header, n_samples=round(SATURATED_SCENE_S / header.tsamp_s))
        observation = _simulate_observation(rng, short, severity, [])
        bursts = plan_saturating_bursts(rng, short)
        positives.append(find_injected_bursts(observation, bursts, index, name, settings))
    return Examples.join([*positives, *negatives])


def _draw_backend(rng: np.random.Generator) -> Header:
    """The 1-bit survey backend or a random one. Other real backends are reserved for tests."""
    if rng.uniform() < 0.35:
        tsamp_s = float(rng.choice([250e-6, 1e-3]))
        return backends.survey(SCENE_PIXELS / 96 * tsamp_s, tsamp_s)
    nchan, tsamp_s = int(rng.choice(CHANNEL_COUNTS)), draw_log_uniform(rng, 4e-4, 2e-3)
    top_mhz = draw_log_uniform(rng, 400, 4000)
    step_mhz = -top_mhz * draw_log_uniform(rng, 0.1, 0.7) / nchan
    duration_s = min(SCENE_PIXELS / nchan, MAX_SCENE_SAMPLES) * tsamp_s
    nbits = int(rng.choice([1, 2, 4, 8, 8, 32]))
    return backends.filterbank(duration_s, top_mhz, step_mhz, nchan, tsamp_s, nbits)


def _draw_times_s(rng: np.random.Generator, header: Header, density: float) -> list[float]:
    n = int(density * header.n_samples / SAMPLES_PER_TRANSIENT)
    return rng.uniform(0, header.duration_s, n).tolist()


def _simulate_observation(
    rng: np.random.Generator, header: Header, severity: float, transient_times_s: Sequence[float]
) -> Observation:
    # In a single beam, a peryton is indistinguishable from a burst.
    rfi = draw_rfi(replace(HEAVY, perytons_per_minute=0).scaled(severity), header, rng)
    emitters: list[Emitter] = [*rfi.emitters]
    emitters += [
        emitter
        for time_s in transient_times_s
        for emitter in draw_transient_rfi(rng, header, time_s)
    ]
    if severity and rng.uniform() < 0.3:
        emitters.append(draw_red_noise(rng, header))
    rfi = replace(rfi, emitters=tuple(emitters))
    return NoiseObservation(header, int(rng.integers(2**31)), rfi, rng.uniform(0, 0.2))


def _build_misfits(rng: np.random.Generator, header: Header, low_dm: np.ndarray) -> np.ndarray:
    """Negatives made by giving undispersed RFI a dispersed track that crosses it.

    The search rarely makes this error on simulated data, but the classifier must reject it.
    """
    misfits = low_dm.copy()
    for event in misfits:
        crossing_mhz = rng.uniform(event["freq_lo_mhz"], event["freq_hi_mhz"])
        low_mhz, high_mhz = draw_band_edges(rng, header, draw_log_uniform(rng, 0.12, 2))
        high_mhz = min(high_mhz, header.ref_freq_mhz + header.channel_width_mhz / 2)
        sweep = draw_log_uniform(rng, 2, 80)  # in widths
        event["width_ms"] = min(event["width_ms"] * draw_log_uniform(rng, 1, 2), 250)
        event["dm"] = sweep * event["width_ms"] / 1000 / compute_delay_s(1, low_mhz, high_mhz)
        event["time_s"] -= compute_delay_s(event["dm"], crossing_mhz, header.ref_freq_mhz)
        event["snr"] = draw_log_uniform(rng, 7, event["snr"] / 1.5)
        event["snr_dm0"] = event["snr"] / (1 + (0.68 * sweep) ** 2) ** 0.25  # as of a real burst
        event["freq_lo_mhz"], event["freq_hi_mhz"], event["low_dm"] = low_mhz, high_mhz, False
    return misfits[(misfits["time_s"] > 0) & (misfits["dm"] < 5000)]
