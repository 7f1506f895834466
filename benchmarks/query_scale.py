"""Time the catalogue's readers at the size of the whole archive.

Builds a catalogue of random rows (600 collections, 100,000 files, 50 million candidates, about
4 GB), then runs each command in a fresh process and prints its wall time and peak memory.
A second table gives the cost of verifying checksums.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

BEAMS = 13
POINTINGS = 13  # per collection
BACKGROUND_STRIDE = 10  # candidates per background row
LABEL_COUNTS = {"accepted": 1000, "NOT accepted": 100}
REPROCESS = [sys.executable, "-m", "reprocess"]
COMMANDS = {
    "status": ["status"],
    "query": ["query"],
    "query, S/N and DM excess": ["query", "--min-snr", "12", "--min-dm-excess", "500"],
    "query, cone": ["query", "--cone", "120", "-40", "5"],
    "query, one collection": ["query", "--collection", "P7", "--all"],
    "query, rejected rows too": ["query", "--all", "--min-snr", "12", "--max-dm", "300"],
    "query, one candidate": ["query", "--id", "{candidate}"],
    "query, S/N > 20 to CSV": ["query", "--min-snr", "20", "--format", "csv"],
    "query, saved new-frbs": ["query", "--saved", "new-frbs", "--limit", "100"],
    "query, sources": ["query", "--sql", "FROM sources LIMIT 100"],
    "exposure": ["exposure"],
    "rate": ["rate"],
    "query, SQL over all rows": [
        *("query", "--sql"),
        "SELECT reject_reason, count(*) FROM candidates WHERE dm > 500 GROUP BY 1",
    ],
}
SCRIPTS = {
    "open_catalog, and 10 rows": "import reprocess; reprocess.open_catalog(path).snr[-10:].load()",
    "read what is done, to resume": (
        "from reprocess.catalog.storage import lookup\n"
        "for name in lookup.read_collection_locations(path): lookup.read_recorded_files(path, name)"
    ),
}
FILTERS = {
    "accepted rows": "accepted",
    "accepted, S/N and DM excess": "accepted AND snr >= 12 AND dm - dm_galactic >= 500",
    "rejected rows too": "snr >= 12 AND dm <= 300",
    "one collection": "collection = 'P7'",
}
REPEAT_COUNT = 3


def write_collection(root: Path, number: int, rows_per_file: int) -> None:
    """One collection as compaction leaves it. 1% of the rows are accepted."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    from reprocess.catalog.storage import layout
    from reprocess.catalog.storage.encoding import pictures
    from reprocess.catalog.storage.encoding.parts import Commit, stage_part
    from reprocess.catalog.storage.encoding.schema import make_candidate_id, to_arrow
    from reprocess.catalog.tables import PART_TABLES
    from reprocess.core.projection import deproject_arcmin
    from reprocess.telescope.multibeam import compute_offset_arcmin

    rng = np.random.default_rng(number)
    collection, n_files = f"P{number}", BEAMS * POINTINGS
    directory = layout.get_collection_directory(root, collection)
    shared = {
        "collection": collection,
        "commit_id": layout.generate_part_name(directory),
        "revision": 0,
    }
    pointing = np.arange(n_files) // BEAMS
    ra_deg, dec_deg = deproject_arcmin(
        [compute_offset_arcmin(beam + 1) for beam in range(BEAMS)],
        rng.uniform(0, 360, (POINTINGS, 1)),
        rng.uniform(-90, 20, (POINTINGS, 1)),
    )
    files = pd.DataFrame(
        {
            "file": [f"S{number}_{i}.sf" for i in range(n_files)],
            "pointing": [f"{collection}-{index}" for index in pointing],  # unique in a catalogue
            "beam": np.arange(n_files) % BEAMS + 1,
            "status": "done",
            "telescope": "Parkes",
            "receiver": "MULTI",
            "backend": f"B{number % 3}",
            "freq_lo_mhz": 1230.0,
            "freq_hi_mhz": 1518.0,
            "start_mjd": 52000 + number + pointing / 24,
            "duration_s": 2100.0,
            "seconds_searched": 2100.0,
            "quality": "good",
            "seconds_usable": rng.uniform(1900, 2100, n_files),
            "seconds_background": 2100.0 / BACKGROUND_STRIDE,
            "fluence_limit_jy_ms": rng.uniform(0.8, 2, n_files),
            "ra_deg": ra_deg.ravel(),
            "dec_deg": dec_deg.ravel(),
            "dm_galactic": rng.uniform(20, 900, POINTINGS)[pointing],
        }
    )
    rows = files.loc[files.index.repeat(rows_per_file)].reset_index(names="file_index")
    n = len(rows)
    time_s, dm, accepted = rng.uniform(0, 2100, n), rng.exponential(400, n), rng.random(n) < 0.01
    prefixes = pa.array([make_candidate_id(collection, name, 0, 0)[:12] for name in files["file"]])
    texts = [pa.array(values.round().astype(int)).cast("string") for values in (time_s * 1e3, dm)]
    prefix = prefixes.take(rows["file_index"].to_numpy())
    names = pc.binary_join_element_wise(prefix, "-t", texts[0], "-dm", texts[1], "").to_pandas()
    measured = ("dm_err", "width_ms", "probability", "snr_dm0", "flux_jy", "fluence_jy_ms")
    rows = rows.assign(
        candidate_id=names,
        event_id=names,
        is_primary=True,
        n_beams=1,
        ref_freq_mhz=1516.5,
        freq_lo_mhz=1230.0,
        freq_hi_mhz=1518.0,
        time_s=time_s,
        mjd=rows["start_mjd"] + time_s / 86400,
        dm=dm,
        snr=7 * (1 + rng.pareto(3, n)),
        accepted=accepted,
        reject_reason=pa.array(["classifier", None]).take(accepted.astype(int)).to_pandas(),
        **{name: rng.random(n) for name in measured},
    )
    frames = {"candidates": rows, "files": files, "background": rows[::BACKGROUND_STRIDE]}
    tables = {
        name: to_arrow(name, frames.get(name, pd.DataFrame()), shared) for name in PART_TABLES
    }
    commit = Commit(tables, [pictures.encode_pictures({})] * n_files)
    with stage_part(root, [commit.replace_tables()]) as staged:
        layout.publish_part(staged, directory)


def write_labels(root: Path) -> None:
    """Label random rows, one in 50 of them as a burst."""
    from reprocess.catalog.query.api import query_records
    from reprocess.catalog.storage.records.labels import LabelRecord, LabelStore

    store = LabelStore(root)
    for condition, count in LABEL_COUNTS.items():
        sql = f"SELECT candidate_id FROM candidates WHERE {condition} ORDER BY hash(candidate_id)"
        for index, row in enumerate(query_records(root, f"{sql} LIMIT {count}")):
            label = "noise" if index % 50 else "burst"
            store.append_record(LabelRecord(row["candidate_id"], row["candidate_id"], label))


def build_catalog(root: Path, n_rows: int, n_collections: int) -> None:
    from reprocess.catalog.storage.provenance import bind_settings

    bind_settings(root, {})
    rows_per_file = -(-n_rows // (n_collections * POINTINGS * BEAMS))
    # In other processes, since a child's peak memory starts from that of its parent.
    with multiprocessing.Pool(min(8, len(os.sched_getaffinity(0)))) as pool:
        pool.starmap(write_collection, [(root, i, rows_per_file) for i in range(n_collections)])
        pool.apply(write_labels, [root])


def timed(command: list[str], serves: bool = False) -> tuple[float, float]:
    """Wall seconds and peak MB. One that `serves` is stopped once it has printed its address."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE if serves else output, stderr=output
        )
        ready = serves and process.stdout.readline()
        if ready:
            process.terminate()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if not ready if serves else status:
            output.seek(0)
            sys.exit(f"{command} failed: {output.read().decode()}")
    return seconds, usage.ru_maxrss / 1024


def print_timing(name: str, command: list[str]) -> None:
    print("| {} | {:.2f} | {:.0f} |".format(name, *timed(command)), flush=True)


def measure_commands(root: Path) -> None:
    def fetch_value(sql: str) -> str:
        command = [*REPROCESS, "query", "--catalog", str(root), "--sql", sql]
        return subprocess.check_output(command, text=True).split()[-1]

    last = "SELECT max(collection) FROM files"
    candidate = fetch_value(
        f"SELECT candidate_id FROM candidates WHERE collection = ({last}) LIMIT 1"
    )
    n_rows, n_files = (
        fetch_value(f"SELECT count(*) FROM {table}") for table in ("candidates", "files")
    )
    print(f"{int(n_rows):,} candidates in {int(n_files):,} files\n")
    print("| | Wall time, s | Peak memory, MB |\n|---|---|---|")
    for name, arguments in COMMANDS.items():
        filled = [argument.format(candidate=candidate) for argument in arguments]
        print_timing(name, [*REPROCESS, *filled, "--catalog", str(root)])
    for name, script in SCRIPTS.items():
        print_timing(name, [sys.executable, "-c", f"path = {str(root)!r}\n{script}"])


def measure_verification(root: Path) -> None:
    """Compare queries with the same SQL on a plain connection, in this process."""
    import duckdb

    from reprocess.catalog.query.definitions.views import create_views
    from reprocess.catalog.query.sql import run_query
    from reprocess.catalog.storage.snapshot import Part, read_part_manifest

    parts = {Part(path): read_part_manifest(path)["files"] for path in root.glob("parts/*/*")}

    def run_unverified(sql: str) -> None:
        with duckdb.connect() as connection:
            create_views(connection, root, parts)
            connection.execute(sql).fetchall()

    def run_verified(sql: str) -> None:
        run_query(root, lambda connection: connection.execute(sql).fetchall())

    print(
        "\n| Filter | CPU, s | Verified | Ratio | Wall, s | Verified | Ratio |\n" + "|---" * 7 + "|"
    )
    for name, condition in FILTERS.items():
        sql = f"FROM candidates WHERE {condition} ORDER BY snr DESC LIMIT 20"
        runs = (run_unverified, run_verified)
        times = [[time_call(run, sql) for run in runs] for _ in range(REPEAT_COUNT)]
        cells = []
        for clock in range(2):
            plain, verified = (min(pair[index][clock] for pair in times) for index in range(2))
            cells += [f"{plain:.2f}", f"{verified:.2f}", f"{verified / plain:.2f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def time_call(function: Callable[[str], None], sql: str) -> tuple[float, float]:
    """CPU seconds and wall seconds."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    function(sql)
    return time.process_time() - cpu_start, time.perf_counter() - wall_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--collections", type=int, default=600)
    parser.add_argument("--keep", type=Path, help="build the catalogue here, or reuse it")
    parser.add_argument("--checksums-only", action="store_true", help="skip the first table")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch, "catalog")).absolute()
        if not root.exists():
            build_catalog(root, args.rows, args.collections)
        if not args.checksums_only:
            measure_commands(root)
        measure_verification(root)


if __name__ == "__main__":
    main()
