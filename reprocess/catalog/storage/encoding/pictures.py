"""Cut-outs and saliency maps: named arrays per candidate, in one Arrow batch per input file.

The file is not Parquet, so that a glob for `*.parquet` matches only tables.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

Pictures = dict[str, np.ndarray]

SCHEMA = pa.schema(
    {
        "candidate_id": pa.string(),
        "name": pa.string(),
        "dtype": pa.string(),
        "shape": pa.list_(pa.int32()),
        "data": pa.large_binary(),
    }
)


def encode_pictures(pictures: Mapping[str, Pictures]) -> pa.RecordBatch:
    """One row per array, from {candidate_id: {name: array}}."""
    rows = [
        dict(zip(SCHEMA.names, (key, name, a.dtype.str, a.shape, a.tobytes()), strict=True))
        for key, arrays in pictures.items()
        for name, a in zip(arrays, map(np.asarray, arrays.values()), strict=True)
    ]
    return pa.RecordBatch.from_pylist(rows, SCHEMA)


def decode_pictures(batch: pa.RecordBatch) -> dict[str, Pictures]:
    pictures: dict[str, Pictures] = {}
    for key, name, dtype, shape, data in zip(*batch.to_pydict().values(), strict=True):
        pictures.setdefault(key, {})[name] = np.frombuffer(data, dtype).reshape(shape).copy()
    return pictures
