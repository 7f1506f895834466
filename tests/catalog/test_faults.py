"""No row is lost or doubled, whatever happens to a writer."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import run_query
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.lookup import read_recorded_files
from reprocess.errors import ReprocessError
from tests.catalog.factories import make_pointing, open_writer, read_contents, rewrite_candidates

TOTALS_SQL = """
    SELECT count(*) AS rows, count(DISTINCT candidate_id) AS names, sum(snr::DECIMAL) AS snr,
        (SELECT count(*) FROM files) AS files, (SELECT count(*) FROM injections) AS injections
    FROM candidates
"""

ACTIONS = {
    "recommit": lambda writer: writer.commit("C", *make_pointing(1, beams=(2, 3, 4), seed=1)),
    "compact": lambda writer: compact_catalog(writer.root),
    "rewrite": lambda writer: rewrite_candidates(
        writer.root, lambda stored: stored.candidates.assign(known_source="J0437-4715"), "test"
    ),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_a_kill_between_any_two_steps_leaves_before_or_after(tmp_path, monkeypatch, action):
    """A copy of the directory, taken just before a call, is the state after kill -9 there."""
    writer = open_writer(tmp_path / "live")
    writer.commit("C", *make_pointing(1))
    writer.commit("C", *make_pointing(1, beams=(3,), seed=2))
    before, crash_states = query_records(writer.root, TOTALS_SQL), []

    def copy_before_call(call):
        def wrapper(*args, **kwargs):
            crash_states.append(shutil.copytree(writer.root, tmp_path / str(len(crash_states))))
            return call(*args, **kwargs)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copy_before_call(getattr(os, name)))
        ACTIONS[action](writer)
    after = query_records(writer.root, TOTALS_SQL)
    assert len(crash_states) >= 4
    for path in crash_states:
        assert query_records(path, TOTALS_SQL) in (before, after)
        ACTIONS[action](open_writer(path))
        compact_catalog(path)
        assert query_records(path, TOTALS_SQL) == after
        assert len(list(path.glob("parts/*/*"))) == 1


def test_a_full_disk_loses_nothing(tmp_path):
    writer = open_writer(tmp_path)
    for number in range(2):
        writer.commit("C", *make_pointing(number))
    before = read_contents(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(ReprocessError, match="cannot write to the catalogue"):
            writer.commit("C", *make_pointing(1, seed=1))
        with pytest.raises(ReprocessError, match="cannot write to the catalogue"):
            compact_catalog(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_contents(tmp_path) == before
    assert not any((tmp_path / ".staging").iterdir())


def test_a_query_is_retried_if_compaction_deletes_its_parts(tmp_path):
    writer = open_writer(tmp_path)
    for number in range(2):
        writer.commit("C", *make_pointing(number))
    calls = []

    def compact_and_count(connection):
        calls.append(compact_catalog(tmp_path))
        return len(connection.execute("FROM candidates").fetchall())

    assert run_query(tmp_path, compact_and_count) == 24
    assert len(calls) == 2


def test_a_slow_compaction_cannot_restore_superseded_rows(tmp_path, monkeypatch):
    writer = open_writer(tmp_path / "concurrent")
    for number in range(2):
        writer.commit("C", *make_pointing(number))
    replace = Path.replace

    def commit_before_replace(staged, target):
        monkeypatch.undo()
        writer.commit("C", *make_pointing(1, seed=1))
        compact_catalog(writer.root)
        return replace(staged, target)

    monkeypatch.setattr(Path, "replace", commit_before_replace)
    compact_catalog(writer.root)
    serial = open_writer(tmp_path / "serial")
    serial.commit("C", *make_pointing(0))
    serial.commit("C", *make_pointing(1, seed=1))
    assert read_contents(writer.root) == read_contents(serial.root)


def commit_pointings(path, pointing_count):
    """What a run does to a catalogue, with far more compaction."""
    writer = open_writer(path)
    done = read_recorded_files(path, "C")
    for number in range(pointing_count):
        if f"p{number}_1.sf" not in done:
            writer.commit("C", *make_pointing(number))
        if number % 4 == 3:
            compact_catalog(path)
    compact_catalog(path)


def test_concurrent_runs_with_one_killed_equal_one_run(tmp_path):
    pointing_count, path = 30, tmp_path / "shared"
    open_writer(path)
    call = f"commit_pointings({str(path)!r}, {pointing_count})"
    script = f"from tests.catalog.test_faults import commit_pointings; {call}"
    root = Path(__file__).parents[2]
    killed, *others = (subprocess.Popen([sys.executable, "-c", script], cwd=root) for _ in range(3))
    try:
        commit_pointings(tmp_path / "serial", pointing_count)
        files = 0
        while any(run.poll() is None for run in others):
            (totals,) = query_records(path, TOTALS_SQL)
            assert (
                totals["rows"] == totals["names"] == 4 * totals["files"] == 4 * totals["injections"]
            )
            assert totals["files"] >= files and totals["files"] % 3 == 0
            files = totals["files"]
            if files > 15:
                killed.kill()
    finally:
        for run in (killed, *others):
            run.kill()
            run.wait()
    assert [run.returncode for run in others] == [0, 0]
    assert read_contents(path) == read_contents(tmp_path / "serial")
    compact_catalog(path)
    assert len([file for file in path.rglob("*") if file.is_file()]) <= 1 + 6 + 4 * 2  # part, runs
