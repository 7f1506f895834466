"""Model files, and the layers that can be chosen."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit

from reprocess.errors import ReprocessError
from reprocess.inference.classifier.network import Classifier
from reprocess.inference.model import SHIPPED_WEIGHTS_DIRECTORY, Model, load_model
from reprocess.inference.runtime import Weights, save_weights
from reprocess.inference.settings import PAPER_BRANCHES, PRIOR_ODDS
from reprocess.training.classifier_training import calibrate
from reprocess.training.settings import TrainSettings


class PickleCanary:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_the_shipped_weights_are_small():
    assert sum(file.stat().st_size for file in SHIPPED_WEIGHTS_DIRECTORY.iterdir()) < 5e6


def test_a_beam_with_no_events_does_not_import_tensorflow():
    script = """
import sys, numpy as np
from reprocess.inference.classify import classify_events
from reprocess.inference.model import load_model
from reprocess.inference.settings import ClassifySettings
from reprocess.search.events import EVENT
model = load_model()
found = classify_events(None, np.zeros(0, EVENT), model, ClassifySettings())
assert len(model.compute_probability(found.features, np.zeros((0, 13)))) == 0 and model.digest
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_digest_follows_the_weights_and_not_the_file(tmp_path):
    shipped, path = load_model(), tmp_path / "any name"
    save_weights(path, shipped.weights)
    assert load_model(path).digest == shipped.digest
    old = shipped.weights["classifier"]
    changed = Weights(old.config, [array + 1e-3 for array in old.arrays])
    save_weights(path, shipped.weights | {"classifier": changed})
    assert load_model(path).digest != shipped.digest


def test_format_1_model_opens_whole(tmp_path):
    """The file is written here in the layout of format 1, independently of `save_weights`."""
    shipped, arrays, networks = load_model(), {}, {}
    for name, weights in shipped.weights.items():
        config = weights.config | {"trained_on": ["P268/a"]}
        networks[name] = {"config": config, "arrays": len(weights.arrays)}
        arrays |= {f"{name}/{index}": array for index, array in enumerate(weights.arrays)}
    index = json.dumps({"format_version": 1, "networks": networks})
    np.savez(tmp_path / "old.npz", index=index, **arrays)
    model = load_model(tmp_path / "old.npz")
    for name, weights in shipped.weights.items():
        assert model.weights[name].config == networks[name]["config"]
        np.testing.assert_equal(model.weights[name].arrays, weights.arrays)
    np.testing.assert_equal(
        model.classifier.export_weights().arrays, shipped.weights["classifier"].arrays
    )


def test_digest_of_format_1_is_unchanged():
    """Catalogues are bound to it. The expected value is from the release that wrote format 1."""
    config = {"architecture": "slim", "branches": ["fit"]}
    assert Model({"classifier": Weights(config, [np.arange(3.0)])}).digest == "a9fd199c7acbd5c0"


@pytest.mark.parametrize("kind", ["pickle", "object array"])
def test_loading_runs_no_code(tmp_path, kind):
    path, marker = tmp_path / "model.npz", tmp_path / "sprung"
    if kind == "pickle":
        path.write_bytes(pickle.dumps(PickleCanary(marker)))
    else:
        np.savez(path, index=np.array(PickleCanary(marker), object))
    with pytest.raises(ReprocessError, match="not a model file"):
        load_model(path)
    assert not marker.exists()


@pytest.mark.parametrize("length", [0, 10, 100_000])
def test_a_truncated_model_is_refused(tmp_path, length):
    path = tmp_path / "model.npz"
    path.write_bytes((SHIPPED_WEIGHTS_DIRECTORY / "classifier.npz").read_bytes()[:length])
    with pytest.raises(ReprocessError, match="not a model file"):
        load_model(path)


def test_invalid_model_files_are_reported(tmp_path):
    np.savez(tmp_path / "newer.npz", index=json.dumps({"format_version": 3}))
    with pytest.raises(ReprocessError, match="format 3"):
        load_model(tmp_path / "newer.npz")
    np.save(tmp_path / "array.npy", np.zeros(3))
    with pytest.raises(ReprocessError, match="not a model file"):
        load_model(tmp_path / "array.npy")
    with pytest.raises(ReprocessError, match="no sweep network"):
        load_model(SHIPPED_WEIGHTS_DIRECTORY / "classifier.npz")
    weights = load_model().weights
    short = Weights(weights["classifier"].config, weights["classifier"].arrays[:-1])
    save_weights(tmp_path / "short.npz", weights | {"classifier": short})
    with pytest.raises(ReprocessError, match="do not fit"):
        _ = load_model(tmp_path / "short.npz").classifier


def test_the_papers_layers_have_the_sizes_that_follow_from_its_code():
    networks = Classifier("connor", PAPER_BRANCHES).networks
    convolutions = 2 * ((25 + 1) * 32 + (25 * 32 + 1) * 64)
    profile = (3 + 1) * 64 + (3 * 64 + 1) * 64 + (3 * 64 + 1) * 128 + (3 * 128 + 1) * 128
    beams = (13 + 1) * 32 + (32 + 1) * 32
    normalised = 5 * 13 * 64 + 22 * 13 * 64 + 32
    dense = (normalised + 128 + 1) * 256 + (256 + 1) * 2
    expected = convolutions + profile + beams + 4 * normalised + dense
    assert networks.body.count_params() + networks.head.count_params() == expected


@pytest.mark.parametrize(
    ("branches", "message"), [(("beams",), "besides beams"), (("spectra",), "choose from")]
)
def test_branches_are_checked(branches, message):
    with pytest.raises(ReprocessError, match=message):
        TrainSettings(branches=branches)


def test_calibration_is_independent_of_class_balance():
    rng = np.random.default_rng(0)
    is_burst = rng.uniform(size=40_000) < 0.1
    evidence = rng.normal(np.where(is_burst, 1, -1))  # its log likelihood ratio is twice itself
    slope, offset = calibrate(5 * evidence + 1, is_burst)
    truth = expit(2 * evidence + np.log(PRIOR_ODDS))
    np.testing.assert_allclose(expit(slope * (5 * evidence + 1) + offset), truth, atol=0.03)
