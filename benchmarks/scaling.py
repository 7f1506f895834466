"""Throughput of whole runs with one worker, and with more.

python -m benchmarks.scaling [--workers 1 2] [--beam-s 300] [--pointings 16]

It is measured between commits, after a few warm-up pointings, so it excludes start-up.
"""

import argparse
import tempfile
from pathlib import Path

import reprocess
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate import backends
from reprocess.simulate.interference import MILD
from reprocess.simulate.noise import simulate

BEAM_COUNT = 3
COMMIT_TIMES_SQL = (
    "SELECT DISTINCT commit_id, commit_id[:13]::BIGINT / 1e3 AS s FROM files ORDER BY s"
)


def write_collection(directory: Path, beam_s: float, pointing_count: int) -> None:
    directory.mkdir()
    for beam in range(BEAM_COUNT):
        noise = simulate(backends.survey(beam_s), beam, MILD)
        packed = noise.read(0, noise.header.n_samples).packed
        for day in range(pointing_count):
            header = backends.multibeam(backends.survey(beam_s, start_day=52000 + day))[beam]
            write_psrfits(directory / f"{day}_{beam}.sf", InMemoryObservation(header, packed))


def measure_beams_per_s(directory: Path, worker_count: int, warmup_count: int) -> float:
    with tempfile.TemporaryDirectory(dir=directory.parent) as catalog:
        summary = reprocess.run(directory, catalog=catalog, workers=worker_count)
        if not summary.ok:
            raise SystemExit(str(summary))
        times_s = reprocess.query(catalog, COMMIT_TIMES_SQL)["s"].tolist()[warmup_count:]
    return BEAM_COUNT * (len(times_s) - 1) / (times_s[-1] - times_s[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--beam-s", type=float, default=300, help="a survey beam lasts 2100")
    parser.add_argument("--pointings", type=int, default=16, help=f"of {BEAM_COUNT} beams each")
    args = parser.parse_args()
    warmup_count = max(args.workers)
    if args.pointings < warmup_count + 4:
        parser.error(f"--pointings must be {warmup_count + 4} or more")
    with tempfile.TemporaryDirectory() as root:
        directory = Path(root, "collection")
        write_collection(directory, args.beam_s, args.pointings)
        rates = [measure_beams_per_s(directory, n, warmup_count) for n in args.workers]
    print("workers  beams/s  x real time  speed-up")
    for n, rate in zip(args.workers, rates, strict=True):
        print(f"{n:7}  {rate:7.2f}  {rate * args.beam_s:11.0f}  {rate / rates[0]:8.2f}")


if __name__ == "__main__":
    main()
