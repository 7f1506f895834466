"""A flipped bit in anything stored is detected or harmless."""

import logging
import pickle
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import reprocess
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import checksums
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.layout import DamagedPartError
from reprocess.catalog.storage.lookup import load_pictures, read_recorded_files
from reprocess.catalog.storage.provenance import bind_settings
from reprocess.catalog.tables import PART_TABLES
from tests.catalog.factories import (
    SETTINGS,
    make_pointing,
    open_writer,
    read_contents,
    read_labels,
    rewrite_candidates,
    set_label,
)

PART_FILES = [*(f"{table}.parquet" for table in PART_TABLES), "pictures.arrow", "checksums.json"]


@contextmanager
def flip_bit(file, bit_index):
    original = file.read_bytes()
    damaged = bytearray(original)
    damaged[bit_index // 8] ^= 1 << bit_index % 8
    file.write_bytes(damaged)
    try:
        yield
    finally:
        file.write_bytes(original)


@pytest.fixture
def part(tmp_path):
    """The only part of a catalogue whose path needs escaping in DuckDB's log."""
    root = tmp_path / 'a "b" ü' / "x" / ".." / "c"
    root.parent.parent.mkdir(parents=True)
    open_writer(root).commit("C", *make_pointing(0), background=make_pointing(0, seed=1)[2])
    (path,) = root.glob("parts/*/*")
    return path


@pytest.mark.parametrize("name", PART_FILES)
def test_a_flipped_bit_names_the_part(part, name):
    root, file = part.parents[2], part / name
    rows = query_records(root, "FROM candidates")
    table = file.stem if file.stem in PART_TABLES else "files"
    readers = [lambda: rewrite_candidates(root, lambda stored: stored.candidates, "test")]
    if name == "pictures.arrow":
        readers.append(lambda: load_pictures(root, rows))
    else:
        readers.append(lambda: query_records(root, f"FROM {table}"))
    if table == "candidates":
        readers.append(lambda: reprocess.open_catalog(root).load())
    for bit_index in np.random.default_rng(0).integers(8 * file.stat().st_size, size=8):
        for read in readers:
            with flip_bit(file, bit_index), pytest.raises(DamagedPartError, match=part.name):
                read()


def test_a_query_verifies_what_it_reads_and_no_more(tmp_path):
    name, files, rows, *_ = make_pointing(0, per_beam=6000)
    rows["accepted"] = rows.index < 10
    open_writer(tmp_path).commit("C", name, files, rows)
    (file,) = tmp_path.glob("parts/*/*/candidates.parquet")
    queries = ("FROM candidates WHERE accepted", "SELECT max(dm), min(dm + snr) FROM candidates")
    expected = {sql: query_records(tmp_path, sql) for sql in queries}
    detections = dict.fromkeys(queries, 0)
    offsets = range(1000, file.stat().st_size, checksums.BLOCK_BYTES)
    for offset in offsets:
        with flip_bit(file, 8 * offset):
            for sql in queries:
                try:
                    assert query_records(tmp_path, sql) == expected[sql]
                except DamagedPartError:
                    detections[sql] += 1
            with pytest.raises(DamagedPartError):
                query_records(tmp_path, "SELECT max(hash(candidates)) FROM candidates")
    assert 0 < detections[queries[0]] <= 3 < detections[queries[1]] < len(offsets)


@pytest.mark.parametrize("damage", ["truncated", "emptied", "deleted"])
def test_the_recovery_in_the_message_works(tmp_path, damage):
    root = tmp_path / "c"
    writer = open_writer(root)
    writer.commit("C", *make_pointing(0))
    (file,) = root.glob("parts/*/*/candidates.parquet")
    writer.commit("C", *make_pointing(1))
    expected = read_contents(root)
    if damage == "deleted":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[: 100 if damage == "truncated" else 0])
    for use in (compact_catalog, read_contents):
        with pytest.raises(DamagedPartError, match=f"{file.parent.name}.*repeat the run") as error:
            use(root)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)
    shutil.move(file.parent, tmp_path)
    assert sorted(read_recorded_files(root, "C")) == ["p1_1.sf", "p1_2.sf", "p1_3.sf"]
    writer.commit("C", *make_pointing(0))
    assert read_contents(root) == expected


@pytest.fixture
def warnings(caplog):
    caplog.set_level(logging.WARNING)
    return caplog


def test_every_flipped_bit_of_a_label_is_reported_and_blocks_no_other(tmp_path, warnings):
    bind_settings(tmp_path, SETTINGS)
    set_label(tmp_path, "a", "burst")
    (file,) = tmp_path.glob("labels/*")
    line_bytes = file.stat().st_size
    set_label(tmp_path, "b", "noise")
    for bit_index in range(8, 8 * line_bytes):
        warnings.clear()
        with flip_bit(file, bit_index):
            assert read_labels(tmp_path) == {"b": "noise"}
        assert f"Line 2 of {file} is damaged" in warnings.text


@pytest.mark.parametrize("line", [b"[]", b"7", b"\xff\0", b'{"format_version": 1}', b"{}"])
def test_an_invalid_label_line_is_reported(tmp_path, warnings, line):
    bind_settings(tmp_path, SETTINGS)
    set_label(tmp_path, "a", "burst")
    (tmp_path / "labels" / "other.jsonl").write_bytes(line)
    assert len(query_records(tmp_path, "FROM labels")) == 1
    assert "other.jsonl is damaged" in warnings.text


@pytest.mark.parametrize("pattern", ["*.parquet", "*.json"])
def test_a_damaged_run_is_reported_and_blocks_nothing(part, warnings, pattern):
    root = part.parents[2]
    (file,) = root.glob(f"runs/{pattern}")
    writer = open_writer(root)
    with flip_bit(file, 4 * file.stat().st_size):
        writer.commit("C", *make_pointing(1))
        compact_catalog(root)
        assert query_records(root, "SELECT run_id FROM runs") == [{"run_id": writer.run_id}]
        assert len(query_records(root, "FROM candidates")) == 24
    assert f"{file.name.split('.')[0]}.parquet is damaged" in warnings.text
