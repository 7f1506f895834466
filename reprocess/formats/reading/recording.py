"""The base class of the readers, which turns a file's samples and rows into a `Block`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.observation import Block, Scaling
from reprocess.formats.reading.reference_dm import mask_missing_channels

# A store's chunk, and what the search reads at once. Less slows a full read, more a random one.
READ_BYTES = 2**21


@dataclass(frozen=True)
class RowLayout:
    """How PSRFITS divides samples into rows. Stores hold these field names."""

    samples: int  # NSBLK
    zero_offset: float  # ZERO_OFF
    logged: tuple[str, ...]  # the scalar columns, such as TEL_AZ


class Recording(ABC):
    """An `Observation` on disk, which also gives its unscaled samples and original header."""

    header: Header
    original: dict[str, Any]  # the file's own header, serialisable as JSON
    rows: RowLayout | None = None
    has_unit_scaling = True  # known to have no dropped row, scale, offset or weight
    stored_digest = ""  # the content digest, if it was computed at conversion

    @abstractmethod
    def read_packed(self, start: int, count: int) -> np.ndarray:
        """The samples, laid out as in a `Block`; zero in dropped rows."""

    def read_rows(self, first: int, count: int) -> dict[str, np.ndarray]:
        """`present`, `scale`, `offset`, `weight` and `logged` of rows, including dropped ones."""
        return {}

    def read(self, start: int, count: int) -> Block:
        self.header.check_range(start, count)
        packed = self.read_packed(start, count)
        if self.header.reference_dm:
            mask = mask_missing_channels(self.header, start, count)
            return Block(packed, np.ones(count, bool), mask)
        if self.has_unit_scaling or self.rows is None or not count:
            return Block(packed, np.ones(count, bool))
        first, end = start // self.rows.samples, -(-(start + count) // self.rows.samples)
        arrays = self.read_rows(first, end - first)
        edges = np.arange(first, end + 1) * self.rows.samples - start
        edges[0], edges[-1] = 0, count
        present = arrays["present"].repeat(np.diff(edges))
        return Block(packed, present, _build_scaling(arrays, edges, self.rows.zero_offset))


def _build_scaling(
    arrays: dict[str, np.ndarray], edges: np.ndarray, zero_offset: float
) -> Scaling | None:
    """The rows' scales, with zero weight where they are not finite; None for the identity."""
    if not zero_offset and is_unit_scaling(arrays):
        return None
    scale, offset, weight = arrays["scale"], arrays["offset"], arrays["weight"]
    if not scale.all():
        # If all of a row's scales are zero, the writer left them unset.
        scale = np.where(scale.any(axis=(1, 2), keepdims=True), scale, np.float32(1))
    with np.errstate(all="ignore"):
        offset = offset - np.float32(zero_offset) * scale  # not finite if the scale is not
        usable = np.isfinite(offset).all(axis=1) & (weight >= 0) & (weight < np.inf)
    if not usable.all():
        scale, offset = (np.where(usable[:, None], each, np.float32(0)) for each in (scale, offset))
        weight = np.where(usable, weight, np.float32(0))
    return Scaling(edges, scale, offset, weight)


def is_unit_scaling(arrays: dict[str, np.ndarray]) -> bool:
    are_ones = (arrays["scale"] == 1).all() and (arrays["weight"] == 1).all()
    return bool(are_ones and (arrays["offset"] == 0).all())


def floor_power_of_two(limit: int) -> int:
    """The largest power of two up to `limit`, or 1, so that reads align with chunks."""
    return 1 << max(limit.bit_length() - 1, 0)
