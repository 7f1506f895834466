"""`format1/` was written by the release that defined it. Never regenerate it."""

import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reprocess
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import checksums, layout, upgrade
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.lookup import load_pictures, read_recorded_files
from reprocess.catalog.tables import TABLES
from tests.catalog.factories import (
    make_pointing,
    open_writer,
    read_contents,
    read_labels,
    rewrite_candidates,
    set_label,
)

STORED = Path(__file__).with_name("format1")
SECRET_URL = "https://ann:SECRET@host/a?token=SECRET"
BRIGHTEST = "c50df7be49f5-t248929-dm421"

WRITES = {
    "run": open_writer,
    "compact": compact_catalog,
    "rewrite": lambda root: rewrite_candidates(root, lambda stored: stored.candidates, "test"),
    "label": lambda root: set_label(root, BRIGHTEST, "burst"),
}


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(STORED, tmp_path / "c")


def set_columns(root, pattern, **values):
    """Edit format 1 files, keeping their schema."""
    for file in root.glob(pattern):
        table = pq.read_table(file)
        rows = [row | values for row in table.to_pylist()]
        pq.write_table(pa.Table.from_pylist(rows, table.schema), file)


@pytest.mark.parametrize("write", [None, "compact", "rewrite", "label"])
def test_a_catalogue_in_format_1_opens_whole(root, write):
    if write:
        WRITES[write](root)
    sizes = {
        "candidates": 15,
        "files": 5,
        "injections": 5,
        "runs": 1,
        "labels": 1,
        "label_history": 2 if write == "label" else 1,
        "events": 15,
        "background": 0,
    }
    for table, columns in TABLES.items():
        rows = query_records(root, f"FROM {table}")
        assert len(rows) == (sizes | {"flags": 0, "burst_fits": 0})[table]
        assert all(list(row) == [column.name for column in columns] for row in rows)
    (labelled,) = query_records(root, "FROM candidates JOIN labels USING (candidate_id)")
    assert (labelled["candidate_id"], labelled["label"]) == (BRIGHTEST, "burst")
    dataset = reprocess.open_catalog(root).load()
    assert float(dataset["snr"].sum()) == pytest.approx(184.8205363)
    assert dataset["accepted"].sum() == 7
    rows = query_records(root, "FROM candidates WHERE has_pictures")
    pictures = load_pictures(root, rows)
    stored_snr = [pictures[row["candidate_id"]]["spectrum"][3, 7] for row in rows]
    assert len(rows) == 8 and stored_snr == pytest.approx([row["snr"] for row in rows])
    assert layout.read_description(root)["format_version"] == (2 if write else 1)


def test_a_run_resumes_and_gives_rows_the_same_ids(tmp_path):
    path = shutil.copytree(STORED, tmp_path / "c")
    compact_catalog(path)
    assert read_contents(path) == read_contents(STORED)
    open_writer(path).commit("SIM", *make_pointing(0, beams=(1, 2), per_beam=3, seed=5))
    for table in ("candidates", "files"):
        assert read_contents(path)[table] == read_contents(STORED)[table]


def test_parts_of_both_formats_read_as_one_catalogue(root):
    name, files, rows, *rest = make_pointing(0, beams=(2, 7))  # supersedes half of an old part
    files = [file | {"fingerprint": "f"} for file in files]
    open_writer(root).commit("SIM", name, files, rows.assign(separation_arcmin=3.0), *rest)
    set_label(root, "new", "noise")
    mixed = read_contents(root)
    for _ in range(2):
        stored = read_recorded_files(root, "SIM", ["fingerprint"])
        assert [row["fingerprint"] for row in stored.values()].count(None) == len(stored) - 2 == 4
        separations = reprocess.open_catalog(root)["separation_arcmin"]
        assert (separations.count(), separations.size) == (8, 20)
        assert len(query_records(root, "FROM candidates WHERE separation_arcmin IS NULL")) == 12
        assert read_labels(root) == {BRIGHTEST: "burst", "new": "noise"}
        compact_catalog(root)
    assert read_contents(root) == mixed


def test_a_part_without_a_table_has_no_rows_in_it(tmp_path):
    open_writer(tmp_path).commit("C", *make_pointing(0))
    (file,) = tmp_path.glob("parts/*/*/checksums.json")
    manifest = checksums.read_manifest(file) | {"schema": 0}
    del manifest["files"]["injections.parquet"]
    file.write_bytes(checksums.encode_record(manifest))
    file.with_name("injections.parquet").unlink()
    before = read_contents(tmp_path)
    assert query_records(tmp_path, "FROM injections") == []
    compact_catalog(tmp_path)
    assert read_contents(tmp_path) == before and any(tmp_path.glob("parts/*/*/injections.parquet"))


def test_simulated_files_and_moved_paths_are_recognised(root):
    old = {"path": "/old/simulated/SIM/a.sf", "store": "/old/zarr/SIM/a.zarr", "location": "/raw"}
    set_columns(root, "parts/*/*/files.parquet", source="SIMULATED", **old)
    for name in ("simulated", "zarr"):
        (root / name / "SIM").mkdir(parents=True)
    expected = {name: value.replace("/old", str(root)) for name, value in old.items()}
    expected["is_simulated"] = True
    for _ in range(2):
        assert query_records(root, f"SELECT DISTINCT {', '.join(expected)} FROM files") == [
            expected
        ]
        assert list(read_recorded_files(root, "SIM", list(expected)).values()) == [expected] * 5
        compact_catalog(root)
    assert query_records(STORED, "SELECT DISTINCT is_simulated FROM files") == [
        {"is_simulated": False}
    ]


@pytest.mark.parametrize("write", WRITES)
def test_secrets_are_never_shown_and_any_write_removes_them(root, write, monkeypatch):
    set_columns(root, "parts/*/*/files.parquet", location=SECRET_URL, message=f"{SECRET_URL}: 403")
    set_columns(root, "runs/*", command=SECRET_URL, settings=json.dumps({"archive": SECRET_URL}))
    assert "SECRET" not in str(
        [query_records(root, "FROM files, runs"), read_recorded_files(root, "SIM")]
    )
    candidates = read_contents(root)["candidates"]

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upgrade, "_redact_parts", interrupt)
        WRITES[write](root)
    assert layout.read_description(root)["format_version"] == 2
    WRITES[write](root)
    assert "SECRET" not in str([pq.read_table(f).to_pylist() for f in root.rglob("*.parquet")])
    assert read_contents(root)["candidates"] == candidates


def test_damage_without_checksums_is_still_named(root, caplog):
    (root / "runs" / "truncated.parquet").write_bytes(b"PAR1")
    assert (
        len(query_records(root, "FROM runs")) == 1 and "truncated.parquet is damaged" in caplog.text
    )
    file = min(root.glob("parts/*/*/candidates.parquet"))
    file.write_bytes(file.read_bytes()[:100])
    for use in (read_contents, compact_catalog):
        with pytest.raises(layout.DamagedPartError, match=file.parent.name):
            use(root)


def test_the_manual_has_every_column():
    manual = (Path(__file__).parents[2] / "docs" / "catalogue.md").read_text("utf-8")
    differing = [column for column in TABLES["events"] if column not in TABLES["candidates"]]
    for table, columns in (TABLES | {"events": differing, "background": []}).items():
        section = manual.split(f"### `{table}`")[1].split("\n#")[0]
        documented = re.findall(r"^\| `(\w+)` \| (\w+) \| (.*?) ?\|", section, re.MULTILINE)
        kinds = {"VARCHAR": "text", "DOUBLE": "real", "BIGINT": "integer", "BOOLEAN": "flag"}
        assert documented == [(c.name, kinds.get(c.type, "time"), c.unit) for c in columns]
