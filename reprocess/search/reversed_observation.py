"""Data with its channels in reverse order: it holds the same noise and RFI, and no bursts."""

from dataclasses import replace

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.observation import Block, Observation
from reprocess.preprocess.unpack import find_zapped_channels
from reprocess.search.settings import SearchSettings


class ReversedObservation:
    """The same bytes under mirrored labels, so that weights and gaps stay with their samples."""

    def __init__(self, observation: Observation, masked_intervals_s: np.ndarray) -> None:
        """The samples within each (start, end) of `masked_intervals_s` read as missing."""
        self._observation, header = observation, observation.header
        self.header = replace(header, freqs_mhz=mirror_frequencies(header), fingerprint="")
        self._masked = np.rint(masked_intervals_s / header.tsamp_s).astype(int)

    def read(self, start: int, count: int) -> Block:
        block, bounds = self._observation.read(start, count), (self._masked - start).clip(0, count)
        present = block.present.copy()
        for first, stop in bounds[bounds[:, 0] < bounds[:, 1]]:
            present[first:stop] = False
        return replace(block, present=present)


def mirror_frequencies(header: Header) -> np.ndarray:
    """Each stored channel's new label: the highest gets the lowest frequency, and so on."""
    order = np.argsort(header.freqs_mhz, kind="stable")
    return header.freqs_mhz[order[::-1]][np.argsort(order)]


def mirror_zap_list(settings: SearchSettings, header: Header) -> SearchSettings:
    """Settings that leave out the same samples once the data of `header` is reversed."""
    labels_mhz = mirror_frequencies(header)[find_zapped_channels(header, settings.zap_mhz)]
    return replace(settings, zap_mhz=tuple((mhz, mhz) for mhz in labels_mhz.tolist()))
