"""The one place that imports TensorFlow, and the file format of weights.

The import takes seconds, so other modules call `import_tensorflow()` only when they need it.
"""

import functools
import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reprocess.core.atomic import write_atomically
from reprocess.errors import ReprocessError

FORMAT_VERSION = 2  # the layout is that of format 1, but the classifier takes measured S/N


@functools.cache
def import_tensorflow() -> Any:
    """Import TensorFlow with no logging, one thread, and at most one GPU, allocated on demand.

    Workers are the unit of parallelism, and these networks are too small to gain from threads.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # The native libraries write to file descriptor 2 before they read the log level.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), 2)
            import tensorflow as tf

            gpus = tf.config.list_physical_devices("GPU")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    # dask-cuda lists every GPU in CUDA_VISIBLE_DEVICES, with the worker's own first.
    tf.config.set_visible_devices(gpus[:1], "GPU")
    # TF32 rounds to 10 mantissa bits, which would make a probability depend on the worker.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    tf.get_logger().setLevel("ERROR")
    return tf


def import_keras() -> Any:
    return import_tensorflow().keras


def seed_training(seed: int) -> None:
    """Make the training that follows repeatable on this kind of machine."""
    import_keras().utils.set_random_seed(seed)


@dataclass(frozen=True, eq=False)
class Weights:
    """One trained network, as plain data."""

    config: dict[str, Any]  # what is needed to build its layers again; JSON
    arrays: list[np.ndarray]  # as from Keras's `get_weights`

    def load_into(self, network: Any) -> None:
        try:
            network.set_weights(self.arrays)
        except ValueError:
            raise ReprocessError(
                "the model's weights do not fit the layers that it names; train it again"
            ) from None


def save_weights(path: Path, networks: dict[str, Weights]) -> None:
    """Write named networks to one NumPy archive, atomically."""
    index = {
        "format_version": FORMAT_VERSION,
        "networks": {
            name: {"config": weights.config, "arrays": len(weights.arrays)}
            for name, weights in networks.items()
        },
    }
    arrays: dict[str, Any] = {
        f"{name}/{i}": array
        for name, weights in networks.items()
        for i, array in enumerate(weights.arrays)
    }
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, index=json.dumps(index), **arrays)


def load_weights(path: Path) -> dict[str, Weights]:
    """Read what `save_weights` wrote: numbers and JSON. Nothing is ever unpickled."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            index = json.loads(archive["index"].item())
            if index["format_version"] > FORMAT_VERSION:
                raise ReprocessError(
                    f"{path} is a model of format {index['format_version']}, and this version "
                    f"of reprocess reads up to {FORMAT_VERSION}: upgrade it"
                )
            networks = {
                name: Weights(
                    dict(entry["config"]),
                    [archive[f"{name}/{i}"].astype(np.float32) for i in range(entry["arrays"])],
                )
                for name, entry in index["networks"].items()
            }
    except ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error:
        raise ReprocessError(f"{path} is not a model file from `reprocess train`") from None
    if not all(np.isfinite(a).all() for weights in networks.values() for a in weights.arrays):
        raise ReprocessError(f"{path} holds weights that are not finite; train it again")
    return networks
