"""Training with no labels and no raw data, from stored background events and injections."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import reprocess
from reprocess.cli.main import main
from reprocess.formats.sigproc import write_sigproc
from reprocess.inference.model import load_model
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from reprocess.training import stored_examples
from tests.pipeline.inline import run_inline

DURATION_S = 60
RADAR_TIMES_S = np.arange(2, 58, 4)


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    """A narrowband radar sweeps upward, so it passes for a burst in the background search."""
    root = tmp_path_factory.mktemp("unlabelled")
    (root / "data").mkdir()
    for index in range(3):
        header = backends.survey(DURATION_S, 1e-3, start_s=1000.0 * index, backend="")
        radar = [Burst(time_s, -100, 8, 15, band_mhz=(1300, 1380)) for time_s in RADAR_TIMES_S]
        write_sigproc(root / "data" / f"{index}.fil", simulate(header, index, bursts=radar))
    run_inline(root / "data", catalog=root / "catalog", background_fraction=1, inject_fraction=1)
    for row in reprocess.query(root / "catalog", "SELECT path, store FROM files").itertuples():
        Path(row.path).unlink()
        shutil.rmtree(row.store, ignore_errors=True)
    return root / "catalog"


def test_background_events_are_false_and_injections_are_bursts(catalog):
    table = stored_examples.query_calibration_examples(catalog, 0)
    assert (table["is_burst"] == table["id"].str.startswith("inj-")).all()
    assert (~table["is_burst"]).sum() >= 3 * len(RADAR_TIMES_S) - 2
    assert sum(map(len, stored_examples.load_examples(catalog, table))) == len(table)
    hours = stored_examples.query_background_hours(catalog, table["pointing"].unique()[:2])
    assert hours == pytest.approx(2 * DURATION_S / 3600, rel=0.05)


def test_training_cuts_the_false_alarms_of_a_held_out_pointing(catalog, tmp_path, capsys):
    model = tmp_path / "mine.npz"
    options = ["--networks", "classifier", "--scenes", "0", "--steps", "80", "--output", str(model)]
    assert main(["train", "--catalog", str(catalog), *options]) == 0
    line = re.search(r"false alarms at probability.*", capsys.readouterr().out).group()
    (old_rate, old_count), (_, new_count) = np.array(re.findall(r"(\S+) \((\d+)\)", line), float)
    assert old_rate == pytest.approx(old_count * 3600 / DURATION_S, rel=0.05)
    assert old_count >= 10 and new_count <= old_count / 5
    assert len(load_model(model).weights["classifier"].config["trained_on"]) == 2


def test_a_format_1_catalogue_has_no_calibration_examples(tmp_path):
    catalog = shutil.copytree(Path(__file__).parents[1] / "catalog/format1", tmp_path / "old")
    pointings = reprocess.query(catalog, "SELECT pointing FROM files")["pointing"]
    assert stored_examples.query_calibration_examples(catalog, 0).empty
    assert stored_examples.query_background_hours(catalog, pointings) == 0
    table = stored_examples.query_candidate_examples(catalog, pointings)
    assert set(table["kind"]) == {"", "labelled"}
