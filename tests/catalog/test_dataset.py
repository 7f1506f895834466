import pickle
import shutil

import numpy as np
import pytest

import reprocess
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.encoding import reader
from reprocess.catalog.tables import TABLES
from reprocess.errors import ReprocessError
from tests.catalog.factories import make_pointing, open_writer


def test_the_dataset_holds_the_rows_of_sql_with_units(filled):
    dataset = reprocess.open_catalog(filled)
    rows = dataset.to_dataframe().sort_values("candidate_id")
    expected = reprocess.query(filled, "FROM candidates ORDER BY candidate_id")
    for name in ("candidate_id", "snr", "accepted", "beam", "n_beams"):
        assert rows[name].tolist() == expected[name].tolist()
    assert rows["reject_reason"].tolist() == expected["reject_reason"].fillna("").tolist()
    assert rows["dm_saliency"].isna().all()
    assert (dataset["dm"].units, dataset["width_ms"].units) == ("pc cm-3", "ms")
    assert dataset.where(dataset.accepted, drop=True).sizes["candidate"] == rows["accepted"].sum()


def test_any_index_reads_what_the_whole_column_holds(filled):
    whole = reprocess.open_catalog(filled)["snr"].values
    lazy = pickle.loads(pickle.dumps(reprocess.open_catalog(filled)))["snr"]
    rng = np.random.default_rng(0)
    slices = [slice(*rng.integers(-80, 80, 2), rng.choice([1, 2, 7, -3])) for _ in range(60)]
    slices = [key for key in slices if len(whole[key])]
    for key in [0, -1, 37, [70, 3, 3], whole > 12, slice(5, 5), *slices]:
        assert np.array_equal(lazy[key].values, whole[key]), key
    assert np.array_equal(lazy.chunk(30).compute(scheduler="synchronous"), whole)


def test_opening_reads_no_candidates(filled, monkeypatch):
    monkeypatch.setattr(reader.TableReader, "__init__", None)
    assert reprocess.open_catalog(filled).sizes["candidate"] == 76


def test_an_open_dataset_survives_compaction_and_detects_a_recommit(filled, tmp_path):
    path = shutil.copytree(filled, tmp_path / "c")
    dataset, expected = reprocess.open_catalog(path), reprocess.open_catalog(path).load()
    writer = open_writer(path)
    writer.commit("P268-2001MAY", *make_pointing(9))
    compact_catalog(path)
    assert np.array_equal(dataset["snr"], expected["snr"])
    writer.commit("P268-2001MAY", *make_pointing(0))
    with pytest.raises(ReprocessError, match="open it again"):
        dataset["dm"].load()


def test_an_empty_catalogue_opens(tmp_path):
    open_writer(tmp_path)
    assert reprocess.open_catalog(tmp_path).to_dataframe().empty


def test_candidates_are_selected_by_id(filled):
    rows = reprocess.query(filled, "FROM candidates ORDER BY snr LIMIT 3")
    dataset, ids = reprocess.open_catalog(filled), rows["candidate_id"].tolist()
    assert dataset.sel(candidate_id=ids[1])["dm"].item() == rows["dm"][1]
    assert (
        dataset[["snr", "candidate_id"]].sel(candidate_id=ids).snr.values.tolist()
        == rows["snr"].tolist()
    )
    bright = dataset.isel(candidate=dataset["snr"] >= rows["snr"][1])
    assert bright.sel({"candidate_id": ids[2]})["dm"].item() == rows["dm"][2]
    with pytest.raises(KeyError):
        dataset.sel(candidate_id="absent")


def test_arithmetic_does_not_read_the_ids(filled, monkeypatch):
    dataset, columns = reprocess.open_catalog(filled), set()
    initialize = reader.TableReader.__init__

    def record_columns(self, part, table, names=None, accepted=None):
        columns.update(names if table == "candidates" else ())
        initialize(self, part, table, names, accepted)

    monkeypatch.setattr(reader.TableReader, "__init__", record_columns)
    assert (dataset["dm"] - dataset["dm_galactic"]).max() > 0
    assert columns == {"dm", "dm_galactic"}


@pytest.mark.parametrize("table", TABLES)
def test_every_table_opens_with_the_rows_of_sql(filled, table):
    rows = reprocess.open_catalog(filled, table).to_dataframe()
    expected = reprocess.query(filled, f"FROM {table}")
    assert set(rows.columns) == set(expected.columns)
    assert sorted(rows[expected.columns[0]]) == sorted(expected.iloc[:, 0])


def test_other_tables_can_be_filtered_and_selected(filled):
    files = reprocess.open_catalog(filled, "files", where="status <> 'done'")
    assert files.sizes == {"file_row": 2} and files["duration_s"].units == "s"
    assert files.sel(file="bad.sf")["status"].item() == "failed"
    with pytest.raises(ReprocessError, match="one of candidates"):
        reprocess.open_catalog(filled, "event")
    with pytest.raises(ReprocessError, match="snrr"):
        reprocess.open_catalog(filled, "events", where="snrr > 1")
