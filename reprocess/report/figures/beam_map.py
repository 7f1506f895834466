"""The layout and colours of a pointing's beams."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from reprocess.core.coordinates import to_unit_vectors
from reprocess.report.candidate import BeamSummary, Candidate
from reprocess.selection.geometry import SAME_POSITION_ARCMIN
from reprocess.telescope.multibeam import BEAM_COUNT, compute_offset_arcmin
from reprocess.telescope.receivers import is_multibeam

_BEAM_NUMBERS = range(1, BEAM_COUNT + 1)
_NOMINAL_OFFSETS_ARCMIN = np.array([compute_offset_arcmin(number) for number in _BEAM_NUMBERS])


@dataclass(frozen=True)
class BeamMarker:
    beam: BeamSummary
    x: float  # from -1 to 1, rightwards
    y: float  # from -1 to 1, upwards
    fill: str

    @property
    def number(self) -> str:
        return "" if self.beam.number is None else str(self.beam.number)

    @property
    def snr(self) -> str:
        snr = self.beam.snr
        return "" if snr is None else f"{snr:.{int(snr < 100)}f}"


@dataclass(frozen=True)
class BeamMap:
    title: str
    markers: list[BeamMarker]
    radius: float  # of a marker, not to scale


def build_beam_map(candidate: Candidate) -> BeamMap:
    """The beams by their positions; failing those, by their numbers; failing both, on a grid."""
    beams = _complete_receiver(candidate)
    numbers = [beam.number or 0 for beam in beams]
    positions, title = _project_arcmin(beams), "S/N by beam (north up, east left)"
    if is_whole_receiver := numbers == list(_BEAM_NUMBERS):
        positions = _interpolate_positions(positions)
    if not _compute_min_spacing(positions) > SAME_POSITION_ARCMIN:
        title = "S/N by beam (no positions)"
        if is_whole_receiver:
            positions = _NOMINAL_OFFSETS_ARCMIN
        else:
            rows, columns = np.divmod(np.arange(len(beams)), math.ceil(math.sqrt(len(beams))))
            positions = columns - 1j * rows
    radius = 0.46 * _compute_min_spacing(positions) if len(beams) > 1 else 1.0
    positions = positions - positions.mean()
    half_extent = max(
        float(np.abs([positions.real, positions.imag]).max()) + 1.1 * radius, 3 * radius
    )
    brightest = max(beam.snr or 0 for beam in beams)
    markers = [
        BeamMarker(beam, position.real, position.imag, _choose_fill(beam, brightest))
        for beam, position in zip(beams, (positions / half_extent).tolist(), strict=True)
    ]
    return BeamMap(title if len(beams) > 1 else "S/N (one beam)", markers, radius / half_extent)


def _complete_receiver(candidate: Candidate) -> list[BeamSummary]:
    """All beams of the multibeam receiver. A file that cannot be read has no beam number."""
    file = candidate.file
    by_number = {beam.number: beam for beam in candidate.beams if beam.number or beam.is_searched}
    centre_mhz = ((file["freq_lo_mhz"] or 0) + (file["freq_hi_mhz"] or 0)) / 2
    description = file["telescope"] or "", file["receiver"] or "", file["beam"], centre_mhz
    if not (is_multibeam(*description) and by_number.keys() <= set(_BEAM_NUMBERS)):
        return sorted(candidate.beams, key=lambda beam: beam.number or 0)
    return [
        by_number.get(number) or BeamSummary(number, None, None, False, None, False)
        for number in _BEAM_NUMBERS
    ]


def _interpolate_positions(positions: np.ndarray) -> np.ndarray:
    """Fill NaNs from the receiver's layout, rotated and mirrored to fit the known positions."""
    is_known = np.isfinite(positions)
    if is_known.sum() < 2:
        return positions
    fits = []
    for offsets in (_NOMINAL_OFFSETS_ARCMIN, _NOMINAL_OFFSETS_ARCMIN.conj()):
        design = np.column_stack([np.ones(BEAM_COUNT), offsets])
        fits.append(design @ np.linalg.lstsq(design[is_known], positions[is_known])[0])
    best = min(fits, key=lambda fit: np.abs(fit - positions)[is_known].sum())
    return np.where(is_known, positions, best)


def _project_arcmin(beams: list[BeamSummary]) -> np.ndarray:
    """West + i north of the beams' centre, in orthographic projection; NaN where unknown."""
    degrees = np.array([(beam.ra_deg, beam.dec_deg) for beam in beams], float).T
    (ra, dec), (x, y, z) = np.radians(degrees), np.nansum(to_unit_vectors(*degrees), axis=0)
    ra_offset, origin_dec = ra - math.atan2(y, x), math.atan2(z, math.hypot(x, y))
    east = np.cos(dec) * np.sin(ra_offset)
    north = np.sin(dec) * np.cos(origin_dec) - np.cos(dec) * np.sin(origin_dec) * np.cos(ra_offset)
    return 60 * math.degrees(1) * (1j * north - east)


def _compute_min_spacing(positions: np.ndarray) -> float:
    distances = np.abs(positions[:, None] - positions)[np.triu_indices(len(positions), 1)]
    return float(distances.min()) if len(distances) else 0.0


def _choose_fill(beam: BeamSummary, brightest: float) -> str:
    if beam.snr is None:
        return "#eef0f3" if beam.is_searched else "none"
    return to_hex(colormaps["YlOrBr"](0.1 + 0.4 * beam.snr / brightest))
