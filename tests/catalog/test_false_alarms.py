"""`expected_false_alarms`, and the effect of labels and flags on results."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from reprocess import query
from reprocess.catalog.query.flags import flag_files
from tests.catalog.factories import commit_beams, make_events, open_writer, set_label

RANKED = "SELECT snr, expected_false_alarms, false_alarms_is_upper_limit FROM {} ORDER BY snr DESC"


def read_false_alarms(path, table="events"):
    rows = query(path, RANKED.format(table)).astype(object)
    return rows.where(rows.notna(), None).to_numpy().tolist()


def test_background_is_counted_scaled_and_kept_current(tmp_path):
    writer, background = open_writer(tmp_path), make_events(snr=[9, 12, 20])
    commit_beams(writer, "a", make_events(snr=[8, 12, 15, 30]), background, seconds_background=360)
    expected = [[30, 10, True], [15, 10, False], [12, 20, False], [8, 30, False]]
    assert read_false_alarms(tmp_path) == expected
    assert [row[1] for row in read_false_alarms(tmp_path, "background")] == [10, 20, 30]
    for name, file in {
        "other backend": {"backend": "BPSR"},
        "simulated": {"is_simulated": True},
        "unusable": {"quality": "unusable"},
        "format 1": {"seconds_background": None},
    }.items():
        commit_beams(writer, name, make_events(snr=[7]), make_events(snr=[50, 60]), **file)
    assert read_false_alarms(tmp_path)[:4] == expected
    unknown = query(tmp_path, "SELECT pointing FROM events WHERE expected_false_alarms IS NULL")
    assert sorted(unknown["pointing"]) == ["format 1", "unusable"]
    commit_beams(writer, "b", None, make_events(snr=[40]), seconds_background=3240)
    assert read_false_alarms(tmp_path)[:2] == [[30, 2, False], [15, 4, False]]


def test_a_filter_does_not_change_the_false_alarms(tmp_path, command):
    writer = open_writer(tmp_path)
    commit_beams(writer, "a", make_events(snr=[10]))
    commit_beams(writer, "b", None, make_events(snr=[20, 30], dm=300.0), is_simulated=False)
    commit_beams(writer, "c", is_simulated=True)
    for selection in (["--saved", "new-frbs"], []):
        options = ["--min-dm", 400, "--format", "csv", "--columns", "expected_false_alarms"]
        assert command("query", "--catalog", tmp_path, *selection, *options)[1].split()[1:] == [
            "2.0"
        ]


def test_bursts_outrank_bright_rfi_and_marginal_noise(tmp_path):
    expected = [(30, 1), (12, 1), (12, 0.9999), (80, 0.7), (6.5, 1), (500, 0.4), (9, np.nan)]
    snr, probability = np.transpose(expected)
    events = make_events(snr=snr, probability=probability, accepted=probability > 0.5)
    commit_beams(open_writer(tmp_path), "a", events)
    ranked = query(tmp_path, "FROM events ORDER BY rank_statistic DESC")
    np.testing.assert_array_equal(ranked[["snr", "probability"]], expected)
    assert ranked["rank_statistic"].is_unique and ranked["expected_false_alarms"].notna().all()


def test_false_events_are_as_many_as_expected(tmp_path):
    """Each backend is an independent survey of noise and RFI, half of it in the background."""
    rng, writer, survey_count = np.random.default_rng(0), open_writer(tmp_path), 12

    def draw_events(mean_count):
        count = rng.poisson(mean_count)
        snr = np.where(
            rng.random(count) < 0.5, 6 + rng.exponential(0.2, count), 6 / rng.random(count)
        )
        return make_events(snr=snr, probability=rng.uniform(0.5, 1, count))

    for index in range(survey_count):
        file = {"backend": str(index), "seconds_background": 1800}
        commit_beams(writer, str(index), draw_events(400), draw_events(200), **file)
    false_alarms = query(tmp_path, "FROM events")["expected_false_alarms"]
    for limit in (4, 20, 100):
        error = np.sqrt(3 * limit / survey_count)  # Poisson errors of both searches
        assert (false_alarms < limit).sum() / survey_count == pytest.approx(limit, abs=3 * error)


def test_labels_change_saved_queries_and_sources(tmp_path, command):
    events = make_events(
        snr=[30, 20, 10],
        dm=[500.0, 900.0, 1500.0],
        accepted=[True, True, False],
        possible_source=[None, "J0000+0000", None],
    )
    commit_beams(open_writer(tmp_path), "a", events)
    ids = query(tmp_path, "FROM candidates ORDER BY snr DESC")["candidate_id"]
    set_label(tmp_path, ids[0], "interference")
    set_label(tmp_path, ids[2], "burst")
    bursts = query(tmp_path, saved="new-frbs")
    assert bursts["snr"].tolist() == [20, 10]
    assert set(bursts["caveat"]) == {"not checked against other beams"}
    assert query(tmp_path, "FROM sources")["snr_max"].tolist() == [20, 10]
    assert set(query(tmp_path, "FROM source_members")["candidate_id"]) == set(ids[1:])
    options = ["--all", "--format", "csv", "--columns", "snr,label"]
    listed = pd.read_csv(io.StringIO(command("query", "--catalog", tmp_path, *options)[1]))
    assert listed["label"].fillna("").tolist() == ["interference", "", "burst"]


@pytest.fixture
def catalog(tmp_path):
    events = make_events(time_s=[100.0, 1000.0, 3000.0])
    background = make_events(time_s=[200.0, 2000.0, 2500.0], snr=50.0)
    commit_beams(open_writer(tmp_path / "catalog"), "a", events, background, fingerprint="f")
    return tmp_path / "catalog"


def read_selected(path):
    return query(path, "FROM events WHERE selected ORDER BY time_s")["time_s"].tolist()


def test_flags_exclude_events_and_background_until_undone(catalog, command):
    def run_flag(*options):
        assert command("flag", "a_*", "--catalog", catalog, *options)[0] == 0
        return read_selected(catalog)

    set_label(catalog, query(catalog, "FROM events ORDER BY time_s")["candidate_id"][0], "burst")
    assert run_flag("--reason", "it's radar", "--to", 500) == [1000, 3000]
    assert run_flag("--reason", "lightning", "--from", 300, "--to", 1200) == [3000]
    events = query(catalog, "FROM events ORDER BY time_s")
    assert events["flag_reason"].tolist()[:2] == ["it's radar", "lightning"]
    assert events["expected_false_alarms"][2] == pytest.approx(2)
    assert run_flag("--undo", "--to", 500) == [100, 3000]
    assert run_flag("--reason", "all") == []
    assert run_flag("--undo") == [100, 1000, 3000]


def test_flags_survive_reruns_and_moves(catalog):
    flag_files(catalog, "a_1.sf", "radar", to_s=500)
    moved = shutil.move(catalog, catalog.with_name("moved"))
    writer, events = open_writer(moved), make_events(time_s=[101.0, 1001.0])
    commit_beams(writer, "a", events, fingerprint="f")
    assert read_selected(moved) == [1001]
    commit_beams(writer, "renamed", events, fingerprint="f")
    commit_beams(writer, "a", status="skipped", duplicate_of="C/renamed_1.sf", fingerprint="f")
    assert read_selected(moved) == [1001]
    assert query(moved, "FROM flags")["file"].tolist() == ["renamed_1.sf"]


def test_concurrent_flags_are_all_kept(catalog):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: flag_files(catalog, "*", str(index)), range(4)))
    assert sorted(query(catalog, "FROM flags")["reason"]) == list("0123")


def test_a_damaged_flag_stops_queries(catalog, command):
    flag_files(catalog, "*", "radar", to_s=500)
    (file,) = (catalog / "flags").iterdir()
    file.write_text(file.read_text().replace("500", "400"))
    status, out, err = command("query", "--catalog", catalog)
    assert (status, out) == (1, "") and f"{file} is damaged" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["*"], "--reason"),
        (["b.sf", "--reason", "x"], "no file matches"),
        (["*", "--reason", "x", "--from", 5, "--to", 5], "from < to"),
        (["*", "--reason", "x", "--from", "nan"], "from < to"),
        (["*", "--reason", "x", "--from", 52000], "ends before"),
        (["*", "--undo"], "no flag"),
    ],
)
def test_invalid_flags_are_refused(catalog, command, options, message):
    status, _, err = command("flag", "--catalog", catalog, *options)
    assert status == 1 and message in err and not (catalog / "flags").exists()
