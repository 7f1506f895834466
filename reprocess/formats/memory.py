"""Observations backed by an array or by other observations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.formats.observation import Block, Observation, Scaling
from reprocess.formats.samples import repack


@dataclass(frozen=True, eq=False)
class InMemoryObservation:
    """Packed samples held in an array, laid out as in a `Block`."""

    header: Header
    packed: np.ndarray

    def read(self, start: int, count: int) -> Block:
        self.header.check_range(start, count)
        return Block(self.packed[start : start + count], np.ones(count, bool))


class ObservationSlice:
    """`count` samples of an observation from `start`, with its own start time and position."""

    def __init__(self, observation: Observation, start: int, count: int) -> None:
        header = observation.header
        header.check_range(start, count)
        start_s = header.start_s + start * header.tsamp_s
        ra_deg, dec_deg = header.get_position(start * header.tsamp_s)
        self.header = replace(
            header, n_samples=count, start_s=start_s, ra_deg=ra_deg, dec_deg=dec_deg
        )
        self._observation, self._start = observation, start

    def read(self, start: int, count: int) -> Block:
        self.header.check_range(start, count)
        return self._observation.read(self._start + start, count)


class JoinedObservation:
    """The files of a split observation, in order. Part i begins at sample `starts[i]`.

    Where a part ends before the next one starts, the samples between are marked as missing.
    """

    def __init__(self, observations: Sequence[Observation]) -> None:
        self._parts = tuple(observations)
        headers = [part.header for part in self._parts]
        self.starts: list[int] = []
        end = 0
        for header in headers:
            self.starts.append(max(end, round(header.seconds_after(headers[0]) / header.tsamp_s)))
            end = self.starts[-1] + header.n_samples
        notes = dict.fromkeys(note for header in headers for note in header.notes)
        # Only some parts may have samples that reveal the sign or the polarisations.
        by_sign = max(headers, key=lambda header: (header.signed_from != "format", header.signed))
        by_products = max(headers, key=lambda header: header.polarisations_from != "format")
        self.header = replace(
            headers[0],
            n_samples=end,
            signed=by_sign.signed,
            signed_from=by_sign.signed_from,
            intensity_pols=by_products.intensity_pols,
            polarisations_from=by_products.polarisations_from,
            is_simulated=any(header.is_simulated for header in headers),
            scan_positions=_join_scan_positions(headers),
            notes=tuple(notes),
        )

    def locate_parts(self, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The index of the part that holds each instant, and the seconds from that part's start."""
        starts_s = np.array(self.starts) * self.header.tsamp_s
        part = np.searchsorted(starts_s[1:], time_s, side="right")
        return part, time_s - starts_s[part]

    def read(self, start: int, count: int) -> Block:
        self.header.check_range(start, count)
        blocks, position, end = [], start, start + count
        for part, part_start in zip(self._parts, self.starts, strict=True):
            if (gap := min(part_start, end) - position) > 0:
                zeros = np.zeros((gap, self.header.sample_bytes), np.uint8)
                blocks.append(Block(zeros, np.zeros(gap, bool)))
                position += gap
            if (overlap := min(part_start + part.header.n_samples, end) - position) > 0:
                block = part.read(position - part_start, overlap)
                packed = repack(block.packed, part.header, self.header.msb_first)
                blocks.append(replace(block, packed=packed))
                position += overlap
        return _concatenate_blocks(blocks, self.header) if blocks else self._parts[0].read(0, 0)


def _join_scan_positions(headers: Sequence[Header]) -> tuple[tuple[float, float, float], ...]:
    if not any(header.scan_positions for header in headers):
        return ()
    positions = []
    for header in headers:
        shift_s = (header.start_day - headers[0].start_day) * SECONDS_PER_DAY
        positions += [(time_s + shift_s, ra, dec) for time_s, ra, dec in header.scan_positions]
        if not header.scan_positions and header.ra_deg is not None and header.dec_deg is not None:
            start_s = header.start_s + shift_s
            positions += [
                (start_s + t, header.ra_deg, header.dec_deg) for t in (0, header.duration_s)
            ]
    return tuple(positions)


def _concatenate_blocks(blocks: Sequence[Block], header: Header) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    packed = np.concatenate([block.packed for block in blocks])
    present = np.concatenate([block.present for block in blocks])
    if all(block.scaling is None for block in blocks):
        return Block(packed, present)
    scalings = [block.scaling or build_unit_scaling(header, len(block.packed)) for block in blocks]
    scaling = Scaling(
        edges=np.concatenate([[0], *(np.diff(each.edges) for each in scalings)]).cumsum(),
        scale=np.concatenate([each.scale for each in scalings]),
        offset=np.concatenate([each.offset for each in scalings]),
        weight=np.concatenate([each.weight for each in scalings]),
    )
    return Block(packed, present, scaling)


def build_unit_scaling(header: Header, count: int) -> Scaling:
    """The identity scaling, as one row of `count` samples."""
    ones = np.ones((1, header.npol, header.nchan), np.float32)
    return Scaling(np.array([0, count]), ones, np.zeros_like(ones), ones[:, 0])
