"""CPU time of each stage, and peak memory, of the whole default pipeline on one beam.

Each case runs in a process of its own, after a short file of its kind has paid for start-up.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.harness import STAGES, Result, run_pointing
from benchmarks.speed_cases import CASES, create_test_burst, get_case_file
from reprocess.core.terminal import format_table_lines
from reprocess.formats.files import open_observation
from reprocess.pipeline.cluster.local import WORKER_ENVIRONMENT
from reprocess.simulate.injection_matching import match_track

WARM_UP_SAMPLES = 1 << 14


def measure(warm_up: Path, path: Path, repeats: int) -> tuple[Result, float]:
    """The median run, and this process's peak memory in GB."""
    run_pointing([warm_up])
    runs = sorted((run_pointing([path]) for _ in range(repeats)), key=lambda r: r.cpu_s["total_s"])
    return runs[repeats // 2], peers.peak_gb(os.getpid())


def run_case(case: str, args: argparse.Namespace) -> tuple[list[Any], list[Any]]:
    """Its row in each of the two tables."""
    print(f"{case} ...", file=sys.stderr)
    header = CASES[case].header
    header = replace(header, n_samples=round(header.n_samples * args.scale))
    warm_up, path = (
        get_case_file(args.scratch, case, sample_count, args.seed)
        for sample_count in (WARM_UP_SAMPLES, header.n_samples)
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result, peak_gb = pool.submit(measure, warm_up, path, args.repeats).result()
    total_s, accepted = result.cpu_s["total_s"], result.candidates.query("accepted")
    ours = [case, round(header.duration_s), *(round(s, 2) for s in result.cpu_s.values())]
    ours += [round(header.duration_s / total_s, 1), round(peak_gb, 2), len(result.candidates)]
    ours += ["yes" if match_track(create_test_burst(header), header, accepted).any() else "NO"]

    observation = open_observation(path)
    numpy_s = peers.numpy_cpu_s(observation)
    theirs = [case, sum(step.n_trials for step in peers.dm_plan(header))]
    theirs += [round(numpy_s), round(numpy_s / total_s, 1)]
    if not peers.TRANSIENTX or case not in args.peer:
        return ours, [*theirs, None, None, None, None]
    peer = peers.run_transientx(observation, args.scratch)
    theirs += [round(peer.cpu_s, 1), round(peer.cpu_s / total_s, 1), round(peer.peak_gb, 2)]
    return ours, [
        *theirs,
        "yes" if match_track(create_test_burst(header), header, peer.candidates).any() else "NO",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--peer",
        nargs="*",
        choices=CASES,
        default=["survey", "heavy-rfi", "htru"],
        help="the cases that TransientX also runs, if on PATH (default: %(default)s)",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="times each file's length")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of so many runs")
    parser.add_argument("--seed", type=int, default=1, help="of the noise, RFI and pulses")
    parser.add_argument(
        "--scratch",
        type=Path,
        default=Path(tempfile.gettempdir(), "reprocess-benchmarks"),
        help="keeps the simulated files, 2 GB in all (default: %(default)s)",
    )
    args = parser.parse_args()
    os.environ |= WORKER_ENVIRONMENT  # one thread, as in a run
    args.scratch.mkdir(parents=True, exist_ok=True)
    ours, theirs = zip(*(run_case(case, args) for case in args.cases), strict=True)

    print(f"The default pipeline: CPU seconds, start-up aside. Seed {args.seed}.")
    names = ["case", "data_s", *STAGES, "commit_s", "total_s", "x_real_time", "peak_gb"]
    print(*format_table_lines([*names, "rows", "burst_found"], ours), sep="\n")
    totals_s = {row[0]: row[names.index("total_s")] for row in ours}
    if quiet_s := totals_s.pop("survey", None):
        ratios = [[case, round(total_s / quiet_s, 2)] for case, total_s in totals_s.items()]
        print("", *format_table_lines(["case", "quiet_survey_beams"], ratios), sep="\n")
    print("\nOthers, DM 0 to 5000: CPU seconds, and how many times ours that is.")
    names = ["case", "trials", "numpy_s", "x_ours", "transientx_s", "x_ours", "peak_gb"]
    print(*format_table_lines([*names, "burst_found"], theirs), peers.NUMPY_BASELINE, sep="\n")
    print(f"TransientX: {peers.OPTIONS if peers.TRANSIENTX else 'transientx_fil is not on PATH'}")


if __name__ == "__main__":
    main()
