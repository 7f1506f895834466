"""Watch a file's samples as the search reads them, so that judging them needs no second read."""

import numpy as np

from reprocess.formats.observation import Block, Observation

KEPT_PIXELS = 1 << 18  # spread over the file, to measure the digitiser's levels
MIN_KEPT_SAMPLES = 512
# An anchor is a sample of which 8 bytes hash to a low value, so a copy has the same anchors.
ANCHOR_SPACING = 512  # samples, on average
KEY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
SIGNATURE_BYTES = 512  # after an anchor; even poorly digitised noise never repeats so many
MIN_CHANGED_BYTES = 32  # of them, from one sample to the next: saturated data repeats harmlessly
SIGNATURE_WEIGHTS = (
    np.random.default_rng(0).integers(2**63, size=SIGNATURE_BYTES // 8, dtype=np.uint64) | 1
)


class MonitoredObservation:
    """Passes reads on. It inspects each sample once, as long as the file is read in order."""

    def __init__(self, observation: Observation) -> None:
        self._observation, self.header = observation, observation.header
        kept_count = max(KEPT_PIXELS // self.header.nchan, MIN_KEPT_SAMPLES)
        self._stride = max(self.header.n_samples // kept_count, 1)
        self._kept = [np.empty((0, self.header.sample_bytes), np.uint8)]
        self._signatures = [np.empty(0, np.uint64)]
        self._position = self._anchor_count = 0

    def read(self, start: int, count: int) -> Block:
        block = self._observation.read(start, count)
        if start <= self._position < start + count:
            new = slice(self._position - start, None)
            self._inspect_samples(block.packed[new], block.present[new])
            self._position = start + count
        return block

    @property
    def kept_samples(self) -> Block:
        """Evenly spaced samples, without their scales."""
        packed = np.concatenate(self._kept)
        return Block(packed, np.ones(len(packed), bool))

    @property
    def repeated_fraction(self) -> float:
        """The fraction of the samples that are exact copies of earlier ones."""
        signatures = np.concatenate(self._signatures)
        return (len(signatures) - len(np.unique(signatures))) / max(self._anchor_count, 1)

    def _inspect_samples(self, packed: np.ndarray, present: np.ndarray) -> None:
        kept = slice(-self._position % self._stride, None, self._stride)
        self._kept.append(packed[kept][present[kept]])

        # The key is taken in mid-band, since the band's edges are often constant.
        stream, width = np.ascontiguousarray(packed).ravel(), packed.shape[1]
        count = len(packed) - (SIGNATURE_BYTES + width) // width
        if count <= 0:
            return
        keys = np.ndarray((count,), np.uint64, stream, width // 8 * 4, (width,))
        anchors = np.flatnonzero(keys * KEY_MULTIPLIER - np.uint64(1) < 2**64 // ANCHOR_SPACING)
        # A key that is constant and an anchor would make every sample one.
        starts = width * anchors[present[anchors]][: 8 * count // ANCHOR_SPACING + 8]
        windows = np.lib.stride_tricks.sliding_window_view(stream, SIGNATURE_BYTES)
        data = windows[starts]
        is_noise = np.count_nonzero(data != windows[starts + width], axis=1) >= MIN_CHANGED_BYTES
        self._signatures.append(data[is_noise].view(np.uint64) @ SIGNATURE_WEIGHTS)
        self._anchor_count += len(starts)
