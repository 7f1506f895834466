import numpy as np
import pytest

from reprocess.errors import ReprocessError
from reprocess.inference.model import load_model
from reprocess.inference.runtime import Weights, import_tensorflow, seed_training
from reprocess.inference.saliency.sweep_network import SweepNetwork, build_network, prepare_input
from reprocess.preprocess.pyramid import Pyramid
from reprocess.simulate import backends
from reprocess.simulate.noise import simulate
from reprocess.training.sweep_examples import (
    BURST,
    BackgroundSampler,
    draw_broad_example,
    draw_zhang_example,
)
from reprocess.training.sweep_training import build_optimiser, build_train_step, train_sweep


def examples(make, n, bins=256):
    backgrounds = BackgroundSampler(np.random.default_rng(99), bins, ())
    images, labels = zip(*(make(backgrounds) for _ in range(n)), strict=True)
    return np.array(images), np.array(labels).max(axis=1) == BURST


def compute_roc_area(network, images, has_burst):
    scores = network.score(images)
    return np.mean(scores[has_burst, None] > scores[~has_burst])


@pytest.mark.long
def test_a_short_training_finds_bright_bursts():
    images, has_burst = examples(lambda backgrounds: draw_broad_example(backgrounds, 20), 100)
    assert compute_roc_area(SweepNetwork(train_sweep(0, steps=60)), images, has_burst) > 0.9


def test_fine_tuning_is_repeatable_and_starts_from_the_given_weights():
    pyramids = [Pyramid(simulate(backends.survey(1), 1))]
    start = load_model().weights["sweep"]
    first, second = (train_sweep(5, 2, pyramids=pyramids, start=start) for _ in range(2))
    assert all(np.array_equal(a, b) for a, b in zip(first.arrays, second.arrays, strict=True))
    assert 0 < abs(first.arrays[0] - start.arrays[0]).max() < 0.01


def test_training_does_not_run_autograph(monkeypatch):
    """Its parser prints deprecation warnings on Python 3.14."""
    tf, options = import_tensorflow(), []
    function = tf.function
    monkeypatch.setattr(tf, "function", lambda *a, **k: options.append(k) or function(*a, **k))
    build_train_step(build_network("compact"), build_optimiser("compact", 1, from_scratch=True))
    assert [each.get("autograph") for each in options] == [False]


def test_unknown_names_are_refused():
    with pytest.raises(ReprocessError, match="compact"):
        train_sweep(0, architecture="large")
    with pytest.raises(ReprocessError, match="broad"):
        train_sweep(0, recipe="narrow")


def test_zhangs_layers_are_the_papers():
    network = build_network("zhang")
    assert [tuple(w.shape) for w in network.trainable_weights if len(w.shape) > 1] == [
        (1, 1, 1, 8),
        (9, 9, 1, 32),
        (9, 9, 40, 128),
        (9, 9, 128, 256),
        (9, 9, 256, 512),
        (6 * 32 * 512, 512),
        (512, 8),
        (8, 2),
    ]


@pytest.mark.long
def test_compact_network_learns_zhangs_recipe():
    network = SweepNetwork(train_sweep(0, steps=300, recipe="zhang"))
    area = compute_roc_area(network, *examples(draw_zhang_example, 400, 512))
    print(f"area under the curve, on new segments: {area:.3f}")
    assert area > 0.8


@pytest.mark.long
def test_zhangs_network_learns_a_batch_of_their_recipe():
    images, has_burst = examples(draw_zhang_example, 20, 512)
    chosen = np.r_[np.flatnonzero(has_burst)[:2], np.flatnonzero(~has_burst)[:2]]
    seed_training(0)
    layers = build_network("zhang")
    train_step = build_train_step(layers, build_optimiser("zhang", 40, from_scratch=True))
    batch = prepare_input(images[chosen], "zhang"), has_burst[chosen, None].astype(int)
    losses = [float(train_step(*batch)) for _ in range(40)]
    print("losses:", np.round(losses, 3))
    network = SweepNetwork(Weights({"architecture": "zhang"}, layers.get_weights()))
    assert compute_roc_area(network, images[chosen], has_burst[chosen]) == 1
    assert np.mean(losses[-5:]) < np.mean(losses[:5])


@pytest.mark.long
def test_zhangs_network_serves_for_maps_and_for_scans():
    network = SweepNetwork(train_sweep(0, 1, "zhang", "zhang"))
    image = np.random.default_rng(0).standard_normal((96, 256), np.float32)
    assert network.scan(np.tile(image, 4))[0].tolist() == [256, 512, 768]
    shares = network.compute_integrated_gradients(image)
    assert shares.shape == image.shape
    assert shares[image > 0].any()
    assert not shares[image < 0].any()  # black pixels are the start of the path
