"""`plot --activations` shows the catalogue's probability, with the weights that gave it."""

import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.cli.main import main
from reprocess.formats.sigproc import write_sigproc
from reprocess.inference.model import load_model
from reprocess.inference.runtime import Weights, save_weights
from reprocess.pipeline.settings import read_settings
from reprocess.report.beam_snr import rebuild_beam_snr
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from reprocess.training.catalog_examples import search_sample
from reprocess.training.settings import ExampleSettings
from tests.catalog.factories import rewrite_candidates

PERYTON = Burst(0.5, 385, 6, 20)  # in all 13 beams
NARROWBAND = Burst(2.0, 200, 4, 30, band_mhz=(1400, 1518))  # in beam 1, which stores its pictures


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    root = tmp_path_factory.mktemp("activations")
    (root / "data").mkdir()
    for header in backends.multibeam(backends.survey(4, 1e-3, nbits=8)):
        bursts = [PERYTON, NARROWBAND] if header.beam == 1 else [PERYTON]
        path = root / "data" / f"{header.beam}.fil"
        write_sigproc(path, simulate(header, header.beam, bursts=bursts))
    options = {"catalog": root / "catalog", "pictures_per_beam": 1, "inject_fraction": 0}
    search_sample([root / "data"], read_settings(options), ExampleSettings())
    return root / "catalog"


@pytest.fixture
def figures(monkeypatch):
    """Each figure that is saved, in place of its file's content."""
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


def get_row(catalog, has_pictures):
    (row,) = query_records(
        catalog, f"FROM candidates WHERE beam = 1 AND has_pictures = {has_pictures}"
    )
    return row


def plot(catalog, row, tmp_path, *options):
    arguments = [f"--catalog={catalog}", f"--output={tmp_path / 'a.png'}", *options]
    return main(["plot", row["candidate_id"], "--activations", *arguments])


def get_texts(figure):
    return [artist.get_text() for artist in (*figure.texts, *figure.artists)]


def get_axes(figure):
    return {axes.get_title("left"): axes for axes in figure.get_axes()}


def test_other_beams_count_without_stored_pictures(searched, figures, tmp_path):
    row = get_row(searched, has_pictures=False)
    assert row["n_beams"] == 13 and row["probability"] < 0.01
    assert plot(searched, row, tmp_path) == 0
    title = f"probability {row['probability']:.3f} with weights {load_model().digest}"
    assert f"Classifier activations: {title}" in get_texts(figures[0])
    assert row["candidate_id"] in get_texts(figures[0])
    heights = [bar.get_height() for bar in get_axes(figures[0])["S/N across beams"].patches]
    assert [heights[0], max(heights[1:])] == pytest.approx([row["snr"], row["snr_other_beams"]])


def test_rebuilt_input_equals_the_stored_one(searched):
    rows = query_records(searched, "FROM candidates WHERE has_pictures AND beam <= 3")
    stored = load_pictures(searched, rows)
    assert len(stored) == 3
    for row in rows:
        expected = stored[row["candidate_id"]]["beam_snr"]
        np.testing.assert_allclose(rebuild_beam_snr(searched, row), expected, atol=1e-3)


def test_rows_of_format_1_get_the_snr_of_matching_rows(searched):
    row = get_row(searched, has_pictures=False) | {"n_beams_searched": None}
    members = query_records(searched, "FROM candidates WHERE event_id = ?", [row["event_id"]])
    snr_by_beam = {member["beam"]: member["snr"] for member in members}
    rings = [[1], range(2, 8), range(8, 14)]
    expected = [snr for ring in rings for snr in sorted(map(snr_by_beam.get, ring), reverse=True)]
    np.testing.assert_allclose(rebuild_beam_snr(searched, row), expected, rtol=1e-6)


def test_inputs_that_give_another_probability_are_refused(searched, tmp_path, capsys):
    catalog = shutil.copytree(searched, tmp_path / "catalog")
    rewrite_candidates(catalog, lambda stored: stored.candidates.assign(probability=0.5), "test")
    assert plot(catalog, get_row(catalog, has_pictures=False), tmp_path) == 1
    assert "do not give its probability, 0.500" in capsys.readouterr().err


def test_panels_have_axes_in_the_main_figures_orientation(searched, figures, tmp_path):
    row = get_row(searched, has_pictures=True)
    assert plot(searched, row, tmp_path) == 0
    panels = get_axes(figures[0])
    assert all(axes.get_ylabel() for axes in figures[0].get_axes())

    def find_peak(axes):
        (image,) = axes.images
        left, right, bottom, top = image.get_extent()
        values = image.get_array()
        y, x = np.unravel_index(values.argmax(), values.shape)
        time_ms = np.interp(x + 0.5, (0, values.shape[1]), (left, right))
        return time_ms, np.interp(y + 0.5, (0, len(values)), (top, bottom))

    time_ms, freq_mhz = find_peak(panels["Dedispersed"])
    assert abs(time_ms) < 4 and freq_mhz > 1400
    assert panels["Dedispersed"].get_ylim() == (1230, 1518)
    low_dm, high_dm = panels["DM against time"].get_ylim()
    assert low_dm < 200 < high_dm
    assert find_peak(panels["DM against time"])[1] == pytest.approx(200, abs=(high_dm - low_dm) / 8)

    merged = panels["Merged layer, 48"].patches
    assert len(merged) == 48 and 0 < sum(bar.get_height() > 0 for bar in merged) < 48


def test_weights_after_rescoring(searched, figures, tmp_path, capsys):
    catalog, path = shutil.copytree(searched, tmp_path / "catalog"), tmp_path / "flat.npz"
    weights = load_model().weights
    # A calibration slope of 0 and an offset of ln 3 give every event a probability of 0.75.
    arrays = [*weights["classifier"].arrays[:-1], np.array([0, np.log(3)], np.float32)]
    save_weights(path, weights | {"classifier": Weights(weights["classifier"].config, arrays)})
    assert main(["rescore", f"--catalog={catalog}", f"--model={path}"]) == 0
    rescored, skipped = get_row(catalog, has_pictures=True), get_row(catalog, has_pictures=False)
    expected = f"Classifier activations: probability 0.750 with weights {load_model(path).digest}"

    assert plot(catalog, rescored, tmp_path) == 0
    assert expected in get_texts(figures[-1])
    assert plot(catalog, skipped, tmp_path) == 0
    assert skipped["probability"] < 0.01
    expected = f"{skipped['probability']:.3f} with weights {load_model().digest}"
    assert get_texts(figures[-1])[-1].endswith(expected)

    moved = path.rename(tmp_path / "moved.npz")
    assert plot(catalog, rescored, tmp_path) == 1
    assert "give their file with --model" in capsys.readouterr().err
    assert plot(catalog, skipped, tmp_path, f"--model={moved}") == 0
    assert get_texts(figures[-1])[-1].endswith(
        f"not those that gave probability {skipped['probability']:.3f}"
    )
