import xml.etree.ElementTree as ET
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from PIL import Image

from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import run_query
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.cli.main import main
from reprocess.core.dispersion import compute_delay_s
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.inference.model import load_model
from reprocess.report import plot
from reprocess.report.candidate import BeamSummary, load_candidates
from reprocess.report.captions import format_facts
from reprocess.report.figures import panels
from reprocess.report.figures.beam_map import build_beam_map
from reprocess.report.figures.pictures import complete_pictures
from reprocess.simulate import backends
from reprocess.simulate.noise import simulate
from tests.report.observed import BURSTS, write_catalog


@pytest.fixture
def candidate(original, ids):
    return lambda name: run_query(
        original, lambda connection: load_candidates(connection, [ids[name]])
    )[0]


def get_pictures(catalog, candidate):
    stored = load_pictures(catalog, [candidate.row]).get(candidate.id, {})
    return (
        stored
        if "saliency" in stored
        else complete_pictures(catalog, candidate, stored, load_model())
    )


def find_brightest_ms(panel):
    """The time of a panel's brightest column, by its own axes."""
    columns = panel.image.sum(0)
    return np.interp(columns.argmax() + 0.5, (0, len(columns)), panel.time_ms)


def average_along_track(panel, dm):
    """The mean of the image where its axes say that a burst of this DM passes."""
    n_rows, n_columns = panel.image.shape
    freqs_mhz = np.interp(np.arange(n_rows) + 0.5, (0, n_rows), panel.y_range[::-1])
    columns = np.interp(
        1000 * compute_delay_s(dm, freqs_mhz, 1516.5), panel.time_ms, (0, n_columns - 1e-6)
    )
    return panel.image[np.arange(n_rows), columns.astype(int)].mean()


@pytest.mark.parametrize("name", BURSTS)
def test_axes_put_the_burst_where_it_is(original, candidate, name):
    """Whether its pictures were stored, stored with no map, or have to be cut from the file."""
    burst, found = BURSTS[name], candidate(name)
    pictures = get_pictures(original, found)
    profile, spectrum, dm_time = panels.build_dedispersed_panels(found.row, pictures)
    width_ms = found.row["width_ms"]
    assert abs(profile.line[0][profile.line[1].argmax()]) < width_ms
    assert abs(find_brightest_ms(spectrum)) < width_ms
    assert spectrum.y_range == (1230, 1518)
    row = dm_time.image.max(1).argmax()
    dm = np.interp(row + 0.5, (0, len(dm_time.image)), dm_time.y_range[::-1])
    assert 1000 * compute_delay_s(abs(dm - burst.dm), 1231.5, 1516.5) < 2 * width_ms

    left_dm = burst.dm - pictures["sweep_dm"]
    for panel in panels.build_zhang_panels(pictures):
        chance = panel.image.std() / np.sqrt(len(panel.image))
        assert average_along_track(panel, left_dm) > panel.image.mean() + 5 * chance
    for panel in (
        panels.build_raw_panel(found.row, pictures),
        panels.build_saliency_panel(pictures),
    ):
        dm = left_dm if "taken out" in panel.title else burst.dm
        assert average_along_track(panel, dm) > panel.image.mean() + 0.15
        early, late = panel.guides
        true_ms = 1000 * compute_delay_s(dm, early[1], 1516.5)
        assert (early[0] < true_ms).all() and (true_ms < late[0]).all()


def test_stored_pictures_need_neither_the_data_nor_a_model(
    original, candidate, tmp_path, monkeypatch
):
    frb = candidate("frb")
    monkeypatch.setattr("reprocess.report.figures.pictures.complete_pictures", None)
    plot.plot_candidate(original, frb, tmp_path / "figure.png")
    assert Image.open(tmp_path / "figure.png").width > 1000


@pytest.mark.parametrize("option", [[], ["--saliency"], ["--dm=0"]])
def test_command_draws_a_rejected_candidate(original, ids, tmp_path, monkeypatch, capsys, option):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", ids["rejected"], "--catalog", str(original), *option]) == 0
    (written,) = tmp_path.iterdir()
    assert capsys.readouterr().out == f"{written.name}\n"
    assert written.name.startswith(ids["rejected"])
    assert len(Image.open(written).getcolors(10**6)) > 100


def test_header_text_is_literal_with_any_matplotlibrc(original, ids, tmp_path):
    output = tmp_path / "new directory" / "figure.SVG"
    with matplotlib.rc_context({"text.usetex": True, "text.parse_math": True}):
        assert main(["plot", ids["pulsar"], f"--catalog={original}", f"--output={output}"]) == 0
    assert ET.parse(output).getroot().tag.endswith("svg")
    assert "{{7*7}}" in output.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nothing'"], "no candidate"), (["frb", "--output", "x.fits"], ".png, .pdf or .svg")],
)
def test_invalid_arguments_are_reported(original, ids, capsys, arguments, message):
    name, *options = arguments
    assert main(["plot", ids.get(name, name), f"--catalog={original}", *options]) == 1
    assert message in capsys.readouterr().err


def test_samples_inside_a_moved_catalogue_are_found(tmp_path, capsys):
    before, after = tmp_path / "before", tmp_path / "after"
    (before / "simulated").mkdir(parents=True)
    write_catalog(before, before / "simulated")
    before.rename(after)
    (row,) = query_records(after, "FROM candidates WHERE beam = 6 AND NOT has_pictures")
    assert main(["plot", row["candidate_id"], f"--catalog={after}", f"--output={tmp_path}"]) == 0
    assert "reading its samples" in capsys.readouterr().err


def test_other_samples_are_never_drawn_under_a_candidates_name(tmp_path, ids, capsys):
    write_catalog(tmp_path / "catalog", tmp_path)
    write_psrfits(tmp_path / "beam6.sf", simulate(backends.survey(1.024), 2))
    assert main(["plot", ids["undrawn"], f"--catalog={tmp_path}/catalog", f"-o{tmp_path}"]) == 1
    assert "beam6.sf has changed" in capsys.readouterr().err


def test_facts(candidate):
    frb = candidate("frb")
    known = {"ra_deg": 359.9999, "dec_deg": -0.5, "mjd": 52114.826408449, "saturated": True}
    shown = format_facts(replace(frb, row=frb.row | known | {"dm_galactic": None, "file": "a\nb"}))
    assert shown["RA, Dec"] == "00:00:00 −00:30"
    assert shown["UTC"] == "2001-07-24 19:50:01.690"
    assert (shown["S/N"], shown["File"]) == ("≥ 30.0", "a\\nb")
    assert "Galactic DM" not in shown


def test_beams_show_the_event_and_what_was_not_searched(candidate):
    markers = {marker.beam.number: marker for marker in build_beam_map(candidate("frb")).markers}
    assert {n: marker.snr for n, marker in markers.items() if marker.snr} == {6: "30.0", 13: "12.0"}
    assert [n for n, marker in markers.items() if marker.beam.is_own] == [6]
    assert [n for n, marker in markers.items() if not marker.beam.is_searched] == [2]


def test_east_is_left_and_north_is_up_across_ra_zero(candidate):
    beams = [
        BeamSummary(1, 359.9, -30, True, 9, True),
        BeamSummary(2, 0.3, -29.5, True, None, False),
    ]
    first, second, *_ = build_beam_map(replace(candidate("frb"), beams=beams)).markers
    assert second.x < first.x and second.y > first.y


@pytest.mark.parametrize("n", [1, 2, 13, 36])
@pytest.mark.parametrize("position", [None, 10.0])
def test_beams_without_positions_neither_overlap_nor_leave_the_panel(candidate, n, position):
    beams = [BeamSummary(i + 1, position, position, True, 9.0, i == 0) for i in range(n)]
    file = candidate("frb").file | {"telescope": "ASKAP"}  # so that no beam is added
    drawn = build_beam_map(replace(candidate("frb"), beams=beams, file=file))
    locations = np.array([complex(marker.x, marker.y) for marker in drawn.markers])
    assert (abs(locations[:, None] - locations) + 9 * np.eye(n)).min() > 2 * drawn.radius
    assert abs(locations.view(float)).max() + drawn.radius < 1
