import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

from reprocess.analysis.followup.narrow_search import NarrowSettings, search_dm_range
from reprocess.analysis.raw_data.beam import open_files
from reprocess.catalog.query.api import query_records
from reprocess.cli.main import main
from reprocess.errors import Unavailable
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.search.beam_search import search_beam
from reprocess.search.reversed_observation import ReversedObservation
from reprocess.search.settings import SearchSettings
from reprocess.simulate.backends import survey
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from tests.pipeline.inline import run_inline

SETTINGS = NarrowSettings(dm_min=490, dm_max=510, snr_min=5.5)
PERIOD_S = 1.2345
FAINT_TIMES_S = 1 + PERIOD_S * np.array([0, 1, 3, 4, 7, 8, 9, 12, 13, 14])
CONE = ["--cone", "01:20:00", "-60:00:00", "0.01", "--dm", "500"]


def test_most_repeats_of_snr_6_are_found():
    times_s = 1 + 0.7 * np.arange(30)
    observation = simulate(survey(23.0), 0, bursts=[Burst(t, 500, 3, 6.0) for t in times_s])
    result = search_dm_range(observation, SETTINGS)
    assert len(result.events) >= 17
    assert abs(result.events["time_s"][:, None] - times_s).min(axis=1).max() < 0.02
    assert not len(result.background)
    assert result.seconds_searched == pytest.approx(23, rel=0.01)


@pytest.mark.parametrize("dm", [30.0, 240.0, 1500.0])
def test_bursts_in_the_range_measure_as_in_the_blind_search(dm):
    bursts = [
        Burst(1, dm, 1, 15),
        Burst(3, dm, 20, 15),
        Burst(5, dm, 3, 15, band_mhz=(1230, 1310)),
        Burst(7, 2 * dm + 100, 1, 15),
    ]
    observation = simulate(survey(11.0), 1, bursts=bursts)
    events = search_dm_range(observation, replace(SETTINGS, dm_min=0.98 * dm, dm_max=1.02 * dm))[0]
    expected = search_beam(observation, SearchSettings()).events[:3]
    assert events["snr"] == pytest.approx(expected["snr"], rel=0.05)


def test_background_is_the_search_of_the_reversed_observation():
    observation = simulate(survey(6.0), 2, bursts=[Burst(t, 500, 3, 8) for t in (1, 2.5, 4)])
    expected = search_dm_range(observation, SETTINGS).events
    result = search_dm_range(ReversedObservation(observation, np.empty((0, 2))), SETTINGS)
    assert len(expected) == 3
    assert not len(result.events)
    assert result.background["snr"] == pytest.approx(expected["snr"], rel=1e-4)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A discovery, a later pointing with faint periodic repeats, and a pointing elsewhere."""
    directory = tmp_path_factory.mktemp("followup")
    (directory / "data").mkdir()
    files = {
        "discovery": (survey(4.0), [Burst(2, 500, 3, 25)]),
        "repeats": (survey(20.0, start_day=52080), [Burst(t, 500, 3, 7) for t in FAINT_TIMES_S]),
        "elsewhere": (survey(4.0, start_day=52090, dec_deg=-59.0), [Burst(2, 500, 3, 12)]),
    }
    for seed, (name, (header, bursts)) in enumerate(files.items()):
        write_psrfits(directory / "data" / f"{name}.sf", simulate(header, seed, bursts=bursts))
    run_inline(str(directory / "data"), catalog=directory / "catalog")
    return directory / "catalog"


@pytest.fixture
def catalog(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original, tmp_path / "catalog")


def run_followup(catalog, *arguments):
    assert main(["followup", *arguments, "--catalog", str(catalog), "-o", "repeats.csv"]) == 0
    return list(csv.DictReader((catalog.parent / "repeats.csv").read_text().splitlines()))


def read_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_followup_reports_repeats_hours_and_period_and_changes_nothing(catalog, capsys):
    (discovery,) = query_records(catalog, "FROM candidates WHERE snr > 20")
    before = read_contents(catalog)
    first, *repeats = run_followup(catalog, discovery["candidate_id"])
    assert first["candidate_id"] == discovery["candidate_id"]
    assert {row["file"] for row in repeats} == {"repeats.sf"}
    assert len(repeats) >= 8
    assert any(not row["candidate_id"] for row in repeats)
    assert {row["false_alarms_is_upper_limit"] for row in repeats} == {"true"}
    output = capsys.readouterr().out
    assert float(output.split()[1]) == pytest.approx(24 / 3600, rel=0.01)
    assert float(output.split("±")[0].split()[-1]) == pytest.approx(PERIOD_S, abs=1e-3)
    assert read_contents(catalog) == before


def test_flagged_data_is_left_out(catalog, capsys):
    flag = ["flag", "repeats.sf", "--reason", "radar", "--from", "0", "--to", "10"]
    assert main([*flag, "--catalog", str(catalog)]) == 0
    capsys.readouterr()
    _, *repeats = run_followup(catalog, *CONE)
    assert min(float(row["time_s"]) for row in repeats) > 10
    assert float(capsys.readouterr().out.split()[1]) == pytest.approx(14 / 3600, rel=0.01)


def test_position_that_no_file_covers(catalog, capsys):
    assert run_followup(catalog, "--cone", "200", "10", "1", "--dm", "500") == []
    assert "0 hours in 0 files" in capsys.readouterr().out


def test_unavailable_file_adds_no_hours_and_fails_the_command(catalog, capsys, monkeypatch):
    def open_all_but_repeats(path, files, **options):
        if files[0]["file"] == "repeats.sf":
            raise Unavailable("it is on tape")
        return open_files(path, files, **options)

    monkeypatch.setattr("reprocess.analysis.followup.repeats.open_files", open_all_but_repeats)
    assert main(["followup", *CONE, "--catalog", str(catalog)]) == 1
    output = capsys.readouterr()
    assert "repeats.sf was not searched: it is on tape" in output.err
    assert float(output.out.split()[1]) == pytest.approx(4 / 3600, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (CONE[:4], "needs --dm"),
        ([*CONE[:5], "nan"], "--dm must be above 0"),
        ([*CONE, "--snr-min", "3"], "5"),
        ([*CONE, "-o", "repeats.fits"], "must end in .csv"),
        (["unknown"], "no candidate"),
    ],
)
def test_bad_options_name_their_cause(catalog, capsys, arguments, message):
    assert main(["followup", *arguments, "--catalog", str(catalog)]) == 1
    assert message in capsys.readouterr().err
