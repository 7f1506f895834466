import json
import shutil
import time

import duckdb
import numpy as np
import pandas as pd
import pytest

from reprocess.catalog.query.api import query, query_records
from reprocess.catalog.storage import compact as compaction
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.encoding import parts
from reprocess.catalog.storage.lookup import (
    find_candidate,
    load_pictures,
    read_collection_locations,
    read_recorded_files,
)
from reprocess.catalog.storage.provenance import bind_settings, get_setting_values
from reprocess.catalog.tables import PART_TABLES, TABLES
from reprocess.errors import ReprocessError
from reprocess.search.settings import SearchSettings
from reprocess.selection.cuts import apply_cuts
from tests.catalog.factories import (
    SETTINGS,
    make_pointing,
    open_writer,
    read_contents,
    read_labels,
    rewrite_candidates,
    set_label,
)


def test_verdict_names_the_first_cut_that_fails():
    rows = pd.DataFrame(
        {
            "low_dm": [True, False, False, False, False],
            "multibeam": [True, True, False, False, False],
            "probability": [0.1, 0.1, 0.49, np.nan, 0.5],
        }
    )
    judged = apply_cuts(rows)
    assert judged["accepted"].tolist() == [False, False, False, False, True]
    reasons = judged["reject_reason"].fillna("").tolist()
    assert reasons == ["low_dm", "multibeam", "classifier", "classifier", ""]


def test_an_empty_catalogue_has_every_table(tmp_path):
    bind_settings(tmp_path, SETTINGS)
    for table, columns in TABLES.items():
        described = query_records(tmp_path, f"DESCRIBE {table}")
        assert [(c["column_name"], c["column_type"]) for c in described] == [c[:2] for c in columns]
        assert query(tmp_path, f"FROM {table}").empty


def test_ids_are_unique_and_do_not_depend_on_row_order(tmp_path):
    name, files, rows, _, _ = make_pointing(0, beams=(1, 2), per_beam=2)
    rows = rows.assign(time_s=12.3451, dm=474.8, snr=[8.0, 9.0, 30.0, 7.0], event=[0, 1, 1, 2])
    rows["is_primary"] = [True, False, True, True]
    actual = []
    for directory, ordered in (("a", rows), ("b", rows[::-1])):
        open_writer(tmp_path / directory).commit("C", name, files, ordered)
        sql = "SELECT candidate_id, event_id FROM candidates ORDER BY snr DESC"
        actual.append(query(tmp_path / directory, sql).to_numpy().tolist())
    assert actual[0] == actual[1]
    (brightest, _), (other_beam, its_event), (fainter, _), _ = actual[0]
    assert its_event == brightest != other_beam
    assert other_beam.endswith("-t12345-dm475") and fainter == other_beam + "-2"


def test_a_commit_replaces_only_the_files_that_it_names(filled):
    sql = "SELECT snr FROM candidates WHERE pointing = 'p1' ORDER BY snr"
    old, new = make_pointing(1, seed=1)[2], make_pointing(1, beams=(2, 3, 4))[2]
    assert query(filled, sql)["snr"].tolist() == sorted([*old["snr"][:4], *new["snr"]])
    assert len(query(filled, "FROM injections WHERE pointing = 'p1'")) == 4
    assert len(read_recorded_files(filled, "P268-2001MAY")) == 10
    assert read_recorded_files(filled, "P050/ü")["bad.sf"]["status"] == "failed"
    assert read_recorded_files(filled, "never searched") == {}


def test_a_later_commit_wins_even_if_its_clock_is_behind(tmp_path, monkeypatch):
    writer = open_writer(tmp_path)
    writer.commit("C", None, [{"file": "a", "status": "failed", "location": "/old"}])
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    writer.commit("C", None, [{"file": "a", "status": "done", "location": "/new"}])
    assert read_recorded_files(tmp_path, "C")["a"]["status"] == "done"
    assert read_collection_locations(tmp_path) == {"C": "/new"}


def test_similar_collection_names_get_distinct_directories_in_the_catalogue(tmp_path):
    names = ["a/b", "a-b", "A-b", "../../x", "..", "x" * 400]
    writer = open_writer(tmp_path / "c")
    for name in names:
        writer.commit(name, *make_pointing(0, beams=(1,), per_beam=1))
    assert len(query(tmp_path / "c", "SELECT DISTINCT candidate_id FROM candidates")) == len(names)
    assert len(list(tmp_path.glob("c/parts/*/*/files.parquet"))) == len(names)


def test_pictures_round_trip(filled):
    rows = query_records(filled, "FROM candidates")
    pictures = load_pictures(filled, rows)
    assert set(pictures) == {row["candidate_id"] for row in rows if row["has_pictures"]}
    assert len(pictures) == len(rows) // 2
    for row in rows:
        if picture := pictures.get(row["candidate_id"]):
            assert np.array_equal(picture["spectrum"], np.full((4, 8), row["snr"], "f4"))
            assert picture["bin_s"].shape == () and picture["bin_s"] == 0.001
    assert find_candidate(filled, rows[5]["candidate_id"]) == rows[5]
    with pytest.raises(ReprocessError, match="no candidate"):
        find_candidate(filled, "x' OR ''='")


def test_external_readers_get_the_same_rows(filled, tmp_path):
    path = shutil.copytree(filled, tmp_path / "c")
    set_label(path, "x", "noise")
    compact_catalog(path)
    assert read_contents(path) == read_contents(filled)
    expected = query(path, "FROM candidates ORDER BY candidate_id")
    external = pd.read_parquet(list(path.glob("parts/*/*/candidates.parquet")))
    assert sorted(external["candidate_id"]) == expected["candidate_id"].tolist()
    assert len(duckdb.sql(f"FROM '{path}/**/candidates.parquet'")) == len(expected)
    names = sorted(file.stem for file in path.glob("parts/**/*.parquet"))
    assert names == sorted([*PART_TABLES] * 2)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_gives_each_files_last_commit(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(parts, "_ROW_GROUP_ROWS", 3)
    monkeypatch.setattr(compaction, "MAX_PART_BYTES", 90_000)
    rng = np.random.default_rng(seed)
    writer, expected = open_writer(tmp_path), {}
    for step in range(20):
        beams = rng.permutation(4)[: rng.integers(1, 5)].tolist()
        name, files, rows, *rest = make_pointing(int(rng.integers(4)), beams, rng.integers(4), step)
        writer.commit("C", name, files, rows, *rest)
        expected |= {f["file"]: sorted(rows["snr"][rows["file"] == f["file"]]) for f in files}
        if rng.random() < 0.2:
            compact_catalog(tmp_path)
        elif rng.random() < 0.1:
            rewrite_candidates(tmp_path, lambda p: p.candidates[["snr"]] + 1, "test")
            expected = {file: [snr + 1 for snr in snrs] for file, snrs in expected.items()}
    actual = query(tmp_path, "FROM candidates")
    assert {file: sorted(actual["snr"][actual["file"] == file]) for file in expected} == expected
    assert len(query(tmp_path, "FROM injections")) == len(expected)
    assert len(load_pictures(tmp_path, actual.to_dict("records"))) == actual["has_pictures"].sum()


def test_a_long_run_keeps_few_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("reprocess.catalog.storage.commit._MERGE_INTERVAL", 1)
    writer = open_writer(tmp_path)
    for number in range(12):
        writer.commit("C", *make_pointing(number, per_beam=100))
    assert len(list(tmp_path.glob("parts/*/*"))) <= 4
    assert len(query(tmp_path, "FROM candidates")) == 12 * 300


def test_changed_settings_are_refused_once_there_are_results(tmp_path):
    stale_writer = open_writer(tmp_path, SETTINGS | {"dm_max": 100.0})
    writer = open_writer(tmp_path)
    with pytest.raises(ReprocessError, match="other settings"):
        stale_writer.commit("C", *make_pointing(0))
    writer.commit("C", *make_pointing(0))
    bind_settings(tmp_path, SETTINGS | {"dm_max": 5000})
    with pytest.raises(ReprocessError, match=r"dm_max was 5000\.0 and is now 100\.0\. Use"):
        bind_settings(tmp_path, SETTINGS | {"dm_max": 100.0})
    (tmp_path / "catalog.json").unlink()
    with pytest.raises(ReprocessError, match="has lost its"):
        bind_settings(tmp_path, SETTINGS)
    assert get_setting_values(SearchSettings(snr_min=8))["snr_min"] == 8


def test_rescoring_rebinds_the_settings_and_keeps_labels(tmp_path):
    writer = open_writer(tmp_path)
    for collection in "AB":
        writer.commit(collection, *make_pointing(0))
    name = query(tmp_path, "FROM candidates")["candidate_id"][0]
    set_label(tmp_path, name, "burst")

    def rescore(fail_at):
        def change(stored):
            if stored.files["collection"][0] == fail_at:
                raise KeyboardInterrupt
            has_pictures = stored.candidates["candidate_id"].isin(list(stored.pictures))
            return apply_cuts(stored.candidates.assign(probability=has_pictures * 1.0))

        rewrite_candidates(tmp_path, change, "rescore", {"weights": "new"})

    with pytest.raises(KeyboardInterrupt):
        rescore("A")
    bind_settings(tmp_path, SETTINGS)  # nothing has changed yet
    with pytest.raises(KeyboardInterrupt):
        rescore("B")
    with pytest.raises(ReprocessError, match="`reprocess rescore` has not finished"):
        writer.commit("A", *make_pointing(1))
    rescore(None)
    bind_settings(tmp_path, SETTINGS | {"weights": "new"})
    rows = query(tmp_path, "FROM candidates")
    assert (rows["accepted"] == rows["has_pictures"] & ~rows["low_dm"] & ~rows["multibeam"]).all()
    assert query(tmp_path, "FROM files")["n_accepted"].sum() == rows["accepted"].sum()
    open_writer(tmp_path, SETTINGS | {"weights": "new"}).commit("A", *make_pointing(0))
    assert query(tmp_path, "FROM candidates JOIN labels USING (candidate_id)").shape[0] == 1


def test_the_latest_label_applies_and_a_truncated_line_damages_no_other(tmp_path):
    bind_settings(tmp_path, SETTINGS)
    for name, label in [("a", "noise"), ("b", "pulsar"), ("a", "burst"), ("b", None)]:
        set_label(tmp_path, name, label)
    (file,) = tmp_path.glob("labels/*")
    file.write_bytes(file.read_bytes() + b'\n{"format_version": 1, "candi')
    set_label(tmp_path, "it's", "interference")
    assert read_labels(tmp_path) == {"a": "burst", "it's": "interference"}
    assert len(query(tmp_path, "FROM labels WHERE labelled_at > '2020-01-01'")) == 2
    with pytest.raises(ReprocessError, match="one of burst"):
        set_label(tmp_path, "a", "frb")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "catalog.json").write_text(json.dumps({"format_version": 3}))
    for use in (read_contents, read_labels, compact_catalog, open_writer):
        with pytest.raises(ReprocessError, match=r"format 3.*upgrade"):
            use(tmp_path)
