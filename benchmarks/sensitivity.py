"""What the default pipeline finds in simulated survey data, and what it accepts wrongly."""

import argparse
import logging
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers, selection_trials
from benchmarks.scenes import search_pointing
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.core.terminal import format_table_lines
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.selection.cuts import apply_cuts
from reprocess.selection.multibeam import compare_beams
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, Range, compute_sweep_s, draw_band_edges, draw_burst
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.injection_matching import match_candidates, match_track
from reprocess.simulate.interference import HEAVY, NONE
from reprocess.simulate.noise import simulate

SPACING_S = 8.0  # a sweep at DM 4000 takes 3.8 s
SPARSE_S = 25.0  # in a pointing, so that bursts in different beams seldom coincide
BEAM_S = 2100.0
POINTING_S = 300.0
TRIALS = ("bright", "faint", "quarter", "interference", "noise")
COLUMNS = ["time_s", "dm", "snr", "width_ms", "probability", "accepted", "reject_reason"]

# From a pointing's beams to each one's candidates.
Searcher = Callable[[list[InjectedObservation]], list[pd.DataFrame]]


def run_pipeline(beams: list[InjectedObservation]) -> list[pd.DataFrame]:
    candidates = search_pointing(beams)
    return [candidates[candidates["beam_index"] == index] for index in range(len(beams))]


def run_search_only(beams: list[InjectedObservation]) -> list[pd.DataFrame]:
    events = [pd.DataFrame(search_beam(b).events).assign(beam_index=i) for i, b in enumerate(beams)]
    rows, _ = compare_beams(
        pd.concat(events, ignore_index=True),
        [beam.header for beam in beams],
        SearchSettings().snr_min,
    )
    rows = apply_cuts(rows.assign(probability=1.0))
    return [rows[rows["beam_index"] == i] for i in range(len(beams))]


def run_transientx(beams: list[InjectedObservation]) -> list[pd.DataFrame]:
    verdict = {"probability": np.nan, "accepted": True, "reject_reason": None}
    with tempfile.TemporaryDirectory() as scratch:
        results = [peers.run_transientx(beam, Path(scratch)) for beam in beams]
    return [result.candidates.assign(**verdict) for result in results]


def draw_bursts(
    rng: np.random.Generator, header: Header, snr: Range, spacing_s: float, band: float = 1.0
) -> list[Burst]:
    """DM 15 to 4000 and widths of 0.5 to 40 ms, log-uniform, at any phase of a sample or chunk."""
    bursts = []
    for slot in range(int(header.duration_s // spacing_s)):
        time_s = slot * spacing_s + rng.uniform(0.2, spacing_s - 5)
        burst = draw_burst(rng, header, time_s, snr=snr, kind="plain")
        bursts.append(replace(burst, band_mhz=draw_band_edges(rng, header, band)))
    return bursts


def simulate_trial(trial: str, seed: int, scale: float) -> Iterator[list[InjectedObservation]]:
    rng = np.random.default_rng([seed, TRIALS.index(trial)])
    total_s = scale * {"interference": POINTING_S, "noise": 2 * BEAM_S}.get(trial, 200 * SPACING_S)
    n = int(np.ceil(total_s / (POINTING_S if trial == "interference" else BEAM_S)))
    for _ in range(n):
        header, site = backends.survey(max(total_s / n, SPARSE_S)), int(rng.integers(2**31))
        if trial == "interference":
            beams = [
                (h, draw_bursts(rng, h, (11, 30), SPARSE_S)) for h in backends.multibeam(header)
            ]
            yield [simulate(h, site + h.beam, HEAVY, bursts, site_seed=site) for h, bursts in beams]
        elif trial == "noise":
            yield [simulate(header, site)]
        else:
            snr = {"bright": (10, 30), "faint": (8, 8), "quarter": (11, 16)}[trial]
            bursts = draw_bursts(rng, header, snr, SPACING_S, 0.25 if trial == "quarter" else 1.0)
            yield [simulate(header, site, NONE, bursts)]


@dataclass(frozen=True)
class Score:
    bursts: pd.DataFrame  # as in the table `injections`
    spurious: pd.DataFrame  # accepted rows beyond one a burst; `extra` if they touch a burst
    hours: float

    def format_accepted(self) -> str:
        recovered = self.bursts["recovered"]
        return f"{recovered.mean():.1%} of {len(recovered)}"

    def format_accepted_if_swept(self) -> str:
        """Only bursts whose sweep across their own band exceeds their width."""
        b = self.bursts
        swept = compute_delay_s(b["dm"], b["freq_lo_mhz"], b["freq_hi_mhz"]) > b["width_ms"] / 1e3
        return replace(self, bursts=b[swept]).format_accepted()

    def format_losses(self) -> str:
        counts = self.bursts["lost_at"].value_counts()
        return ", ".join(f"{stage} {n}" for stage, n in counts.items()) or "none"

    def format_extra(self) -> str:
        return f"{self.spurious['extra'].sum()} extra rows"

    def format_false(self) -> str:
        n = (~self.spurious["extra"]).sum()
        return f"{n / self.hours:.1f} false ({n} in {self.hours:.1f} h)"

    def compute_ratio(self) -> pd.Series:
        return self.bursts["found_snr"] / self.bursts["snr_ideal"]

    def format_ratio_by_phase(self) -> str:
        """The lowest median of four: by quarters of the pulse's phase within a sample."""
        quarter = (4 * self.bursts["time_s"] / backends.survey().tsamp_s).astype(int) % 4
        return f"{self.compute_ratio().groupby(quarter).median().min():.2f}"


def score_trial(searcher: Searcher, trial: str, seed: int, scale: float) -> Score:
    bursts, spurious, seconds = [], [], 0.0
    for number, beams in enumerate(simulate_trial(trial, seed, scale)):
        for beam, candidates in zip(beams, searcher(beams), strict=True):
            location = {"pointing": number, "beam": beam.header.beam}
            bursts.append(match_candidates(beam, candidates).assign(**location))
            spurious.append(find_spurious_rows(beam, candidates[COLUMNS]).assign(**location))
            seconds += beam.header.duration_s
    return Score(pd.concat(bursts, ignore_index=True), pd.concat(spurious), seconds / 3600)


def find_spurious_rows(beam: InjectedObservation, candidates: pd.DataFrame) -> pd.DataFrame:
    rows = candidates[candidates["accepted"].astype(bool)].sort_values("snr", ascending=False)
    top_s = rows["time_s"].to_numpy(float)
    bottom_s = top_s + rows["dm"].to_numpy(float) * compute_sweep_s(beam.header, 1.0)
    spurious, extra = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    for burst in beam.bursts:
        spurious[np.flatnonzero(match_track(burst, beam.header, rows))[:1]] = False
        late_s = np.array([top_s, bottom_s - compute_sweep_s(beam.header, burst.dm)]) - burst.time_s
        tolerance_s = (
            2 * burst.compute_recorded_width_s(beam.header) + rows["width_ms"].to_numpy(float) / 1e3
        )
        extra |= (late_s.min(axis=0) < tolerance_s) & (late_s.max(axis=0) > -tolerance_s)
    return rows.assign(extra=extra)[spurious]


# Each row of the table: its trial, what it measures, the target, and how to read it from a score.
ROWS: list[tuple[str, str, str, Callable[[Score], str]]] = [
    ("bright", "Found S/N / ideal, median", "0.95", lambda s: f"{s.compute_ratio().median():.2f}"),
    ("bright", "  at the worst phase of a sample", "0.95", Score.format_ratio_by_phase),
    (
        "bright",
        "S/N 10 to 30 accepted",
        "98%, no extra",
        lambda s: f"{s.format_accepted()}, {s.format_extra()}",
    ),
    ("faint", "S/N 8 accepted", "78%", Score.format_accepted),
    (
        "quarter",
        "Quarter band, S/N 11 to 16",
        "95% at 0.88",
        lambda s: f"{s.format_accepted()} at {s.compute_ratio().median():.2f}",
    ),
    ("quarter", "  those with a sweep over their width", "", Score.format_accepted_if_swept),
    ("interference", "Heavy interference, S/N 11 to 30", "96%", Score.format_accepted),
    ("interference", "  per beam-hour", "1 false", Score.format_false),
    ("noise", "Pure noise, per beam-hour", "0.5 false", Score.format_false),
]


def list_failures(trial: str, result: Score) -> None:
    missed = result.bursts.query("not recovered") if len(result.bursts) else result.bursts
    shown = ["pointing", "beam", "time_s", "dm", "width_ms", "freq_lo_mhz", "snr_ideal", "lost_at"]
    missed = missed.filter([*shown, "found_dm", "found_snr", "found_width_ms", "probability"])
    spurious = result.spurious.drop(columns=["accepted", "reject_reason"])
    for what, rows in (("missed", missed), ("accepted wrongly", spurious)):
        if len(rows):
            print(f"{trial}: {what}\n{rows.round(3).to_string(index=False)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*TRIALS, *selection_trials.TRIALS]
    parser.add_argument("--trials", nargs="+", choices=names, default=names)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: fresh")
    parser.add_argument("--scale", type=float, default=1.0, help="times the amount of data")
    parser.add_argument("--search-only", action="store_true", help="no files and no classifier")
    parser.add_argument("--no-peer", action="store_true", help="leave out TransientX")
    parser.add_argument("--list", action="store_true", help="list missed bursts and false rows")
    args = parser.parse_args()

    searchers = (
        {"search alone": run_search_only} if args.search_only else {"reprocess": run_pipeline}
    )
    if peers.TRANSIENTX and not args.no_peer:
        searchers["TransientX, beam by beam"] = run_transientx
    if args.list:
        selection_trials.log.setLevel(logging.INFO)
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
    table = []
    for trial in args.trials:
        print(f"{trial} ...", file=sys.stderr)
        if run_trial := selection_trials.TRIALS.get(trial):
            rng = np.random.default_rng([args.seed, names.index(trial)])
            if not args.search_only:  # these measure the whole pipeline, and no peer
                table += [
                    [*row, *[""] * (len(searchers) - 1)] for row in run_trial(rng, args.scale)
                ]
            continue
        scores = [score_trial(each, trial, args.seed, args.scale) for each in searchers.values()]
        if args.list:
            list_failures(trial, scores[0])
        for row_trial, name, target, read in ROWS:
            if row_trial == trial:
                table.append([name, target, *map(read, scores)])
        if len(scores[0].bursts):
            table.append(["  lost at", "", *(each.format_losses() for each in scores)])
    print(f"Survey data unless stated; --seed {args.seed} --scale {args.scale}")
    print(*format_table_lines(["", "target", *searchers], table), sep="\n")


if __name__ == "__main__":
    main()
