import numpy as np
import pytest

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.catalog.storage.rewrite import rewrite_tables
from tests.catalog.factories import make_pointing, open_writer, set_label


def test_an_event_has_the_fitted_position_or_else_its_beams(tmp_path):
    name, files, rows, *_ = make_pointing(0, per_beam=1)
    rows = rows.assign(
        event=[0, 0, 1],
        is_primary=[False, True, True],
        snr=[8, 20, 9],
        fluence_jy_ms=2.0,
        event_dec_deg=[-40.1, -40.1, np.nan],
        event_fluence_jy_ms=[7.0, 7.0, np.nan],
        n_beams_searched=[13, 13, np.nan],
    )
    files += [
        {"file": "failed.sf", "beam": 4, "status": "failed"},
        {"file": "second half.sf", "beam": 1, "status": "done"},
    ]
    open_writer(tmp_path).commit("C", name, files, rows)
    sql = "SELECT snr, dec_deg, fluence_jy_ms, n_beams_searched FROM events ORDER BY snr"
    assert [tuple(row.values()) for row in query_records(tmp_path, sql)] == [
        (9, -40, 2, 3),
        (20, -40.1, 7, 13),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_latest_label_on_any_row_applies_to_its_event(tmp_path, seed):
    rng = np.random.default_rng(seed)
    name, files, rows, *_ = make_pointing(0, per_beam=10, seed=seed)
    rows = rows.assign(event=rows.index % 10, is_primary=rows.index < 10)
    open_writer(tmp_path).commit("C", name, files, rows)
    stored, labels = query_records(tmp_path, "FROM candidates"), {}
    for index in rng.permutation(30)[:12]:
        label = labels[stored[index]["event_id"]] = str(rng.choice(["burst", "pulsar", "noise"]))
        set_label(tmp_path, stored[index]["candidate_id"], label)
    expected = {}
    for row in stored:
        if row["is_primary"]:
            label = labels.get(row["event_id"])
            expected[row["event_id"]] = (label, label != "noise" if label else row["accepted"])
    events = query_records(tmp_path, "FROM events")
    assert len(events) == 10
    assert {row["event_id"]: (row["label"], row["selected"]) for row in events} == expected
    selected = {row["event_id"] for row in query_records(tmp_path, "FROM events WHERE selected")}
    assert selected == {key for key, (_, is_selected) in expected.items() if is_selected}


def test_background_and_injections_keep_pictures_and_can_be_rescored(tmp_path):
    writer = open_writer(tmp_path)
    for number in range(2):
        name, files, rows, injections, _ = make_pointing(number)
        background = rows.assign(pictures=[{"snr": np.float64(snr)} for snr in rows["snr"]])
        injections["pictures"] = [{"snr": np.float64(12)}, None, None]
        writer.commit("C", name, files, rows[:number], injections, background=background)
    compact_catalog(tmp_path)

    def rescore(stored):
        snr = [float(stored.pictures[key]["snr"]) for key in stored.background["candidate_id"]]
        return stored.background.assign(probability=1 / np.array(snr))

    rewrite_tables(tmp_path, {"background": rescore}, "test")
    rows = query_records(tmp_path, "FROM background")
    assert [row["probability"] * row["snr"] for row in rows] == pytest.approx([1] * 24)
    assert len(load_pictures(tmp_path, rows)) == 24
    assert (
        len(query_records(tmp_path, "FROM candidates ANTI JOIN background USING (candidate_id)"))
        == 1
    )
    pictures = load_pictures(tmp_path, query_records(tmp_path, "FROM injections"), "injection_id")
    assert [picture["snr"] for picture in pictures.values()] == [12, 12]
