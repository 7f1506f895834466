"""The CPU time of `reprocess followup` against that of `reprocess run` on the same survey beams."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate.backends import survey
from reprocess.simulate.interference import MILD
from reprocess.simulate.noise import simulate

START_UP_DURATION_S = 10.0  # a beam this short measures the cost of starting a command


def measure_cpu_s(directory: Path, *arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "reprocess", *arguments]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_commands(beam_count: int, duration_s: float, dms: list[str]) -> np.ndarray:
    """CPU seconds of the blind search, and then of a follow-up at each DM."""
    with tempfile.TemporaryDirectory() as name:
        (data := Path(name, "data")).mkdir()
        for index in range(beam_count):
            header = survey(duration_s, start_day=52050 + index)
            write_psrfits(data / f"{index}.sf", simulate(header, index, MILD))
        followups = [("followup", "--cone", "20", "-60", "0.1", "--dm", dm) for dm in dms]
        return np.array(
            [measure_cpu_s(data.parent, *each) for each in [("run", "data"), *followups]]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=2100.0, help="of each beam")
    parser.add_argument("--dm", nargs="+", default=["100", "300", "500", "1000"])
    args = parser.parse_args()
    start_up_s = time_commands(1, START_UP_DURATION_S, args.dm)
    total_s = time_commands(args.beams, args.seconds, args.dm)
    per_beam_s = (total_s - start_up_s) / args.beams
    for name, total, per_beam in zip(["blind", *args.dm], total_s, per_beam_s, strict=True):
        ratio = per_beam_s[0] / per_beam
        print(
            f"{name:>6}: {total:5.1f} s in all, {per_beam:.2f} s a beam, {ratio:.1f} times faster"
        )


if __name__ == "__main__":
    main()
