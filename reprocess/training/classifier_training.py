"""Train the multi-input classifier, from a seed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from tqdm import trange

from reprocess.errors import ReprocessError
from reprocess.inference.classifier.network import Classifier, encode_beam_snr
from reprocess.inference.runtime import import_keras, import_tensorflow, seed_training
from reprocess.inference.settings import PRIOR_ODDS
from reprocess.training.augmentation import augment_cutouts, convert_to_impulses
from reprocess.training.beam_snr import augment_beam_snr
from reprocess.training.examples import BACKGROUND, LABELLED, Examples
from reprocess.training.settings import TrainSettings

BATCH_SIZE = {"slim": 128, "connor": 32}
STEPS = {"slim": 24000, "connor": 1000}
FINE_TUNING_STEPS = {"slim": 2000, "connor": 250}  # when starting from trained weights
LEARNING_RATE = {"slim": 3e-3, "connor": 3e-4}
CALIBRATION_FRACTION = 0.1  # of the pointings; two parameters need few
LABEL_WEIGHT = 10.0  # relative sampling weight of labels and background events, which are scarce
EASY_WEIGHT = 0.3  # that of a low_dm or synthetic negative, which is quickly learnt
MIN_GROUP_SIZE = 40  # examples; only larger groups of one pointing are downweighted
SLOPE_PENALTY, OFFSET_PENALTY = 8, 2  # Gaussian priors on the calibration, of σ 0.25 and 0.5


def train_classifier(
    groups: Sequence[Examples], settings: TrainSettings, seed: int, start: Classifier | None = None
) -> Classifier:
    """Train on most of each group's pointings, and calibrate the probabilities on the rest.

    If `start` has the layers that `settings` specify, it is fine-tuned at a lower learning rate.
    """
    seed_training(seed)
    rng = np.random.default_rng(seed)
    architecture, branches = settings.architecture, settings.chosen_branches
    peak_rate, steps = LEARNING_RATE[architecture], STEPS[architecture]
    if start and start.architecture == architecture and set(start.branches) == set(branches):
        classifier = Classifier.from_weights(start.export_weights())
        peak_rate, steps = peak_rate / 4, FINE_TUNING_STEPS[architecture]
    else:
        classifier = Classifier(architecture, branches)

    splits = [examples.split(CALIBRATION_FRACTION, seed) for examples in groups]
    training_set, held_out = (Examples.join([split[side] for split in splits]) for side in (0, 1))
    if "fit" not in branches:  # no other branch has the DM as input
        training_set = training_set[~training_set.table["low_dm"]]
    if training_set.is_burst.all() or not training_set.is_burst.any():
        raise ReprocessError(
            f"training needs both bursts and false triggers, and has {training_set.is_burst.sum()} "
            f"and {(~training_set.is_burst).sum()}: give it more data or more --scenes"
        )
    steps = settings.steps or steps
    train_step = _build_train_step(classifier, peak_rate, steps)
    sampling_weights = _compute_sampling_weights(training_set)
    for _ in (progress := trange(steps, desc="classifier", disable=None)):
        rows = rng.choice(len(training_set), BATCH_SIZE[architecture], p=sampling_weights)
        beam_snr, is_burst = training_set.beam_snr[rows], training_set.is_burst[rows]
        if "beams" in branches:
            beam_snr, is_burst = augment_beam_snr(beam_snr, is_burst, rng)
        cutouts = augment_cutouts(training_set.cutouts[rows], rng)
        if "fit" in branches:
            cutouts, is_burst = convert_to_impulses(cutouts, is_burst, rng)
        loss = train_step(
            classifier.compute_inputs(cutouts), encode_beam_snr(beam_snr), is_burst.astype(np.int32)
        )
        progress.set_postfix(loss=f"{float(loss):.3f}", refresh=False)

    classifier.calibration, held_out = (1.0, 0.0), held_out.select_contested()
    logits = classifier.compute_log_odds(
        classifier.compute_features(held_out.cutouts), held_out.beam_snr
    )
    classifier.calibration = calibrate(logits, held_out.is_burst)
    return classifier


def calibrate(logits: np.ndarray, is_burst: np.ndarray) -> tuple[float, float]:
    """The slope and offset that make `logits` the log odds of a burst, at PRIOR_ODDS.

    The network was trained at even odds. Weak regularisation toward the identity keeps the fit
    finite if a class is scarce or the classes are separable.
    """
    class_sizes = np.bincount(is_burst, minlength=2)
    weight = class_sizes.min() / class_sizes[is_burst.astype(int)]
    sign = np.where(is_burst, -1, 1)

    def compute_cost(parameters: np.ndarray) -> float:
        slope, offset = parameters
        log_loss = np.logaddexp(0, sign * (slope * logits + offset))
        return weight @ log_loss + SLOPE_PENALTY * (slope - 1) ** 2 + OFFSET_PENALTY * offset**2

    slope, offset = minimize(compute_cost, [1.0, 0.0]).x
    return float(slope), float(offset + np.log(PRIOR_ODDS))


def _compute_sampling_weights(examples: Examples) -> np.ndarray:
    """Sample both classes equally, and limit the weight of a pointing with many events."""
    table = examples.table
    importance = np.select(
        [table["kind"].isin([LABELLED, BACKGROUND]), examples.is_easy],
        [LABEL_WEIGHT, EASY_WEIGHT],
        1,
    )
    group_size = table.groupby(["pointing", "is_burst", importance])["snr"].transform("size")
    weight = importance / np.sqrt(group_size.clip(lower=MIN_GROUP_SIZE))
    return (weight / weight.groupby(table["is_burst"]).transform("sum") / 2).to_numpy()


def _build_train_step(classifier: Classifier, peak_rate: float, steps: int) -> Callable[..., Any]:
    tf, optimizers = import_tensorflow(), import_keras().optimizers
    body, head = classifier.networks.body, classifier.networks.head
    variables = body.trainable_variables + head.trainable_variables
    rate = optimizers.schedules.CosineDecay(
        0.0, steps, warmup_target=peak_rate, warmup_steps=steps // 30
    )
    optimiser = optimizers.AdamW(rate, weight_decay=0.05, global_clipnorm=1.0)
    optimiser.build(variables)

    @tf.function(autograph=False)
    def train_step(views: Any, beams: Any, is_burst: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = head([body(views, training=True), beams], training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(is_burst, logits))
        optimiser.apply(tape.gradient(loss, variables), variables)
        return loss

    return train_step
