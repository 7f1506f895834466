"""Compare what a search found with the bursts that were injected: the rows of `injections`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.search.matching import is_same_burst
from reprocess.simulate.burst import Burst, compute_sweep_s
from reprocess.simulate.digitiser import read_recorded_mask
from reprocess.simulate.inject import InjectedObservation

MATCH_TOLERANCE_WIDTHS = 1.5  # covers the fitted centre of a scattered or multi-peaked burst
MATCH_TOLERANCE_SAMPLES = 2  # covers the time quantisation of a narrow burst
_FOUND_COLUMNS = {"dm": "found_dm", "snr": "found_snr", "width_ms": "found_width_ms"}
_FOUND_COLUMNS |= {"probability": "probability", "pictures": "pictures"}


def describe_injections(injected: InjectedObservation) -> pd.DataFrame:
    """The truth about each burst, with its index as `injection`.

    A burst in a gap is left out: gaps are no part of the exposure, so it must not count as missed.
    """
    header, rows = injected.header, []
    for index, burst in enumerate(injected.bursts):
        middle = int((burst.time_s + compute_sweep_s(header, burst.dm) / 2) / header.tsamp_s)
        is_inside = 0 <= middle < header.n_samples
        if is_inside and read_recorded_mask(injected.observation, middle, 1)[0]:
            row = {"injection": index, "snr_ideal": injected.snr_ideal[index]}
            rows.append(row | describe_burst(burst, header) | _describe_source(burst, header))
    return pd.DataFrame(rows) if rows else pd.DataFrame({"injection": np.empty(0, int)})


def match_events(injected: InjectedObservation, events: pd.DataFrame) -> pd.DataFrame:
    """The `events` that match a burst, with its index as `injection`, and their `time_error_s`."""
    indices, times_s = np.full(len(events), -1), np.zeros(len(events))
    for index, burst in enumerate(injected.bursts):
        is_match = match_track(burst, injected.header, events)
        indices[is_match], times_s[is_match] = index, burst.time_s
    return events.assign(injection=indices, time_error_s=events["time_s"] - times_s)[indices >= 0]


def record_outcomes(truth: pd.DataFrame, matched: pd.DataFrame) -> pd.DataFrame:
    """`truth` with each burst's best event of `matched`, which have passed through selection."""
    columns = ["injection", "accepted", "reject_reason", "time_error_s", *_FOUND_COLUMNS]
    ranked = matched.reindex(columns=columns).sort_values(["accepted", "snr"], kind="stable")
    best = ranked.drop_duplicates("injection", keep="last").set_index("injection")
    best = best.reindex(truth["injection"]).set_axis(truth.index)
    return truth.assign(
        recovered=best["accepted"].eq(True),
        lost_at=best["reject_reason"].astype(object).where(best["accepted"].notna(), "search"),
        found_time_s=truth.get("time_s", 0) + best["time_error_s"],
        **{new_name: best[name] for name, new_name in _FOUND_COLUMNS.items()},
    )


def match_candidates(injected: InjectedObservation, candidates: pd.DataFrame) -> pd.DataFrame:
    """The rows of `injections` for one beam, whose `candidates` have passed through selection."""
    return record_outcomes(describe_injections(injected), match_events(injected, candidates))


def _describe_source(burst: Burst, header: Header) -> dict[str, float]:
    ra_deg, dec_deg = np.array(burst.position_deg or header.get_position(burst.time_s), float)
    on_axis = replace(burst, position_deg=None).compute_spectrum(header)
    return {
        "fluence_jy_ms": (burst.fluence_jy_ms or np.nan) * on_axis.mean(),  # over the whole band
        "ra_deg": ra_deg,
        "dec_deg": dec_deg,
        "beam_response": burst.compute_spectrum(header).sum() / on_axis.sum(),
    }


def describe_burst(burst: Burst, header: Header) -> dict[str, float]:
    """A burst's true parameters, under the names that `injections` gives them."""
    half_mhz = header.channel_width_mhz / 2
    band_freqs_mhz = burst.get_band_freqs_mhz(header)
    return {
        "time_s": burst.time_s,
        "dm": burst.dm,
        "width_ms": burst.width_ms,
        "scattering_ms": burst.scattering_ms,
        "spectral_index": burst.spectral_index,
        "freq_lo_mhz": band_freqs_mhz.min() - half_mhz,
        "freq_hi_mhz": band_freqs_mhz.max() + half_mhz,
        "band_fraction": len(band_freqs_mhz) / header.nchan,
    }


def match_track(burst: Burst, header: Header, events: Mapping[str, Any] | np.ndarray) -> np.ndarray:
    """True for events that match the burst in power-weighted mean arrival time and in sweep."""
    weight = burst.compute_spectrum(header) ** 2 + 1e-30
    per_dm_s = compute_delay_s(1.0, header.freqs_mhz, header.ref_freq_mhz)
    mean_delay_s = np.average(per_dm_s, weights=weight)
    spread_s = np.sqrt(np.average((per_dm_s - mean_delay_s) ** 2, weights=weight))
    dm_offset = np.asarray(events["dm"], float) - burst.dm
    time_offset_s = np.asarray(events["time_s"], float) - burst.time_s
    tolerance_s = MATCH_TOLERANCE_WIDTHS * burst.compute_recorded_width_s(header)
    tolerance_s += MATCH_TOLERANCE_SAMPLES * header.tsamp_s
    is_centred = is_same_burst(time_offset_s, dm_offset, (mean_delay_s, mean_delay_s), tolerance_s)
    return is_centred & is_same_burst(0.0, dm_offset, (-spread_s, spread_s), tolerance_s)
