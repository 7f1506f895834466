"""The network of Zhang et al. (2020, A&A 642, A26), as a reference for the compact one.

The paper leaves out the smoothing's width, the dropout rate and the weight of the L2 term, so
those three are ours.
"""

from typing import Any

import numpy as np

from reprocess.inference.runtime import import_keras
from reprocess.inference.saliency.sweep_view import ROWS

BINS = 512
LEARNING_RATE = 0.02  # of plain stochastic gradient descent
SMOOTHING_PIXELS = 1.5
DROPOUT = 0.5
L2 = 1e-5


def build_zhang() -> Any:
    """(segments, ROWS, BINS) of zeros and ones -> (segments, 1), the logit of a burst.

    A softmax over two classes is the sigmoid of their difference, so that is the output.
    """
    layers = import_keras().layers
    shared = {"activation": "relu", "kernel_regularizer": import_keras().regularizers.L2(L2)}

    def block(x: Any, filters: int, size: int) -> Any:
        return layers.MaxPool2D(2)(layers.Conv2D(filters, size, padding="same", **shared)(x))

    segment = import_keras().Input((ROWS, BINS))
    smoothing = layers.Conv2D(1, 9, padding="same", use_bias=False, trainable=False)
    x = smoothing(import_keras().ops.expand_dims(segment, -1))
    bell = np.exp(-0.5 * (np.arange(-4, 5) / SMOOTHING_PIXELS) ** 2)
    smoothing.set_weights([np.outer(bell, bell)[..., None, None] / bell.sum() ** 2])
    x = layers.Concatenate()([block(x, 8, 1), block(x, 32, 9)])
    for filters in (128, 256, 512):
        x = block(x, filters, 9)
    x = layers.Dropout(DROPOUT)(layers.Dense(512, **shared)(layers.Flatten()(x)))
    classes = layers.Dense(2)(layers.Dense(8, **shared)(x))
    return import_keras().Model(segment, classes[:, 1:] - classes[:, :1])


def convert_to_one_bit(images: np.ndarray) -> np.ndarray:
    """Images in sigma as segments of 1-bit samples. Missing data, and the padding, are grey."""
    padded = np.pad(images, ((0, 0), (0, 0), (0, BINS - images.shape[2])))
    return (np.sign(padded, dtype=np.float32) + 1) / 2
