"""The shipped weights, on data that they were not trained on."""

from dataclasses import replace

import numpy as np
import pytest

from reprocess.formats.files import open_observation
from reprocess.inference import classify
from reprocess.inference.classifier.network import build_single_beam_snr
from reprocess.inference.classify import classify_events
from reprocess.inference.model import load_model
from reprocess.inference.settings import ClassifySettings
from reprocess.search.beam_search import search_beam
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.interference import Interference
from reprocess.simulate.noise import simulate
from reprocess.training.evaluation import ConfusionMatrix, score_examples
from reprocess.training.examples import Examples
from reprocess.training.simulated_examples import simulate_scene_examples

SNRS = [12, 40, 20, 150, 15]


@pytest.fixture(scope="module")
def found():
    bursts = [Burst(3 + 5 * i, 200 + 100 * i, 4, snr) for i, snr in enumerate(SNRS)]
    impulses = Interference(impulses_per_minute=20)
    found = search_beam(simulate(backends.survey(30, 1e-3, nbits=8), 1, impulses, bursts))
    assert (~found.events["low_dm"]).sum() == len(SNRS) < len(found.events)
    return found


@pytest.fixture(scope="module")
def examined(found):
    return classify_events(found.pyramid, found.events, load_model(), ClassifySettings())


def test_bursts_pass_and_impulses_do_not(found, examined):
    is_burst = ~found.events["low_dm"]
    np.testing.assert_array_equal(examined.columns["probability"] > 0.5, is_burst)
    np.testing.assert_array_equal(examined.columns["dm_saliency"].notna(), is_burst)
    assert ["saliency" in examined.pictures[i] for i in range(len(is_burst))] == list(is_burst)


def test_picture_selection_is_independent_of_batch_size(found, examined, monkeypatch):
    monkeypatch.setattr(classify, "BATCH_SIZE", 3)
    few = classify_events(
        found.pyramid, found.events, load_model(), ClassifySettings(pictures_per_beam=2)
    )
    assert sorted(few.pictures) == list(np.flatnonzero(~found.events["low_dm"])[[1, 3]])
    for i, picture in few.pictures.items():
        np.testing.assert_array_equal(picture["spectrum"], examined.pictures[i]["spectrum"])
    np.testing.assert_allclose(few.columns.probability, examined.columns.probability, atol=1e-4)


@pytest.mark.parametrize(
    ("others", "passes"),
    [
        ([0] * 12, True),
        ([1, 0.9] + [0] * 4 + [0.9] + [0] * 5, True),  # a patch of four
        ([30, 2, 1, 1, 1, 1] + [1] * 6, True),  # a side lobe of a very bright source
        ([1] * 12, False),  # a peryton
        ([0.08, 0.05, 0.03] + [0] * 3 + [0.1, 0.06, 0.02] + [0] * 3, True),  # noise
    ],
)
def test_probability_depends_on_the_other_beams(found, examined, others, passes):
    is_burst = ~found.events["low_dm"]
    beam_snr = found.events["snr"][is_burst, None] * [1, *others]
    probability = load_model().compute_probability(examined.features[is_burst], beam_snr)
    assert list(probability > 0.5) == [passes] * len(SNRS)


def test_a_very_bright_burst_passes_though_every_beam_sees_it(found, examined):
    brightest = np.flatnonzero(~found.events["low_dm"])[[3]]
    beam_snr = build_single_beam_snr(found.events["snr"][brightest])
    beam_snr[:, 1:] = np.linspace(20, 8, 12)
    assert load_model().compute_probability(examined.features[brightest], beam_snr) > 0.5


def test_a_faint_signal_in_every_beam_does_not_pass(found, examined):
    faintest = np.flatnonzero(~found.events["low_dm"])[[0]]
    beam_snr = np.array([[7.5, 6.5, 6, 5, 5, 4, 3.5, 6, 5.5, 5, 5, 4.5, 3]])
    assert load_model().compute_probability(examined.features[faintest], beam_snr) < 0.5


def test_backends_outside_the_training_set():
    headers = [
        backends.askap(70),
        replace(backends.filterbank(70, 1500, -1.5, 192, 1e-3, 2), backend="other"),
    ]
    examples = Examples.join(
        [simulate_scene_examples(7, i, header) for i, header in enumerate(headers)]
    )
    classifier = load_model().classifier
    confusion = ConfusionMatrix.from_scores(score_examples(classifier, examples))
    assert confusion.bursts_passed > 60
    assert confusion.recall > 0.96
    false = examples[~examples.is_burst]
    assert len(false) > 30
    assert (
        classifier.compute_probability(classifier.compute_features(false.cutouts), false.beam_snr)
        > 0.5
    ).mean() < 0.15


def test_a_real_burst_narrower_than_its_channels_smearing_passes(real_data):
    found = search_beam(open_observation(real_data / "arecibo/frb121102.fil"))
    scored = classify_events(found.pyramid, found.events, load_model(), ClassifySettings())
    assert found.events["dm"][scored.columns.probability > 0.9] == pytest.approx([565], abs=2)


@pytest.mark.parametrize(
    ("name", "n_passed"),
    [
        ("askap/28.fits", 1),
        ("askap/29.fil", 1),
        ("made/coherent.sf", 6),
        ("made/close-pairs.fil", 6),
        ("made/dropouts.fil", 5),
        ("pathfinder/impulse.fil", 0),
        ("pathfinder/one_bit.fil", 0),
        ("parkes-uwl/parkes_4bit.sf", 0),
        ("parkes-uwl/parkes_8bit_1.fil", 0),
    ],
)
def test_real_files(real_data, name, n_passed):
    found = search_beam(open_observation(real_data / name))
    settings = ClassifySettings(pictures_per_beam=0)
    probability = classify_events(
        found.pyramid, found.events, load_model(), settings
    ).columns.probability
    probability = probability[~found.events["low_dm"]]
    assert (probability > 0.5).sum() == (probability > 0.99).sum() == n_passed
