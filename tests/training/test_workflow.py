"""`reprocess train`, `evaluate` and `rescore`, on a small collection of three pointings."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import reprocess
from reprocess.catalog.storage import layout
from reprocess.cli.main import main
from reprocess.formats.sigproc import write_sigproc
from reprocess.inference.model import load_model
from reprocess.inference.runtime import Weights, save_weights
from reprocess.pipeline.settings import read_settings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.interference import Interference
from reprocess.simulate.noise import simulate
from reprocess.training.catalog_examples import CatalogExamples, search_sample
from reprocess.training.examples import LABELLED
from reprocess.training.settings import ExampleSettings
from reprocess.training.workflow import evaluate_model
from tests.catalog.factories import set_label

PICTURES_PER_BEAM = 8
QUICK_OPTIONS = ["--bursts", 30, "--scenes", 0]


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def read_candidates(catalog):
    return reprocess.query(catalog, "SELECT * FROM candidates ORDER BY file, time_s")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """Each pointing has one burst, impulses, and a patchy transmitter that passes for a burst."""
    root = tmp_path_factory.mktemp("learning")
    (root / "data").mkdir()
    for i in range(3):
        header = backends.survey(20, 1e-3, nbits=8, start_s=1000.0 * i)
        transmitter = [Burst(t, 60, 8, 30, band_mhz=(1300, 1380)) for t in (8, 12, 16)]
        bursts = [Burst(3, 500, 4, 25), *transmitter]
        observation = simulate(header, i, Interference(impulses_per_minute=30), bursts)
        write_sigproc(root / "data" / f"{i}.fil", observation)
    options = {
        "catalog": root / "catalog",
        "pictures_per_beam": PICTURES_PER_BEAM,
        "inject_fraction": 0,
        "background_fraction": 0,
    }
    search_sample([root / "data"], read_settings(options), ExampleSettings())
    assert read_candidates(root / "catalog")["accepted"].sum() == 12
    return SimpleNamespace(data=root / "data", catalog=root / "catalog")


@pytest.fixture
def catalog(searched, tmp_path):
    return shutil.copytree(searched.catalog, tmp_path / "catalog")


def test_negatives_are_false_triggers_and_labels_but_never_accepted_bursts(catalog):
    rows = read_candidates(catalog)
    accepted = rows[rows["accepted"]]
    set_label(catalog, accepted["candidate_id"].iloc[0], "burst")
    set_label(catalog, accepted["candidate_id"].iloc[1], "interference")
    examples = CatalogExamples(catalog, ExampleSettings(bursts=30)).build_examples()
    table = examples.table
    expected = [*rows["snr"][~rows["accepted"] & rows["has_pictures"]], accepted["snr"].iloc[1]]
    assert sorted(table["snr"][~examples.is_burst]) == sorted(expected)
    assert list(table["snr"][table["is_burst"] & (table["kind"] == LABELLED)]) == [
        accepted["snr"].iloc[0]
    ]
    assert 20 < examples.is_burst.sum() <= 31
    for seed in range(6):
        training_set, held_out = examples.split(0.2, seed, min_count=1)
        assert held_out.table["pointing"].nunique() == 1
        assert set(held_out.table["pointing"]).isdisjoint(training_set.table["pointing"])
        assert (training_set.table["kind"] == LABELLED).sum() == 2


@pytest.mark.long
def test_labels_generalise_to_a_held_out_pointing(catalog, tmp_path, capsys):
    rows, model = read_candidates(catalog), tmp_path / "mine.npz"
    for name in rows["candidate_id"][rows["accepted"] & (rows["dm"] < 200)]:
        set_label(catalog, name, "interference")
    options = ["--steps", 80, "--sweep-steps", 2, "--output", model, *QUICK_OPTIONS]
    assert run_command("train", "--catalog", catalog, *options) == 0
    report = capsys.readouterr().out
    assert "Pointings held out: 1\n" in report and "cannot be compared" in report
    assert len(load_model(model).weights["classifier"].config["trained_on"]) == 2
    sweeps = (each.weights["sweep"].arrays[0] for each in (load_model(), load_model(model)))
    assert not np.array_equal(*sweeps)

    assert run_command("rescore", "--catalog", catalog, "--model", model) == 0
    n_without = (~rows["has_pictures"]).sum()
    assert n_without > 0
    assert (
        f"Rescored {3 * PICTURES_PER_BEAM} candidates; {n_without} had no"
        in capsys.readouterr().out
    )
    after = read_candidates(catalog)
    assert list(after["dm"][after["accepted"]]) == pytest.approx([500] * 3, abs=5)
    assert layout.read_description(catalog)["settings"]["weights"] == load_model(model).digest

    plot = tmp_path / "recall.png"
    assert run_command("evaluate", catalog, "--model", model, "--output", plot, *QUICK_OPTIONS) == 0
    passed, rejected = re.search(r"false triggers +(\d+) +(\d+)", capsys.readouterr().out).groups()
    assert int(passed) == 0
    assert 3 <= int(rejected) < 6  # the transmitter's pulses, in the one unseen pointing alone
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_pointings_named_by_a_format_1_model_are_excluded(catalog):
    first, *others = read_candidates(catalog)["pointing"].unique()
    excluded = [f"data/{name}" for name in others]
    examples = CatalogExamples(catalog, ExampleSettings(bursts=3), excluded).build_examples()
    assert set(examples.table["pointing"]) == {first}


def test_rescoring_with_the_same_model_changes_nothing(catalog):
    before = read_candidates(catalog)
    assert run_command("rescore", "--catalog", catalog) == 0
    after = read_candidates(catalog)
    np.testing.assert_allclose(after.pop("probability"), before.pop("probability"), atol=1e-4)
    assert after.equals(before)


def test_incompatible_model_leaves_the_catalogue_unchanged(catalog, tmp_path, capsys):
    weights = load_model().weights
    broken = Weights(weights["classifier"].config, weights["classifier"].arrays[1:])
    save_weights(tmp_path / "broken.npz", weights | {"classifier": broken})
    before = layout.read_description(catalog)
    assert run_command("rescore", "--catalog", catalog, "--model", tmp_path / "broken.npz") == 1
    assert "do not fit" in capsys.readouterr().err
    assert layout.read_description(catalog) == before


def test_training_on_a_collection_is_repeatable_with_chosen_branches(searched, tmp_path):
    options = [
        "--networks",
        "classifier",
        "--branches",
        "profile,fit",
        "--steps",
        5,
        *QUICK_OPTIONS,
    ]
    models = [tmp_path / "a.npz", tmp_path / "b.npz"]
    for model in models:
        assert run_command("train", searched.data / "0.fil", "--output", model, *options) == 0
    first, second = map(load_model, models)
    assert first.digest == second.digest != load_model().digest
    assert first.classifier.branches == ("profile", "fit")


def test_training_does_not_overwrite_raw_data(searched, capsys):
    assert run_command("train", "--output", searched.data / "0.fil") == 1
    assert "cannot write to" in capsys.readouterr().err


@pytest.mark.long
def test_the_papers_layers_learn_to_rank_bursts_above_false_triggers(tmp_path):
    model = tmp_path / "connor.npz"
    options = ["--networks", "classifier", "--architecture", "connor", "--steps", 200]
    assert run_command("train", "--output", model, "--scenes", 15, *options) == 0
    scored = evaluate_model([], read_settings({"model": model}), ExampleSettings(scenes=4))
    bursts, false = (scored["probability"][scored["is_burst"] == k] for k in (True, False))
    assert (bursts.to_numpy()[:, None] > false.to_numpy()).mean() > 0.85  # area under the ROC curve
