"""The sweep network, which looks for a burst in data that is not dedispersed."""

from functools import partial
from typing import Any

import numpy as np

from reprocess.errors import ReprocessError
from reprocess.inference.runtime import Weights, import_keras, import_tensorflow
from reprocess.inference.saliency import zhang_network
from reprocess.inference.saliency.sweep_view import ROWS

# Each convolution's filters, the rows that it joins, its length in time, and the pooling after it.
STAGES = ((16, 8, 13, 2), (32, 2, 9, 2), (32, 2, 9, 4), (32, 3, 9, 1))
CELL_BINS = 16  # the compact network gives one logit for this many time bins
CLIP_SIGMA = 3.0  # brighter pixels add no information
PATH_STEPS = 64  # of Gauss-Legendre, in integrated gradients


def build_compact() -> Any:
    """(views, ROWS, bins), in sigma -> the logit that a sweep's middle lies in each cell.

    Each pixel is first compared with the mean of its column. One layer then finds short pieces of
    track in 12 sub-bands, and each later one joins neighbouring sub-bands at a coarser time
    resolution. Every layer is invariant under shifts in time, and only the last has a bias.
    """
    layers = import_keras().layers
    view = import_keras().Input((ROWS, None))
    x = view - import_keras().ops.mean(view, axis=1, keepdims=True)
    # A sub-band's rows go in as channels, for which gradients are more than twice as fast.
    x = layers.Permute((1, 3, 2))(layers.Reshape((ROWS // STAGES[0][1], STAGES[0][1], -1))(x))
    for i, (filters, rows, bins, pool) in enumerate(STAGES):
        shape = {"kernel_size": (rows if i else 1, bins), "strides": (rows if i else 1, 1)}
        x = layers.Conv2D(filters, **shape, padding="same", activation="relu", use_bias=False)(x)
        if pool > 1:
            x = layers.MaxPool2D((1, pool))(x)
    return import_keras().Model(view, layers.Conv2D(1, 1)(x)[:, 0, :, 0])


class SweepNetwork:
    """A trained network of either architecture. Images are (ROWS, bins), in sigma."""

    def __init__(self, weights: Weights) -> None:
        self.architecture = weights.config.get("architecture")
        self.layers = build_network(self.architecture)
        weights.load_into(self.layers)
        nodes, node_weights = np.polynomial.legendre.leggauss(PATH_STEPS)
        self._path = ((nodes + 1) / 2).astype(np.float32), (node_weights / 2).astype(np.float32)
        tf = import_tensorflow()
        images = [tf.TensorSpec((None, ROWS, None), tf.float32)]
        compile_graph = partial(tf.function, input_signature=images, autograph=False)
        self._cell_logits = compile_graph(self.layers)
        self._gradient = compile_graph(self._compute_gradient)
        self._mean_gradient = compile_graph(self._compute_mean_gradient)

    def score(self, images: np.ndarray) -> np.ndarray:
        """The logit that each of a stack of images holds a burst."""
        cells = self._cell_logits(prepare_input(images, self.architecture))
        return np.logaddexp.reduce(cells.numpy(), axis=1)

    def scan(self, strip: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bins along an image of any length, and the logit that a sweep's middle is near each."""
        if self.architecture == "zhang":
            starts = np.arange(
                0, max(strip.shape[1] - zhang_network.BINS // 2, 1), zhang_network.BINS // 2
            )
            logits = [self.score(strip[None, :, s : s + zhang_network.BINS])[0] for s in starts]
            return starts + zhang_network.BINS // 2, np.array(logits)
        cells = self._cell_logits(prepare_input(strip[None], self.architecture)).numpy()[0]
        return np.arange(len(cells)) * CELL_BINS + CELL_BINS // 2, cells

    def compute_integrated_gradients(self, image: np.ndarray) -> np.ndarray:
        """Each pixel's contribution to the change in `score` from a blank image to this one."""
        if self.architecture == "zhang":
            return self.integrate_gradients_by_steps(image)
        inputs = prepare_input(image[None], self.architecture)
        return (inputs * self._mean_gradient(inputs).numpy())[0]

    def integrate_gradients_by_steps(self, image: np.ndarray) -> np.ndarray:
        """The same from its definition, for any network: one gradient at each step of the path."""
        inputs = prepare_input(image[None], self.architecture)
        steps = (w * self._gradient(node * inputs) for node, w in zip(*self._path, strict=True))
        return (inputs * np.asarray(sum(steps)))[0, :, : image.shape[1]]

    def _compute_gradient(self, images: Any) -> Any:
        tf = import_tensorflow()
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            score = tf.reduce_logsumexp(self.layers(images), axis=1)
        return tape.gradient(score, images)

    def _compute_mean_gradient(self, images: Any) -> Any:
        """Without biases, a cell's logit is linear along the path, and its gradient constant.

        Only each cell's weight in the score changes, so one pass through the network is exact.
        """
        tf = import_tensorflow()
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            cells = self.layers(images)
        nodes, node_weights = self._path
        weights = tf.tensordot(node_weights, tf.nn.softmax(nodes[:, None, None] * cells), 1)
        return tape.gradient(cells, images, weights)


def build_network(architecture: object) -> Any:
    """The untrained layers of an architecture."""
    if architecture == "compact":
        return build_compact()
    if architecture == "zhang":
        return zhang_network.build_zhang()
    raise ReprocessError(f"the sweep network is `compact` or `zhang`, not `{architecture}`")


def prepare_input(images: np.ndarray, architecture: object) -> np.ndarray:
    """A stack of images in sigma, as an architecture takes them."""
    if architecture == "zhang":
        return zhang_network.convert_to_one_bit(images)
    return np.clip(images, -CLIP_SIGMA, CLIP_SIGMA, dtype=np.float32)
