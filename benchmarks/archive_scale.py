"""The driver on an archive of many tiny files: first result, memory, cost per file and resume.

python -m benchmarks.archive_scale [--collections 600] [--files 100000] [--seconds 40]

1. A real run, stopped at its first commit.
2. A run whose workers commit each file's row without reading it, so that the driver and its
   scheduler are the limit. After --seconds it is stopped, and the other rows are written directly.
3. The finished run, again.

The archive takes about 60 kB per file in the temporary directory.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.pipeline.execution.session import Session
from reprocess.pipeline.inventory.catalog_index import CatalogIndex
from reprocess.pipeline.inventory.resume import compare_listing
from reprocess.pipeline.job import find_collections
from reprocess.pipeline.settings import read_settings
from reprocess.pipeline.work import ALGORITHM_VERSION, build_listing_row
from reprocess.simulate import backends
from reprocess.simulate.noise import simulate

SURVEY_BEAM_S = 3.0  # what a worker spends on a real file
FIRST_MJD = 40000
PLACEHOLDER_COLUMNS = {  # of a file that is committed without being searched
    "status": "done",
    "fingerprint": "not read",
    "algorithm_version": ALGORITHM_VERSION,
    "start_mjd": 1.0,
    "duration_s": 1.0,
}


class Sample(NamedTuple):
    wall_s: float
    cpu_s: float
    resident_mb: float


def dask_setup(worker: Any) -> None:
    """Dask calls this in the workers of step 2, which preload this module."""
    from reprocess.pipeline import beam

    beam.process_beam = lambda inputs, *_: beam.BeamResult(
        [i.row | PLACEHOLDER_COLUMNS for i in inputs]
    )


def write_archive(archive: Path, collection_count: int, file_count: int) -> None:
    """Pointings of 13 PSRFITS files. Collections differ only in their dates."""
    first = archive / "P000"
    first.mkdir(parents=True)
    for number in range(-(-file_count // collection_count)):
        centre = backends.survey(1.024, start_day=FIRST_MJD, start_s=10.0 * (number // 13))
        observation = simulate(backends.multibeam(centre)[number % 13], number)
        write_psrfits(first / f"{number:05}.sf", observation)
    for number in range(1, collection_count):
        (archive / f"P{number:03}").mkdir()
        for path in first.iterdir():
            card = rb"\g<1>%d" % (FIRST_MJD + number)
            content = re.sub(rb"(STT_IMJD= +)\d+", card, path.read_bytes())
            (archive / f"P{number:03}" / path.name).write_bytes(content)


def sample_driver(
    root: Path, should_stop: Callable[[float], bool], **environment: str
) -> list[Sample]:
    """Run the command until it ends or `should_stop(seconds)`, and sample the driver."""
    command = [sys.executable, "-m", "reprocess", "run", "all", "--workers", "1"]
    command += ["--archive", str(root / "archive"), "--catalog", str(root / "catalog")]
    start, samples = time.perf_counter(), []
    driver = psutil.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        seconds = time.perf_counter() - start
        samples.append(Sample(seconds, sum(driver.cpu_times()[:2]), driver.memory_info().rss / 1e6))
        if should_stop(seconds):
            driver.terminate()
            driver.wait()
            return samples
        time.sleep(0.2)
    if driver.returncode:
        raise SystemExit("the run failed")
    return samples


def commit_remaining_rows(root: Path) -> None:
    settings = read_settings({"archive": root / "archive", "catalog": root / "catalog"})
    with ExitStack() as stack:
        writer = Session(settings, stack).writer
        for collection in find_collections(["all"], settings):
            index = CatalogIndex(settings)
            if pending := compare_listing(
                collection, collection.list_entries(), index, False
            ).pending:
                rows = [build_listing_row(collection, e) | PLACEHOLDER_COLUMNS for e in pending]
                writer.commit(collection.name, None, rows)
    compact_catalog(settings.run.catalog)


def count_rows(root: Path) -> int:
    return query_records(root / "catalog", "SELECT count(*) AS n FROM files")[0]["n"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--collections", type=int, default=600)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument(
        "--seconds", type=float, default=40, help="of step 2; inf runs it to the end"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        write_archive(root / "archive", args.collections, args.files)
        first = sample_driver(root, lambda _: any(root.glob("catalog/parts/*/*")))
        initial_count = count_rows(root)
        preload = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['benchmarks.archive_scale']"}
        stubbed = sample_driver(root, lambda seconds: seconds > args.seconds, **preload)
        driven_count = count_rows(root) - initial_count
        commit_remaining_rows(root)
        resume = sample_driver(root, lambda _: False)
        row_count, part_count = count_rows(root), len(list(root.glob("catalog/parts/*/*/*")))

    # Step 1 is all start-up, and also plans as far ahead as step 2 had when it was stopped.
    ms_per_file = 1e3 * (stubbed[-1].cpu_s - first[-1].cpu_s) / driven_count
    quarters = [stubbed[len(stubbed) * k // 4 - 1].resident_mb for k in (1, 2, 3, 4)]
    results = {
        "archive": f"{args.collections} collections, {row_count} files",
        "first result": f"{first[-1].wall_s:.1f} s",
        "files through the driver": f"{driven_count} in {stubbed[-1].wall_s:.0f} s",
        "driver and scheduler": f"{ms_per_file:.2f} CPU ms a file",
        "workers that it can feed": f"{1e3 * SURVEY_BEAM_S / ms_per_file:.0f}, at 3 s a file",
        "its memory, by quarter": ", ".join(f"{mb:.0f}" for mb in quarters) + " MB",
        "its peak memory": f"{max(s.resident_mb for s in first + stubbed + resume):.0f} MB",
        "resuming the finished run": f"{resume[-1].wall_s:.1f} s ({resume[-1].cpu_s:.1f} CPU s)",
        "files in the catalogue": f"{part_count / args.collections:g} a collection",
    }
    for label, value in results.items():
        print(f"{label:28}{value}")


if __name__ == "__main__":
    main()
