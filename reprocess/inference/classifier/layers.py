"""The layers of the multi-input classifier: Connor & van Leeuwen's (2018), and a smaller form.

The dense layer over the concatenated branches is split into two summed parts, which is equivalent.
The body needs one beam's samples and the head all beams' S/N, and the pipeline has these in
different tasks.
"""

from dataclasses import dataclass
from typing import Any

from reprocess.inference.classifier.cutouts import N_ROWS
from reprocess.inference.classifier.inputs import VIEW_BINS
from reprocess.inference.runtime import import_keras
from reprocess.telescope.multibeam import BEAM_COUNT

DM_TRIALS = {"slim": 32, "connor": 100}
MERGED_UNITS = {"slim": 48, "connor": 256}


@dataclass(frozen=True)
class Networks:
    body: Any  # {branch: view} -> features
    head: Any  # [features, beams] -> two logits: not a burst, burst


def build_networks(architecture: str, branches: tuple[str, ...]) -> Networks:
    layers, units = import_keras().layers, MERGED_UNITS[architecture]
    stack = _build_connor_branch if architecture == "connor" else _build_slim_branch
    shapes = {
        "spectrum": (N_ROWS, VIEW_BINS, 1),
        "dm_time": (DM_TRIALS[architecture], VIEW_BINS, 1),
        "profile": (VIEW_BINS, 1),
        "fit": (6,),
    }
    views = {name: layers.Input(shapes[name], name=name) for name in branches if name != "beams"}
    outputs = [_apply_layers(view, name, stack(name)) for name, view in views.items()]
    joined = layers.Concatenate()(outputs)
    body = import_keras().Model(views, layers.Dense(units)(joined))

    merged = features = layers.Input((units,))
    beams = layers.Input((BEAM_COUNT,), name="beams")
    if "beams" in branches:
        beam_features = _apply_layers(beams, "beams", stack("beams"))
        merged += layers.Dense(units, use_bias=False)(beam_features)
    merged = layers.ReLU(name="merged")(merged)
    if architecture == "slim":
        merged = layers.Dense(24, activation="relu")(merged)
    return Networks(body, import_keras().Model([features, beams], layers.Dense(2)(merged)))


def _apply_layers(x: Any, branch: str, stack: list[Any]) -> Any:
    for depth, layer in enumerate(stack):
        layer.name = f"{branch}_{depth}_{type(layer).__name__.lower()}"
        x = layer(x)
    return x


def _build_connor_branch(branch: str) -> list[Any]:
    """Batch normalisation uses a lower momentum than Keras's default, to suit short training."""
    layers = import_keras().layers
    if branch in ("spectrum", "dm_time"):
        blocks = [
            [layers.Conv2D(n, 5, activation="relu"), layers.MaxPooling2D(2), layers.Dropout(0.4)]
            for n in (32, 64)
        ]
        return [*blocks[0], *blocks[1], layers.Flatten(), layers.BatchNormalization(momentum=0.9)]
    if branch == "profile":
        convolutions = [layers.Conv1D(n, 3, activation="relu") for n in (64, 64, 128, 128)]
        convolutions.insert(2, layers.MaxPooling1D(3))
        return [*convolutions, layers.GlobalAveragePooling1D()]
    first, second = (layers.Dense(32, activation="relu") for _ in range(2))
    return [first, layers.Dropout(0.4), second, layers.BatchNormalization(momentum=0.9)]


def _build_slim_branch(branch: str) -> list[Any]:
    """Strided convolutions instead of pooling, with few filters."""
    layers = import_keras().layers
    strided = {"strides": 2, "padding": "same", "activation": "relu"}
    if branch in ("spectrum", "dm_time"):
        filters = (16, 16, 24) if branch == "spectrum" else (8, 16, 16)
        return [
            layers.Conv2D(filters[0], 4, **strided),
            layers.Conv2D(filters[1], 3, **strided),
            layers.Conv2D(filters[2], 3, **strided),
            layers.Flatten(),
            layers.Dropout(0.2),
        ]
    if branch == "profile":
        return [*(layers.Conv1D(12, 5, **strided) for _ in range(3)), layers.Flatten()]
    return [layers.Dense(16, activation="relu") for _ in range(2)]
