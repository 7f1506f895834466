"""Time every command and public function, each once in a fresh process, start-up included.

The small input is a survey beam cut to 20 s, and its catalogue. The large one is a beam of ten
times the usual length (21,000 s, 1 GB), whose catalogue then gains ten times the usual collection
(1,690 files and 845,000 random candidates, with no pictures). Training and evaluation take minutes
at their usual size, so they are timed at a small one and ten times that.
"""

import argparse
import contextlib
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.query_scale import REPROCESS, timed, write_collection

SMALL_S, LARGE_S = 20.48, 21_000
PIECE_S = 210  # the large beam repeats a piece of this length, which is quicker to simulate
COLLECTIONS, CANDIDATES_PER_FILE = 10, 500
BEAM = "archive/P1-2001MAY/beam.sf"
PSRCAT = "#CATALOGUE 0\nPSRJ J0120-6000\nRAJ 01:20:00\nDECJ -60:00:00\nDM 350\nP0 1\n@-----\n"

ON_DATA = {
    "--help": "--help",
    "info": f"info {BEAM}",
    "collections": "collections --archive archive",
    "convert": f"convert {BEAM}",
    "inject": f"inject {BEAM} copy.sf --random {{scale}}",
    "run --dry-run": f"run {BEAM} --dry-run",
    "run": f"run {BEAM}",
    "run, when finished": f"run {BEAM}",
    "rescore": "rescore",
    "reprocess.run()": f"reprocess.run({BEAM!r}, catalog='again')",
}
ON_CATALOGUE = {
    "status": "status",
    "query": "query",
    "query, all rows to CSV": "query --all --output all.csv",
    "query, to FITS": "query --output accepted.fits",
    "query, sources": "query --sql 'FROM sources'",
    "completeness": "completeness",
    "crossmatch": "crossmatch --psrcat psrcat.db",
    "compact": "compact",
    "plot": "plot {candidate}",
    "plot --all-beams": "plot {candidate} --all-beams",
    "extract": "extract {candidate} --output burst.fil",
    "fit": "fit {candidate} --output fit.png",
    "followup": "followup {candidate}",
    "reprocess.open_candidate(), read": (
        "reprocess.open_candidate('catalogs/output', '{candidate}').read_waterfall()"
    ),
    "query --saved new-frbs": "query --saved new-frbs",
    "exposure": "exposure",
    "rate": "rate",
    "flag": "flag beam.sf --reason test --from 0 --to 1",
    "merge": "merge catalogs/output again --output merged",
    "report": "report",
    "review, until it serves": "review",
    "reprocess.query()": "reprocess.query('catalogs/output', 'FROM candidates')",
    "reprocess.open_catalog(), loaded": "reprocess.open_catalog('catalogs/output').load()",
}
ON_SIMULATIONS = {
    "evaluate, 1 and 10 scenes": "evaluate --scenes {scale}",
    "train, 3 and 30 scenes, 10 and 100 steps": (
        "train --networks classifier --scenes {scenes} --steps {steps}"
    ),
}


def write_beam(duration_s: float) -> None:
    from dataclasses import replace

    import numpy as np

    from reprocess.formats.memory import InMemoryObservation
    from reprocess.formats.psrfits_writer import write_psrfits
    from reprocess.simulate.backends import survey
    from reprocess.simulate.burst import Burst
    from reprocess.simulate.interference import MILD
    from reprocess.simulate.noise import simulate

    piece = survey(min(duration_s, PIECE_S))
    packed = (
        simulate(piece, 8, MILD, [Burst(9.0, 520.0, 4.0, 18.0)]).read(0, piece.n_samples).packed
    )
    packed = np.tile(packed, (max(round(duration_s / PIECE_S), 1), 1))
    Path(BEAM).parent.mkdir(parents=True)
    write_psrfits(BEAM, InMemoryObservation(replace(piece, n_samples=len(packed)), packed))


def grow_catalog() -> None:
    for number in range(COLLECTIONS):
        write_collection(Path("catalogs/output").absolute(), number, CANDIDATES_PER_FILE)


def run_in_subprocess(function, *arguments) -> None:
    """In another process, since a child's peak memory starts from that of its parent."""
    with multiprocessing.Pool(1) as pool:
        pool.apply(function, arguments)


def time_line(line: str, **values: object) -> tuple[float, float]:
    print(".", end="", file=sys.stderr, flush=True)
    if line.startswith("reprocess."):
        return timed([sys.executable, "-c", f"import reprocess; {line.format(**values)}"])
    return timed([*REPROCESS, *shlex.split(line.format(**values))], serves=line == "review")


def measure(duration_s: float, scale: int) -> dict[str, tuple[float, float]]:
    """Everything, in the working directory."""
    run_in_subprocess(write_beam, duration_s)
    Path("psrcat.db").write_text(PSRCAT)
    if scale == 1:  # a first run compiles the kernels, which is not what is measured
        time_line(f"run {BEAM} --catalog warm")
    results = {name: time_line(line, scale=scale) for name, line in ON_DATA.items()}
    best = [*REPROCESS, "query", "--columns", "candidate_id", "--limit", "1"]
    values = {"candidate": subprocess.check_output(best, text=True).split()[-1]}
    values |= {"scale": scale, "scenes": 3 * scale, "steps": 10 * scale}
    if scale == 1:
        results["simulate"] = time_line("simulate demo")
    else:
        run_in_subprocess(grow_catalog)
    lines = ON_CATALOGUE | ON_SIMULATIONS
    return results | {name: time_line(line, **values) for name, line in lines.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=LARGE_S, help="of the large beam")
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = str(
        Path(__file__).parents[1]
    )  # the commands run in other directories
    columns = []
    for duration_s, scale in ((SMALL_S, 1), (args.seconds, 10)):
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            columns.append(measure(duration_s, scale))
    print(file=sys.stderr)
    print("| | Small, s | Large, s | Small, peak MB | Large, peak MB |\n|---|---|---|---|---|")
    for name, (seconds, peak_mb) in columns[0].items():
        large = columns[1].get(name)
        large_s, large_mb = (f"{large[0]:.2f}", f"{large[1]:.0f}") if large else ("", "")
        print(f"| {name} | {seconds:.2f} | {large_s} | {peak_mb:.0f} | {large_mb} |")


if __name__ == "__main__":
    main()
