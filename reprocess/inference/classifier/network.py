"""The multi-input classifier: cut-outs and S/N across beams in, a probability out."""

from functools import cached_property
from typing import Any

import numpy as np

from reprocess.inference.classifier import inputs, layers
from reprocess.inference.classifier.cutouts import Cutouts
from reprocess.inference.runtime import Weights, import_keras, import_tensorflow
from reprocess.telescope.multibeam import BEAM_COUNT

BATCH_SIZE = 256  # cut-outs; amortises TensorFlow's call overhead in a few MB
BEAM_SNR_MAX, BEAM_SNR_SCALE = 1000, 7  # the input encoding that the weights were trained with


def build_single_beam_snr(snr: np.ndarray) -> np.ndarray:
    """The S/N across beams for events that were detected in one beam only."""
    beam_snr = np.zeros((len(snr), BEAM_COUNT), np.float32)
    beam_snr[:, 0] = snr
    return beam_snr


def encode_beam_snr(beam_snr: np.ndarray) -> np.ndarray:
    return np.log1p(np.asarray(beam_snr, np.float32).clip(0, BEAM_SNR_MAX) / BEAM_SNR_SCALE)


class Classifier:
    def __init__(self, architecture: str, branches: tuple[str, ...]) -> None:
        self.architecture = architecture
        self.branches = branches
        self.calibration = (1.0, 0.0)  # the slope and offset that turn the logit into log odds
        self.networks = layers.build_networks(architecture, branches)

    @classmethod
    def from_weights(cls, weights: Weights) -> Classifier:
        classifier = cls(weights.config["architecture"], tuple(weights.config["branches"]))
        *arrays, (slope, offset) = weights.arrays
        classifier.calibration = (float(slope), float(offset))
        n_body = len(classifier.networks.body.weights)
        Weights({}, arrays[:n_body]).load_into(classifier.networks.body)
        Weights({}, arrays[n_body:]).load_into(classifier.networks.head)
        return classifier

    def export_weights(self) -> Weights:
        arrays = self.networks.body.get_weights() + self.networks.head.get_weights()
        return Weights(
            {"architecture": self.architecture, "branches": list(self.branches)},
            [*arrays, np.array(self.calibration, np.float32)],
        )

    def compute_inputs(self, cutouts: Cutouts) -> dict[str, np.ndarray]:
        """The inputs of the single-beam branches."""
        builders = {
            "spectrum": inputs.extract_spectrum,
            "dm_time": lambda c: inputs.compute_dm_time(c, layers.DM_TRIALS[self.architecture]),
            "profile": inputs.compute_profile,
        }
        images = {
            name: inputs.compress_amplitude(compute(cutouts))[..., None]
            for name, compute in builders.items()
            if name in self.branches
        }
        return images | (
            {"fit": inputs.compute_fit_features(cutouts)} if "fit" in self.branches else {}
        )

    def compute_features(self, cutouts: Cutouts) -> np.ndarray:
        """The body's output: a feature vector for each cut-out, which `probability` takes."""
        features = np.empty((len(cutouts), layers.MERGED_UNITS[self.architecture]), np.float32)
        for start in range(0, len(cutouts), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            features[rows] = self._body(self.compute_inputs(cutouts[rows])).numpy()
        return features

    def compute_log_odds(self, features: np.ndarray, beam_snr: np.ndarray) -> np.ndarray:
        logits = self._head([np.asarray(features, np.float32), encode_beam_snr(beam_snr)]).numpy()
        slope, offset = self.calibration
        return slope * (logits[:, 1] - logits[:, 0]).astype(np.float64) + offset

    def compute_probability(self, features: np.ndarray, beam_snr: np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(self.compute_log_odds(features, beam_snr) / 2)

    def compute_activations(
        self, cutouts: Cutouts, beam_snr: np.ndarray
    ) -> dict[str, list[np.ndarray]]:
        """For one cut-out: each branch's input and layers in order, and the merged layer."""
        body, head = self.networks.body, self.networks.head
        outputs = _compute_layer_outputs(body, self.compute_inputs(cutouts))
        outputs |= _compute_layer_outputs(
            head, [self.compute_features(cutouts), encode_beam_snr(beam_snr)]
        )
        return {
            branch: [
                output[0]
                for name, output in outputs.items()
                if name.startswith(branch)
                and not name.endswith(("dropout", "flatten", "batchnormalization"))
            ]
            for branch in (*self.branches, "merged")
        }

    @cached_property
    def _body(self) -> Any:
        return _trace_network(self.networks.body)

    @cached_property
    def _head(self) -> Any:
        return _trace_network(self.networks.head)


def _trace_network(network: Any) -> Any:
    """One graph for every batch size. Keras's `predict` costs more than these layers do."""
    tf = import_tensorflow()
    signature = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape), network.input)
    return tf.function(lambda x: network(x), input_signature=[signature], autograph=False)


def _compute_layer_outputs(network: Any, inputs: Any) -> dict[str, np.ndarray]:
    outputs = import_keras().Model(network.input, [layer.output for layer in network.layers])(
        inputs
    )
    return {layer.name: np.asarray(x) for layer, x in zip(network.layers, outputs, strict=True)}
