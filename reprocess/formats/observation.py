"""The interface that every file format and every simulation implements."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from reprocess.core.header import Header


@dataclass(frozen=True, eq=False)
class Scaling:
    """How stored numbers become power, row by row: `stored * scale + offset`."""

    edges: np.ndarray  # (rows + 1,) int64; row r is samples edges[r]:edges[r + 1] of the block
    scale: np.ndarray  # (rows, npol, nchan) float32
    offset: np.ndarray  # (rows, npol, nchan) float32, with ZERO_OFF folded in
    weight: np.ndarray  # (rows, nchan) float32; zero marks a channel as bad


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive samples, still bit-packed. Read-only."""

    # (samples, sample_bytes) uint8, C order. Channel varies fastest, then polarisation.
    # Numbers of more than one byte are little-endian.
    packed: np.ndarray
    present: np.ndarray  # (samples,) bool; False in dropped rows
    scaling: Scaling | None = None  # None: a scale and weight of 1, and no offset


class Observation(Protocol):
    """One beam's samples. Reads are deterministic, and independent of earlier reads."""

    @property
    def header(self) -> Header: ...

    def read(self, start: int, count: int) -> Block:
        """Samples `start` to `start + count`, which lie within the observation."""
        ...
