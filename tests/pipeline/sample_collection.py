"""A small collection with known contents, and ways to run on it and compare the results."""

import subprocess
import sys
import time
from dataclasses import replace

import pandas as pd

import reprocess
from reprocess.formats.memory import ObservationSlice
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate

FRB = Burst(time_s=1.5, dm=300.0, width_ms=3.0, snr=30)  # in beams 1 and 2 of the first pointing
LATE = Burst(time_s=2.6, dm=150.0, width_ms=2.0, snr=25)  # in the second file of a split beam
SPLIT_S = 2.048
COMMAND = [sys.executable, "-m", "reprocess", "run"]
VARYING_COLUMNS = ["run_id", "commit_id", "stamp", "location", "path", "store", "fetch_s"]
VARYING_COLUMNS += ["convert_s", "search_s", "inject_s", "classify_s", "calibrate_s"]


def write_beam(path, pointing, beam, bursts=()):
    write_psrfits(path, simulate_beam(pointing, beam, bursts))


def simulate_beam(pointing, beam, bursts=()):
    centre = backends.survey(2 * SPLIT_S, start_day=52000 + pointing, ra_deg=60.0, dec_deg=-40.0)
    return simulate(backends.multibeam(centre)[beam - 1], 100 * pointing + beam, bursts=bursts)


def write_collection(directory, n_quiet=1):
    directory.mkdir(parents=True)
    write_beam(directory / "a1.sf", 0, 1, [FRB])
    write_beam(directory / "a2.sf", 0, 2, [replace(FRB, snr=15)])
    write_beam(directory / "a9.sf", 0, 9)
    split, half = simulate_beam(1, 1, [LATE]), round(SPLIT_S / 250e-6)
    write_psrfits(directory / "b first.sf", ObservationSlice(split, 0, half))
    write_psrfits(directory / "b second.sf", ObservationSlice(split, half, half))
    for pointing in range(2, 2 + n_quiet):
        write_beam(directory / f"quiet{pointing}.sf", pointing, 1)
    (directory / "notes.log").write_text("cloudy\n")
    return directory


def build_command(*arguments):
    return [*COMMAND, *map(str, arguments)]


def run_command(*arguments):
    return subprocess.run(build_command(*arguments), capture_output=True, text=True, timeout=900)


def read_tables(catalog):
    """The tables, without the columns that depend on timing or paths."""
    orders = {"candidates": "candidate_id", "files": "file", "injections": "file, time_s"}
    orders["background"] = "candidate_id"
    return {
        name: reprocess.query(catalog, f"FROM {name} ORDER BY {order}").drop(
            columns=VARYING_COLUMNS, errors="ignore"
        )
        for name, order in orders.items()
    }


def assert_catalogs_equal(catalog, reference, is_redrawn=False):
    """Injections are drawn for the beams that are searched together, so a late beam gets others."""
    actual, expected = read_tables(catalog), read_tables(reference)
    for tables in (actual, expected) if is_redrawn else ():
        tables["injections"] = tables["injections"][["collection", "pointing", "file", "beam"]]
    for name in actual:
        pd.testing.assert_frame_equal(actual[name], expected[name], check_exact=True)


def wait_until(condition, timeout_s=600):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s"
        time.sleep(0.02)
    return result
