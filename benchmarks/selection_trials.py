"""Trials of selection, which `benchmarks.sensitivity` runs: hard bursts, and their imitations."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import run_pointing
from benchmarks.scenes import NO_CALIBRATION, search_pointing, simulate_pointing
from reprocess.core.header import Header
from reprocess.core.projection import deproject_arcmin, project_arcmin
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, draw_band_edges, draw_burst, draw_log_uniform
from reprocess.simulate.injection_matching import match_track
from reprocess.simulate.interference import MILD
from reprocess.simulate.noise import simulate
from reprocess.telescope.multibeam import BEAM_COUNT

log = logging.getLogger(__name__)

FIELD_RADIUS_ARCMIN = 58.0  # to the outer beams' half-power points
BRIGHT_SPACING_S = 10.0  # the undershoot of 30,000 Jy ms takes this long to decay
VELA_PERIOD_S, VELA_DM, VELA_FLUENCE_JY_MS = 0.0893, 68.0, 94.0
SHOWN_COLUMNS = ["beam", "time_s", "dm", "snr", "width_ms", "probability", "reject_reason"]
# Files under REPROCESS_TEST_DATA: the search to run, and what it should accept.
FILE_TARGETS = (
    ("made/coherent.sf", "dedisperse", "S/N 12, 20, 40, twice"),
    ("made/close-pairs.fil", "dedisperse", "S/N 150, 15, three times"),
    ("arecibo/frb121102.fil", "dedisperse", "S/N 18 or more"),
    *(
        (f"pathfinder/{name}.fil", search, "none")
        for name in ("impulse", "one_bit")
        for search in ("dedisperse", "direct")
    ),
)

type Row = tuple[str, str, str]  # what was measured, the target, and the result
type Trial = Callable[[np.random.Generator, float], Iterator[Row]]  # from a generator and a scale


def match_events(bursts: Sequence[Burst], header: Header, rows: pd.DataFrame) -> pd.DataFrame:
    """For each burst, the primary row of the brightest accepted event on its track, or nulls."""
    accepted = rows[rows["accepted"]].sort_values("snr", ascending=False)
    event_ids = [
        next(iter(accepted["event_id"][match_track(burst, header, accepted)]), None)
        for burst in bursts
    ]
    for burst, event_id in zip(bursts, event_ids, strict=True):
        if event_id is None:
            nearby = rows[abs(rows["time_s"] - burst.time_s) < 0.1 + burst.width_ms / 500]
            log.info("Not accepted: %s\n%s", burst, nearby.nlargest(3, "snr")[SHOWN_COLUMNS])
    return rows[rows["is_primary"]].set_index("event_id").reindex(event_ids)


def count_stray_events(rows: pd.DataFrame, events: pd.DataFrame) -> int:
    """The accepted events that are not among the matched `events`."""
    strays = rows[rows["accepted"] & ~rows["event_id"].isin(events.index)]
    if len(strays):
        log.info("Stray rows:\n%s", strays[SHOWN_COLUMNS])
    return strays["event_id"].nunique()


def format_count(events: pd.DataFrame) -> str:
    return f"{events['snr'].count()} of {len(events)}"


def build_times_s(count: int, scale: float, spacing_s: float) -> tuple[list[float], float]:
    """Evenly spaced times, at least two, and the duration that holds them."""
    count = max(round(count * scale), 2)
    return (1 + spacing_s * np.arange(count)).tolist(), 2 + spacing_s * count


def search_beam_for(
    rng: np.random.Generator, header: Header, bursts: Sequence[Burst]
) -> pd.DataFrame:
    """The events that match `bursts` in one beam with mild RFI."""
    rows = search_pointing([simulate(header, int(rng.integers(2**31)), MILD, bursts)])
    return match_events(bursts, header, rows)


def search_field(
    rng: np.random.Generator, fluences_jy_ms: np.ndarray, spacing_s: float
) -> tuple[pd.DataFrame, int]:
    """Bursts anywhere in the field: their events, with `offset_arcmin`, and the stray count."""
    times_s, duration_s = build_times_s(len(fluences_jy_ms), 1, spacing_s)
    headers = backends.multibeam(backends.survey(duration_s))
    bursts = []
    for time_s, fluence_jy_ms in zip(times_s, fluences_jy_ms, strict=True):
        offset = FIELD_RADIUS_ARCMIN * rng.uniform() ** 0.5 * np.exp(2j * np.pi * rng.uniform())
        ra_deg, dec_deg = map(float, deproject_arcmin(offset, *headers[0].get_position(0)))
        burst = draw_burst(rng, headers[0], time_s, dm=(150, 1500), width_ms=(1, 8), kind="plain")
        bursts.append(replace(burst, fluence_jy_ms=fluence_jy_ms, position_deg=(ra_deg, dec_deg)))
    rows = search_pointing(simulate_pointing(rng, headers, [bursts] * BEAM_COUNT))
    events = match_events(bursts, headers[0], rows)
    positions_deg = events[["event_ra_deg", "event_dec_deg"]].to_numpy(float)
    offsets = [
        abs(project_arcmin(*fitted, *burst.position_deg))
        for fitted, burst in zip(positions_deg, bursts, strict=True)
    ]
    return events.assign(offset_arcmin=offsets), count_stray_events(rows, events)


def run_saturating(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    fluences_jy_ms = np.geomspace(200, 30_000, max(round(12 * scale), 2))
    events, stray_count = search_field(rng, fluences_jy_ms, BRIGHT_SPACING_S)
    is_moderate = fluences_jy_ms <= 8000
    yield "200 to 8,000 Jy ms, anywhere in the field", "all", format_count(events[is_moderate])
    yield "  8,000 to 30,000 Jy ms", "", format_count(events[~is_moderate])
    yield "  stray events", "0", str(stray_count)


def run_position(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    events, _ = search_field(rng, np.geomspace(200, 2000, max(round(20 * scale), 2)), 5.0)
    events = events[events["n_beams"] >= 3]
    offsets = events["offset_arcmin"]
    yield "Position from 3 or more beams, median error", "2.5′", f"{offsets.median():.1f}′"
    is_covered = offsets < 60 * events["event_pos_err_deg"]
    yield "  within pos_err_deg", "68%", f"{is_covered.sum()} of {len(events)}"


def run_local(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(20, scale, 3.0)
    headers = backends.multibeam(backends.survey(duration_s))
    ranges = {"dm": (100, 1000), "width_ms": (2, 20), "snr": (10, 10), "kind": "plain"}
    sweeps = [draw_burst(rng, headers[0], time_s, **ranges) for time_s in times_s]
    bursts = [draw_burst(rng, headers[0], time_s + 1.5, **ranges) for time_s in times_s]
    signals = [
        [replace(sweep, snr=5 * rng.lognormal(0, 0.15)) for sweep in sweeps] + bursts[i::BEAM_COUNT]
        for i in range(BEAM_COUNT)
    ]
    rows = search_pointing(simulate_pointing(rng, headers, signals))
    accepted = rows[rows["accepted"]]
    count = sum(match_track(sweep, headers[0], accepted).any() for sweep in sweeps)
    yield "Local sweeps of 5σ in every beam, accepted", "0", f"{count} of {len(sweeps)}"
    events = match_events(bursts, headers[0], rows)
    yield "  single-beam bursts of S/N 10", "95%", format_count(events)


def run_chirps(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(10, scale, 4.0)
    header = backends.filterbank(duration_s, 451.9375, -0.125, 256, 600e-6, 1)
    ranges = {"dm": (50, 400), "width_ms": (2, 10), "snr": (15, 40), "kind": "plain"}
    bursts = [draw_burst(rng, header, time_s, **ranges) for time_s in times_s]
    chirps = [replace(burst, time_s=burst.time_s + 2, dispersion_index=1.0) for burst in bursts]
    rows = search_pointing([simulate(header, int(rng.integers(2**31)), MILD, bursts + chirps)])
    accepted_s = rows["time_s"][rows["accepted"]]
    count = sum((abs(accepted_s - chirp.time_s) < 0.5).any() for chirp in chirps)
    yield "Linear chirps at 70 cm, accepted", "10% or fewer", f"{count} of {len(chirps)}"
    yield "  bursts of the same DMs", "all", format_count(match_events(bursts, header, rows))


def run_vela(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(200, scale, VELA_PERIOD_S)
    fluences = VELA_FLUENCE_JY_MS * rng.lognormal(0, 0.3, len(times_s))
    pulses = [
        Burst(time_s, VELA_DM, 2.1, scattering_ms=0.1, fluence_jy_ms=fluence)
        for time_s, fluence in zip(times_s, fluences, strict=True)
    ]
    events = search_beam_for(rng, backends.survey(duration_s), pulses)
    yield "Pulses of a saturating Vela", "98%", format_count(events)


def run_wide(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(10, scale, 15.0)
    widths_ms = np.geomspace(50, 500, len(times_s))
    bursts = [
        Burst(time_s + 5, 1500, width_ms, draw_log_uniform(rng, 15, 50))
        for time_s, width_ms in zip(times_s, widths_ms, strict=True)
    ]
    events = search_beam_for(rng, backends.survey(duration_s), bursts)
    yield "50 to 500 ms wide at DM 1500, S/N 15 to 50", "all", format_count(events)


def run_neighbour(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(10, scale, 5.0)
    bursts = []
    for index, time_s in enumerate(times_s):
        dm, fluence_jy_ms = draw_log_uniform(rng, 100, 1500), draw_log_uniform(rng, 50, 300)
        bursts.append(Burst(time_s, dm, 3, fluence_jy_ms=fluence_jy_ms))
        bursts.append(Burst(time_s + 0.3 * (-1) ** index, dm, 3, 12))
    events = search_beam_for(rng, backends.survey(duration_s), bursts)
    yield "S/N 12, 0.3 s from a saturating burst", "all", format_count(events[1::2])


def run_fluence(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(24, max(scale, 1 / 8), 3.0)
    fluences_jy_ms = np.resize([3.0, 10.0, 25.0], len(times_s))
    bursts = [
        Burst(time_s, rng.uniform(200, 800), rng.uniform(1, 5), fluence_jy_ms=fluence)
        for time_s, fluence in zip(times_s, fluences_jy_ms, strict=True)
    ]
    events = search_beam_for(rng, backends.survey(duration_s), bursts)
    ratios = (events["fluence_jy_ms"] / fluences_jy_ms).groupby(fluences_jy_ms).median()
    result = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    yield "Fluence / truth at 3, 10 and 25 Jy ms, median", "0.85 to 1.15", result


def run_subband(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    """As the trial `quarter`, but with the other beams that can support a marginal sweep."""
    times_s, duration_s = build_times_s(200, scale, 0.6)
    headers = backends.multibeam(backends.survey(duration_s + 4))
    bursts = [
        replace(
            draw_burst(rng, headers[0], time_s, snr=(11, 16), kind="plain"),
            band_mhz=draw_band_edges(rng, headers[0], 0.25),
        )
        for time_s in times_s
    ]
    by_beam = [bursts[i::BEAM_COUNT] for i in range(BEAM_COUNT)]
    rows = search_pointing(simulate_pointing(rng, headers, by_beam))
    events = [
        match_events(own, headers[i], rows[rows["beam_index"] == i])
        for i, own in enumerate(by_beam)
    ]
    yield "Quarter band, S/N 11 to 16, 13 beams", "95%", format_count(pd.concat(events))


def run_nearby(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(40, scale, 1.3)
    pulses = [Burst(time_s, 12, 12, 10) for time_s in times_s]
    events = search_beam_for(rng, backends.survey(duration_s), pulses)
    yield "Pulses of S/N 10 at DM 12, 12 ms wide, one beam", "90%", format_count(events)


def run_unsmeared(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    times_s, duration_s = build_times_s(10, scale, 2.0)
    bursts = [
        Burst(time_s, rng.uniform(300, 800), draw_log_uniform(rng, 0.3, 2), 40, is_smeared=False)
        for time_s in times_s
    ]
    header = backends.filterbank(duration_s, 1775.0, -12.5, 64, 160e-6, 8)
    events = search_beam_for(rng, header, bursts)
    result = f"{format_count(events)} at {events['snr'].median() / 40:.2f}"
    yield "Narrower than their channels' smearing, S/N / ideal", "all at 0.85", result


def run_files(rng: np.random.Generator, scale: float) -> Iterator[Row]:
    if not (data_directory := os.environ.get("REPROCESS_TEST_DATA")):
        yield "Recorded files", "", "not run: REPROCESS_TEST_DATA is unset"
        return
    for name, search, target in FILE_TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(shutil.copy(Path(data_directory, name), scratch))
            rows = run_pointing([path], search=search, **NO_CALIBRATION).candidates
        snrs = rows[rows["accepted"]].sort_values("time_s")["snr"]
        yield f"{name}, {search}", target, ", ".join(f"{snr:.1f}" for snr in snrs) or "none"


TRIALS: dict[str, Trial] = {
    "saturating": run_saturating,
    "position": run_position,
    "local": run_local,
    "chirps": run_chirps,
    "vela": run_vela,
    "wide": run_wide,
    "neighbour": run_neighbour,
    "fluence": run_fluence,
    "subband": run_subband,
    "nearby": run_nearby,
    "unsmeared": run_unsmeared,
    "files": run_files,
}
