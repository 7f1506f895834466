"""How well a run calibrates itself, and at what cost: `python -m benchmarks.calibration`."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit
from scipy.special import ndtr

from benchmarks.faulty_beams import BEAMS
from benchmarks.harness import run_pointing
from reprocess.formats.observation import Observation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, draw_burst
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.injection_matching import match_candidates, match_track
from reprocess.simulate.interference import HEAVY, NONE, Interference
from reprocess.simulate.noise import simulate
from reprocess.simulate.reference_burst import REFERENCE_BURST

NO_EXTRA_SEARCHES = {"background_fraction": 0, "inject_fraction": 0}
BURST_SPACING_S = 0.75
INTERFERENCE = {"noise": NONE, "heavy RFI": HEAVY}


@contextmanager
def write_files(beams: Sequence[Observation]) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.sf") for index in range(len(beams))]
        for path, beam in zip(paths, beams, strict=True):
            write_psrfits(path, beam)
        yield paths


def measure_half_point_jy_ms(beam: Observation, guess_jy_ms: float, seed: int) -> float:
    """The fluence at which half of the reference bursts are accepted, from a probit fit."""
    rng = np.random.default_rng(seed)
    times_s = np.arange(BURST_SPACING_S, beam.header.duration_s - 1, BURST_SPACING_S)
    times_s += rng.uniform(0, 0.1, len(times_s))
    fluences = guess_jy_ms * 2 ** rng.uniform(-1, 1, len(times_s))
    bursts = [
        replace(REFERENCE_BURST, time_s=time_s, fluence_jy_ms=fluence)
        for time_s, fluence in zip(times_s, fluences, strict=True)
    ]
    injected = InjectedObservation(beam, bursts, seed)
    with write_files([injected]) as paths:
        rows = match_candidates(injected, run_pointing(paths, **NO_EXTRA_SEARCHES).candidates)
    (log_ratio, _), _ = curve_fit(
        lambda x, centre, width: ndtr((x - centre) / width),
        np.log(rows["fluence_jy_ms"] / guess_jy_ms),
        rows["recovered"].astype(float),
        p0=(0, 0.2),
        bounds=((-2, 0.05), (2, 2)),
    )
    return float(guess_jy_ms * np.exp(log_ratio))


def compare_limits(seed: int, scale: float) -> Iterator[dict[str, object]]:
    survey, htru = backends.survey(120 * scale), backends.htru(40 * scale, tsamp_s=512e-6)
    cases = [(f"1 bit, {name}", build(survey, seed)) for name, build in BEAMS.items()]
    cases += [(f"2 bits, {name}", BEAMS[name](htru, seed)) for name in INTERFERENCE]
    for name, beam in cases:
        with write_files([beam]) as paths:
            file = run_pointing(paths, **NO_EXTRA_SEARCHES).files.iloc[0]
        limit, half_point = file["fluence_limit_jy_ms"], np.nan
        if file["quality"] != "unusable":
            half_point = measure_half_point_jy_ms(beam, limit, seed)
        yield {
            "beam": name,
            "usable": file["seconds_usable"] / file["duration_s"],
            "limit_jy_ms": limit,
            "half_point_jy_ms": half_point,
            "ratio": limit / half_point,
            "quality": f"{file['quality']} ({file['quality_reason']})",
        }


def measure_cost(seed: int, scale: float) -> Iterator[dict[str, object]]:
    """CPU time with and without the extra searches. Quality is always measured, so it is timed."""
    survey = backends.multibeam(backends.survey(300 * scale))
    cases = [(f"13 survey beams, {name}", survey, rfi) for name, rfi in INTERFERENCE.items()]
    for name, headers, rfi in [*cases, ("1 HTRU beam", [backends.htru(60 * scale)], NONE)]:
        beams = [simulate(h, seed + i, rfi, site_seed=seed) for i, h in enumerate(headers)]
        with write_files(beams) as paths:
            run_pointing(paths[:1])  # compiles and loads
            full, bare = (run_pointing(paths, **each).cpu_s for each in ({}, NO_EXTRA_SEARCHES))
        share = 1 - (bare["total_s"] - bare["calibrate_s"]) / full["total_s"]
        yield {
            "data": name,
            **full,
            "bare_total_s": bare["total_s"],
            "quality_s": bare["calibrate_s"],
            "share": share,
        }


def search_pointings(
    rfi: Interference, seed: int, scale: float, burst_count: int
) -> tuple[pd.DataFrame, list[Burst]]:
    """The accepted events of seven beams, with the whole background searched, and their bursts."""
    rng, headers = np.random.default_rng(seed), backends.multibeam(backends.survey(300 * scale))[:7]
    times_s = np.linspace(5, headers[0].duration_s - 10, burst_count)
    bursts = [draw_burst(rng, headers[0], t, dm=(100, 2000), snr=(12, 30)) for t in times_s]
    beams = [
        simulate(header, seed + index, rfi, bursts[index::7], site_seed=seed)
        for index, header in enumerate(headers)
    ]
    with write_files(beams) as paths:
        events = run_pointing(paths, snr_min=6, background_fraction=1, inject_fraction=0).events
    return events[events["accepted"]], bursts


def count_false_alarms(seed: int, scale: float) -> Iterator[dict[str, object]]:
    """Accepted false events under each `expected_false_alarms`, and the rank of real bursts."""
    header = backends.survey()
    for name, rfi in INTERFERENCE.items():
        events, bursts = search_pointings(rfi, seed, scale, round(28 * scale))
        is_match = np.array([match_track(burst, header, events) for burst in bursts])
        expected = events["expected_false_alarms"].to_numpy(float)
        false = expected[~is_match.any(axis=0)]
        yield {
            "data": name,
            **{f"under_{count}": np.sum(false < count) for count in (1.5, 3, 10, 30, 100)},
            "false_count": len(false),
            "highest_expected": false.max(initial=0),
            "bursts": len(bursts),
            "accepted": is_match.any(axis=1).sum(),
            "bursts_under_1.5": (is_match & (expected < 1.5)).any(axis=1).sum(),
        }


TRIALS = {"limit": compare_limits, "false-alarms": count_false_alarms, "cost": measure_cost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", choices=list(TRIALS), help="by default, all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of data")
    arguments = parser.parse_args()
    for name in arguments.trials or TRIALS:
        rows = pd.DataFrame(TRIALS[name](arguments.seed, arguments.scale))
        print(rows.to_string(index=False, float_format="{:.2f}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
