"""Train the sweep network, from a seed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import trange

from reprocess.errors import ReprocessError
from reprocess.inference.runtime import Weights, import_keras, import_tensorflow, seed_training
from reprocess.inference.saliency import zhang_network
from reprocess.inference.saliency.sweep_network import STAGES, build_network, prepare_input
from reprocess.inference.saliency.sweep_view import BINS
from reprocess.preprocess.pyramid import Pyramid
from reprocess.training.sweep_examples import (
    BURST,
    NO_BURST,
    BackgroundSampler,
    draw_broad_example,
    draw_zhang_example,
)

STEPS = {"compact": 14_000, "zhang": 8000}  # zhang: the number of segments in the paper
FINE_TUNING_STEPS = 2500
BATCH_SIZE = {"compact": 32, "zhang": 8}
LEARNING_RATE = 2e-3
SNR_MIN = 7.0  # of the training bursts, once the curriculum has ended
INITIAL_SNR_MIN = 18.0  # bright bursts give the untrained network a usable gradient
CURRICULUM_RATE = 20  # the minimum S/N falls to SNR_MIN in the first 1/20 of the steps


def train_sweep(
    seed: int,
    steps: int | None = None,
    architecture: str = "compact",
    recipe: str = "broad",
    pyramids: Sequence[Pyramid] = (),
    start: Weights | None = None,
) -> Weights:
    """Train on bursts added to `pyramids`, or to simulated data if there are none.

    `start` gives the initial weights, if its architecture is the same.
    """
    if recipe not in ("broad", "zhang"):
        raise ReprocessError(f"recipe must be 'broad' or 'zhang', not {recipe!r}")
    seed_training(seed)
    layers = build_network(architecture)
    if start is not None and start.config["architecture"] != architecture:
        start = None
    if start is not None:
        start.load_into(layers)
    elif architecture == "compact":
        _initialise_track_filters(layers)
    steps = steps or (STEPS[architecture] if start is None else FINE_TUNING_STEPS)
    train_step = build_train_step(
        layers, build_optimiser(architecture, steps, from_scratch=start is None)
    )

    bins = zhang_network.BINS if "zhang" in (architecture, recipe) else BINS
    backgrounds = BackgroundSampler(np.random.default_rng(seed), bins, pyramids)
    for step in (progress := trange(steps, desc="sweep network", disable=None)):
        curriculum = max(1 - CURRICULUM_RATE * step / steps, 0) if start is None else 0
        snr_min = SNR_MIN + curriculum * (INITIAL_SNR_MIN - SNR_MIN)
        batch = [
            draw_zhang_example(backgrounds)
            if recipe == "zhang"
            else draw_broad_example(backgrounds, snr_min)
            for _ in range(BATCH_SIZE[architecture])
        ]
        images, labels = (np.stack(part) for part in zip(*batch, strict=True))
        if architecture == "zhang":  # one label for the whole segment
            labels = labels.max(axis=1, keepdims=True)
        loss = float(train_step(prepare_input(images, architecture), labels))
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    config = {"architecture": architecture, "recipe": recipe, "seed": seed, "steps": steps}
    return Weights(config, layers.get_weights())


def build_optimiser(architecture: str, steps: int, from_scratch: bool) -> Any:
    optimizers = import_keras().optimizers
    if architecture == "zhang":
        return optimizers.SGD(zhang_network.LEARNING_RATE)
    peak = LEARNING_RATE if from_scratch else LEARNING_RATE / 4
    rate = optimizers.schedules.CosineDecay(
        0.0, steps, warmup_target=peak, warmup_steps=steps // 50
    )
    return optimizers.Adam(rate, global_clipnorm=2.0)


def build_train_step(layers: Any, optimiser: Any) -> Callable[[np.ndarray, np.ndarray], Any]:
    """The loss requires a high logit in some cell near a burst, and low ones in all far cells."""
    tf = import_tensorflow()
    optimiser.build(layers.trainable_variables)

    @tf.function(autograph=False)
    def train_step(images: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = layers(images, training=True)
            near = tf.reduce_logsumexp(tf.where(labels == BURST, logits, -1e4), axis=1)
            far = tf.reduce_logsumexp(tf.where(labels == NO_BURST, logits, -1e4), axis=1)
            missed = tf.where(tf.reduce_any(labels == BURST, axis=1), tf.nn.softplus(-near), 0.0)
            loss = tf.reduce_mean(missed + tf.nn.softplus(far))
            penalised = loss + sum(layers.losses)
        optimiser.apply(tape.gradient(penalised, layers.trainable_variables))
        return loss

    return train_step


def _initialise_track_filters(layers: Any) -> None:
    """Initialise most filters as track segments of increasing slope, to speed up convergence."""
    *kernels, last, bias = layers.get_weights()
    kernels[0] = kernels[0].transpose(2, 1, 0, 3)  # to (rows, bins, in, out), like the others
    row_step = bin_step = 1
    slopes_in = None
    for kernel, (filters, rows, bins, pool) in zip(kernels, STAGES, strict=True):
        slopes = np.linspace(0.05, 1.5, filters * 3 // 4)  # bins per row of the view
        delays = (np.arange(rows) - (rows - 1) / 2)[:, None] * slopes * row_step / bin_step
        off_track = (np.arange(bins) - bins // 2)[:, None, None] - delays[:, None, None]
        tracks = np.exp(-0.5 * (off_track / 0.7) ** 2)
        if slopes_in is not None:  # join the pieces that have the same slope
            spacing = slopes_in[1] - slopes_in[0]
            tracks = tracks * np.exp(-0.5 * ((slopes_in[:, None] - slopes) / spacing) ** 2)
        tracks -= tracks.mean(axis=(0, 1, 2))
        tracks /= np.sqrt((tracks**2).sum(axis=(0, 1, 2)))
        kernel -= kernel.mean(axis=(0, 1, 2))
        kernel[..., : len(slopes)] *= 0.1
        kernel[:, :, : tracks.shape[2], : len(slopes)] += tracks
        row_step, bin_step, slopes_in = row_step * rows, bin_step * pool, slopes
    last[:] = 0
    last[0, 0, : len(slopes)] = 0.05
    layers.set_weights([kernels[0].transpose(2, 1, 0, 3), *kernels[1:], last, bias - 5])
