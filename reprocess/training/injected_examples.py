"""Positive examples: bursts injected into an observation, as the search then finds them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from reprocess.core.dispersion import compute_smearing_s
from reprocess.core.header import Header
from reprocess.formats.observation import Observation
from reprocess.pipeline.calibration.stretch import MIN_STRETCH_SAMPLES
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.selection.marginal_sweeps import find_marginal_sweeps
from reprocess.simulate.burst import (
    Burst,
    compute_dm_for_sweep,
    compute_sweep_s,
    draw_band_edges,
    draw_burst,
    draw_log_uniform,
)
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.injection_matching import match_track
from reprocess.training.examples import Examples

# S/N range: probability. Faint bursts are the hardest, so they are the most frequent.
SNR_RANGES = {(7.0, 12.0): 0.45, (12.0, 30.0): 0.35, (30.0, 100.0): 0.14, (100.0, 2000.0): 0.06}
TRAIT_PERCENTAGES = {
    "narrowband": 13,
    "square": 4,
    "unsmeared": 10,
    "marginal": 8,
    "drifting": 6,
    "off-axis": 5,
    "none": 54,
}
DM_MIN = 5.0  # pc/cm³; about that of the nearest pulsars
WIDTH_MARGIN = 2  # the search also finds bursts this much wider than its widest filter
SATURATED_SPACING_S = 4.0  # over four time constants of the high-pass filter
SMEARING_MAX_S = 0.06  # limits the DM where channels are wide
GAP_S, GAP_WIDTHS = 0.1, 12  # on each side of a burst, for an unbiased noise estimate
MAX_SNR_RATIO, MAX_SNR_EXCESS = 1.5, 3  # an event further above snr_ideal is RFI on the track


def plan_bursts(rng: np.random.Generator, header: Header, limits: SearchSettings) -> list[Burst]:
    """Draw as many well-separated bursts as fit in the observation, of every kind and S/N."""
    if header.n_samples < MIN_STRETCH_SAMPLES:
        return []
    smeared_dm = SMEARING_MAX_S / compute_smearing_s(
        1, header.freqs_mhz.mean(), header.channel_width_mhz
    )
    dm_high = min(limits.dm_max, smeared_dm, compute_dm_for_sweep(header, 0.2 * header.duration_s))
    available_s = header.duration_s - compute_sweep_s(header, dm_high)
    trains = []
    while True:
        train = _draw_burst_train(rng, header, dm_high, WIDTH_MARGIN * limits.width_max_ms)
        gap_s = min(
            GAP_S + GAP_WIDTHS * train[0].compute_recorded_width_s(header), header.duration_s / 10
        )
        available_s -= 2 * gap_s + train[-1].time_s
        if available_s < 0:
            break
        trains.append((train, gap_s))

    bursts, offset_s = [], 0.0
    # With the DM rising in time, sweeps may overlap but never cross.
    for train, gap_s in sorted(trains, key=lambda entry: entry[0][0].dm):
        bursts += [replace(burst, time_s=offset_s + gap_s + burst.time_s) for burst in train]
        offset_s += 2 * gap_s + train[-1].time_s
    return bursts


def plan_saturating_bursts(rng: np.random.Generator, header: Header) -> list[Burst]:
    """For the analogue filterbank: a pulsar like Vela, or a few bursts like the Lorimer burst."""
    if rng.uniform() < 0.3:
        pulse = draw_burst(rng, header, 0.0, dm=(20, 300), width_ms=(1, 8), kind="scattered")
        period_s = pulse.compute_recorded_width_s(header) * draw_log_uniform(rng, 6, 40)
        fluences = draw_log_uniform(rng, 20, 1000) * rng.lognormal(0, 0.4, 20)
        return [
            replace(pulse, time_s=1 + k * period_s, fluence_jy_ms=fluence)
            for k, fluence in enumerate(fluences)
            if 2 + k * period_s < header.duration_s
        ]
    return [
        replace(
            draw_burst(rng, header, time_s, dm=(50, 2000), width_ms=(1, 20)),
            fluence_jy_ms=draw_log_uniform(rng, 50, 30_000),
            spectral_index=rng.uniform(-12, 4),  # the beam steepens it away from the axis
        )
        for time_s in np.arange(1, header.duration_s - 2, SATURATED_SPACING_S).tolist()
    ]


def find_injected_bursts(
    observation: Observation,
    bursts: Sequence[Burst],
    seed: int,
    pointing: str,
    settings: SearchSettings,
) -> Examples:
    """Inject `bursts`, search, and return the brightest matching event of each, if any."""
    injected = InjectedObservation(observation, bursts, seed)
    result = search_beam(injected, settings)
    events, truth = result.events.copy(), {}
    # Selection keeps a marginal sweep that has other support, so the classifier must pass it.
    rows = pd.DataFrame(events).assign(beam_index=0)
    events["low_dm"] &= ~find_marginal_sweeps(rows, [injected.header])
    for burst, snr_ideal in zip(bursts, injected.snr_ideal, strict=True):
        max_snr = MAX_SNR_RATIO * snr_ideal + MAX_SNR_EXCESS
        is_match = match_track(burst, injected.header, events) & (events["snr"] < max_snr)
        matches = np.flatnonzero(is_match & ~events["low_dm"])
        if len(matches):
            truth[matches[events["snr"][matches].argmax()]] = burst
    found = sorted(truth)
    kinds = [" ".join(list_traits(truth[row])) for row in found]
    return Examples.from_events(
        result.pyramid, events[found], is_burst=True, pointing=pointing, kind=kinds
    )


def list_traits(burst: Burst) -> list[str]:
    """The categories of this burst, for which `evaluate` reports recall."""
    flags = {
        "wide": burst.width_ms > 30,
        "scattered": burst.scattering_ms > 0,
        "band-limited": burst.band_mhz is not None,
        "scintillating": burst.scintles > 0,
        "multi-component": bool(burst.components),
        "very-bright": burst.snr > 100 or burst.fluence_jy_ms is not None,
        "unsmeared": not burst.is_smeared,
        "low-DM": burst.dm < 50,
    }
    return [trait for trait, present in flags.items() if present]


def _draw_burst_train(
    rng: np.random.Generator, header: Header, dm_high: float, max_width_ms: float
) -> list[Burst]:
    """One burst at time 0, or occasionally a close pair, or a periodic train as from a pulsar."""
    first = _draw_varied_burst(rng, header, dm_high, max_width_ms)
    width_s = first.compute_recorded_width_s(header)
    match rng.choice(["single", "pair", "train"], p=[0.88, 0.07, 0.05]):
        case "single":
            return [first]
        case "pair":
            delay_s = width_s * draw_log_uniform(rng, 3, 25)
            snrs = rng.permutation([first.snr, first.snr * draw_log_uniform(rng, 1, 20)])
            return [replace(first, snr=snrs[0]), replace(first, time_s=delay_s, snr=snrs[1])]
        case _:
            period_s = width_s * draw_log_uniform(rng, 5, 30)
            return [
                replace(first, time_s=k * period_s, snr=first.snr * rng.lognormal(0, 0.5))
                for k in range(rng.integers(2, 7))
            ]


def _draw_varied_burst(
    rng: np.random.Generator, header: Header, dm_high: float, max_width_ms: float
) -> Burst:
    """A burst of `draw_burst`, sometimes with one of the rarer traits."""
    snr = list(SNR_RANGES)[rng.choice(len(SNR_RANGES), p=list(SNR_RANGES.values()))]
    max_width_ms = min(
        max_width_ms, np.inf if rng.uniform() < 0.2 else 30, 1000 * header.duration_s / 50
    )
    width_ms = (min(500 * header.tsamp_s, max_width_ms), max_width_ms)
    burst = draw_burst(rng, header, 0.0, width_ms=width_ms, snr=snr)
    # A sweep of under half the width is indistinguishable from RFI.
    dm_low = min(max(DM_MIN, compute_dm_for_sweep(header, 0.5 * burst.width_ms / 1000)), dm_high)
    burst = replace(burst, dm=draw_log_uniform(rng, dm_low, dm_high))
    match rng.choice(list(TRAIT_PERCENTAGES), p=np.array([*TRAIT_PERCENTAGES.values()]) / 100):
        case "narrowband":  # the narrowest band that the search supports
            return replace(burst, band_mhz=draw_band_edges(rng, header, rng.uniform(0.18, 0.28)))
        case "square":  # as in Zhang et al. and in many other tools' tests
            peaks = tuple((burst.width_ms * k / 4, 1.0) for k in (-2, -1, 1, 2))
            return replace(burst, width_ms=burst.width_ms / 3, components=peaks)
        case "unsmeared":
            return replace(burst, is_smeared=False)
        case "marginal":  # a sweep that is measured at about 2σ
            sweep_s = burst.width_ms / 1000 * rng.uniform(4, 14) / burst.snr
            return replace(burst, dm=min(compute_dm_for_sweep(header, sweep_s), dm_high))
        case "drifting":  # components that step down in frequency, as from a repeating source
            delays_ms = np.cumsum(burst.width_ms * rng.uniform(1, 4, rng.integers(1, 5)))
            fwhm_mhz = np.ptp(header.freqs_mhz) * rng.uniform(0.2, 0.7)
            return replace(
                burst,
                components=tuple((delay, rng.uniform(0.3, 1.5)) for delay in delays_ms),
                envelope_mhz=(np.quantile(header.freqs_mhz, rng.uniform(0.4, 1)), fwhm_mhz),
                drift_mhz_per_ms=-fwhm_mhz * rng.uniform(0, 1.2) / delays_ms[-1],
            )
        case "off-axis":  # the beam's edge and its sidelobes give steep spectra
            return replace(burst, spectral_index=rng.uniform(-15, 8))
        case _:
            return burst
