"""A model: the weights of both networks, shipped or trained by the user."""

import functools
import hashlib
import json
from pathlib import Path

import numpy as np

from reprocess.errors import ReprocessError
from reprocess.inference.classifier.layers import MERGED_UNITS
from reprocess.inference.classifier.network import Classifier
from reprocess.inference.runtime import Weights, load_weights
from reprocess.inference.saliency.sweep_network import SweepNetwork
from reprocess.inference.settings import check_layout

SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
NETWORK_NAMES = ("classifier", "sweep")


class Model:
    """Both networks. TensorFlow is imported only when one of them is first used."""

    def __init__(self, weights: dict[str, Weights], path: Path | None = None) -> None:
        self.weights = weights
        self.path = path  # absolute; None for the shipped model
        config = weights["classifier"].config
        check_layout(config.get("architecture", ""), tuple(config.get("branches", ())))
        self.n_features = MERGED_UNITS[config["architecture"]]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the weights, independent of their file."""
        digest = hashlib.sha256()
        for name, weights in sorted(self.weights.items()):
            digest.update(json.dumps([name, weights.config], sort_keys=True).encode())
            for array in weights.arrays:
                digest.update(array.astype("<f4").tobytes())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def classifier(self) -> Classifier:
        return Classifier.from_weights(self.weights["classifier"])

    @functools.cached_property
    def sweep(self) -> SweepNetwork:
        return SweepNetwork(self.weights["sweep"])

    def compute_probability(self, features: np.ndarray, beam_snr: np.ndarray) -> np.ndarray:
        """The probability that each event is a burst, from its features and S/N across beams."""
        return (
            self.classifier.compute_probability(features, beam_snr)
            if len(features)
            else np.empty(0)
        )


def load_model(path: Path | None = None) -> Model:
    """The model in a file from `reprocess train`, or the shipped one. Cached in each process."""
    files = (
        sorted(SHIPPED_WEIGHTS_DIRECTORY.glob("*.npz")) if path is None else [Path(path).resolve()]
    )
    return _load_files(tuple((file, file.stat().st_mtime_ns) for file in files))


def get_weights_digest(path: Path | None = None) -> str:
    return load_model(path).digest


@functools.lru_cache(maxsize=4)
def _load_files(files: tuple[tuple[Path, int], ...]) -> Model:
    """The modification times are in the cache key, so that a rewritten file is read again."""
    weights = {name: w for file, _ in files for name, w in load_weights(file).items()}
    path = files[0][0] if len(files) == 1 else None
    for name in NETWORK_NAMES:
        if name not in weights:
            raise ReprocessError(f"{path or SHIPPED_WEIGHTS_DIRECTORY} holds no {name} network")
    return Model(weights, path)
