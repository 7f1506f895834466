"""What may and may not change stored rows."""

import errno
import itertools
import json
import os
import shutil
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

import reprocess
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import layout
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.lookup import (
    load_pictures,
    read_collection_locations,
    read_recorded_files,
    read_stored_files,
)
from reprocess.catalog.storage.provenance import bind_settings, record_run
from reprocess.catalog.storage.rewrite import update_files
from reprocess.errors import ReprocessError
from tests.catalog.factories import (
    SETTINGS,
    make_pointing,
    open_writer,
    read_contents,
    rewrite_candidates,
)


@pytest.fixture
def writer(tmp_path):
    writer = open_writer(tmp_path / "c")
    writer.commit("C", *make_pointing(0))
    return writer


def test_no_order_of_failures_and_compaction_replaces_results(writer, tmp_path):
    expected = read_contents(writer.root)
    steps = (
        lambda w: w.commit("C", None, [{"file": "p0_1.sf", "status": "failed"}]),
        lambda w: w.commit("C", None, [{"file": "p0_2.sf", "status": "skipped"}]),
        lambda w: compact_catalog(w.root),
    )
    for index, order in enumerate(itertools.permutations(steps)):
        copy = open_writer(shutil.copytree(writer.root, tmp_path / str(index)))
        for step in order:
            step(copy)
        assert read_contents(copy.root) == expected
        assert reprocess.open_catalog(copy.root).sizes["candidate"] == 12


def test_results_win_over_a_failure_that_started_later(tmp_path, monkeypatch):
    writer, publish = open_writer(tmp_path), layout.publish_part

    def fail_first(staged, directory):
        monkeypatch.undo()
        writer.commit("C", None, [{"file": "p0_1.sf", "status": "failed"}])
        publish(staged, directory)

    monkeypatch.setattr(layout, "publish_part", fail_first)
    writer.commit("C", *make_pointing(0))
    assert read_recorded_files(tmp_path, "C")["p0_1.sf"]["status"] == "done"


def test_a_duplicate_replaces_its_doubled_results(writer):
    writer.commit("C", None, [{"file": "p0_1.sf", "status": "skipped", "duplicate_of": "B/a.sf"}])
    assert len(query_records(writer.root, "FROM candidates")) == 8


def test_stored_rows_can_be_committed_again_unchanged(writer):
    before = query_records(writer.root, "FROM candidates ORDER BY candidate_id")
    stored = read_stored_files(writer.root, "C", ["p0_1.sf", "p0_3.sf", "never searched"])
    pictures = {
        index: stored.pictures[name]
        for index, name in stored.candidates["candidate_id"].items()
        if name in stored.pictures
    }
    files, expected = stored.files.to_dict("records"), read_contents(writer.root)
    assert len(files) == 2
    open_writer(writer.root).commit(
        "C", "p0", files, stored.candidates, stored.injections, pictures
    )
    assert query_records(writer.root, "FROM candidates ORDER BY candidate_id") == before
    assert read_contents(writer.root) == expected
    assert len(load_pictures(writer.root, before)) == 6


def test_an_update_keeps_results_and_a_concurrent_rescore(writer, monkeypatch):
    writer.commit("C", *make_pointing(1))
    compact_catalog(writer.root)
    rows = query_records(writer.root, "FROM candidates ORDER BY candidate_id")
    staging = layout.create_staging_directory

    def rescore_first(root):
        monkeypatch.undo()
        shutil.copytree(part, root.parent / "saved")
        rewrite_candidates(root, lambda stored: stored.candidates.assign(probability=0.25), "test")
        shutil.copytree(root.parent / "saved", part)  # as if its deletion were still pending
        return staging(root)

    (part,) = writer.root.glob("parts/*/*")
    monkeypatch.setattr(layout, "create_staging_directory", rescore_first)
    update_files(writer.root, "C", {"p1_2.sf": {"path": "/new/a.sf", "fingerprint": "f"}})
    stored = read_recorded_files(writer.root, "C", ["path", "fingerprint"])
    assert stored["p1_2.sf"] == {"path": "/new/a.sf", "fingerprint": "f"}
    assert stored["p1_1.sf"] == {"path": None, "fingerprint": None}
    expected = [row | {"probability": 0.25} for row in rows]
    assert query_records(writer.root, "FROM candidates ORDER BY candidate_id") == expected
    assert len(load_pictures(writer.root, rows)) == 12


def test_paths_inside_follow_a_moved_catalogue(tmp_path):
    old, new = tmp_path / "a+(b)", tmp_path / "it's new"
    outside = f"{old}-raw/a.sf"
    row = {"location": str(old), "path": outside, "store": f"{old}/zarr/a.zarr"}
    open_writer(old).commit("C", None, [{"file": "a", "status": "done", **row}])
    old.rename(new)
    expected = {"location": str(new), "path": outside, "store": f"{new}/zarr/a.zarr"}
    assert query_records(new, "SELECT location, path, store FROM files") == [expected]
    assert read_recorded_files(new, "C", list(expected)) == {"a": expected}
    assert read_collection_locations(new) == {"C": str(new)}


def test_no_secret_is_stored(writer, monkeypatch):
    url = "https://ann:SECRET@host/a?token=SECRET"
    monkeypatch.setattr(sys, "argv", ["reprocess", "run", f"--archive={url}"])
    record_run(writer.root, {"archive": url, "nested": [url]})
    row = {"file": "a", "status": "failed", "location": url, "message": f"GET {url}: 403"}
    writer.commit("C", None, [row])
    text = "".join(str(pq.read_table(f).to_pylist()) for f in writer.root.rglob("*.parquet"))
    assert "SECRET" not in text and text.count("https://***@host/a?***") == 5


def test_a_setting_newer_than_the_catalogue_counts_as_its_default(writer):
    defaults = {"new": 0.0, "dm_max": 1.0}
    with pytest.raises(ReprocessError, match=r"new was 0\.0 and is now 0\.5\. Use"):
        bind_settings(writer.root, SETTINGS | {"new": 0.5}, defaults)
    bind_settings(writer.root, SETTINGS | {"new": 0.0}, defaults)
    assert json.loads((writer.root / "catalog.json").read_text())["settings"]["new"] == 0.0


@pytest.mark.parametrize("function", ["listdir", "open", "pread"])
def test_a_stale_file_handle_is_retried(writer, monkeypatch, function):
    rows = query_records(writer.root, "FROM candidates")
    original, pending = getattr(os, function), []

    def fail_once(target, *args, **kwargs):
        if pending and (function == "pread" or "/parts/" in str(target)):
            raise pending.pop()
        return original(target, *args, **kwargs)

    monkeypatch.setattr(os, function, fail_once)
    for read, expected_count in (
        (lambda: query_records(writer.root, "FROM candidates"), 12),
        (lambda: read_recorded_files(writer.root, "C"), 3),
        (lambda: load_pictures(writer.root, rows), 6),
        (lambda: pd.Series(reprocess.open_catalog(writer.root)["snr"]), 12),
    ):
        pending.append(OSError(errno.ESTALE, os.strerror(errno.ESTALE)))
        assert len(read()) == expected_count and not pending
