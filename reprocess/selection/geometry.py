"""Where the beams of a pointing lie relative to each other, and how wide they are."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reprocess.core.header import Header
from reprocess.core.projection import project_arcmin
from reprocess.telescope.multibeam import BEAM_COUNT, INNER_ARCMIN, compute_offset_arcmin
from reprocess.telescope.receivers import get_receiver_beam, identify_beam
from reprocess.telescope.sites import is_parkes

SAME_POSITION_ARCMIN = 0.1
# On a square grid, this includes the diagonal neighbours; on a hexagonal one, only the nearest six.
NEIGHBOUR_SPACINGS = 1.5


@dataclass(frozen=True)
class BeamLayout:
    offsets_arcmin: np.ndarray  # per beam, complex: east + 1j * north
    fwhm_arcmin_mhz: np.ndarray  # per beam: half-power width times frequency
    is_on_sky: bool = False  # the offsets come from positions, so a fitted one has coordinates
    is_ranked: bool = False  # the layout is a guess, in which beams lie in order of brightness

    def find_neighbours(self) -> np.ndarray:
        """(beams, beams) bool. With no geometry, every beam is a neighbour of every other."""
        separations = np.abs(self.offsets_arcmin[:, None] - self.offsets_arcmin)
        # The nearest beam that was searched need not be a neighbour in the receiver.
        spacing = min(_compute_spacing_arcmin(self.offsets_arcmin), self._max_spacing_arcmin)
        return (separations <= NEIGHBOUR_SPACINGS * spacing) | self.is_ranked

    @property
    def _max_spacing_arcmin(self) -> float:
        return INNER_ARCMIN * float(self.fwhm_arcmin_mhz.max()) / _PARKES.fwhm_arcmin_mhz


_PARKES = identify_beam("Parkes", "MULTI", 1, 0)


def build_layout(headers: Sequence[Header]) -> BeamLayout:
    """From the headers' positions, else from Parkes beam numbers, else a guess."""
    centre_mhz = float(headers[0].freqs_mhz.mean())
    widths = np.array([get_receiver_beam(header).fwhm_arcmin_mhz for header in headers])
    ra_deg, dec_deg = np.array([(header.ra_deg, header.dec_deg) for header in headers], float).T
    offsets = project_arcmin(ra_deg, dec_deg, ra_deg[0], dec_deg[0])
    # Some backends write the central beam's position into every header.
    if np.abs(offsets).max() > SAME_POSITION_ARCMIN:
        overlapping = _compute_spacing_arcmin(offsets) * centre_mhz
        return BeamLayout(offsets, np.nan_to_num(widths, nan=overlapping), is_on_sky=True)
    numbers = [header.beam or 0 for header in headers]
    may_be_parkes = all(is_parkes(h.telescope) or not h.telescope.strip() for h in headers)
    if may_be_parkes and all(1 <= number <= BEAM_COUNT for number in numbers):
        offsets = np.array([compute_offset_arcmin(number) for number in numbers])
        return BeamLayout(offsets, np.nan_to_num(widths, nan=_PARKES.fwhm_arcmin_mhz))
    return BeamLayout(
        _build_lattice(len(headers)), np.full(len(headers), centre_mhz), is_ranked=True
    )


def _build_lattice(count: int) -> np.ndarray:
    """A hexagonal lattice of unit spacing, ordered by distance from a point between three nodes.

    With beams of unit width, this is the layout in which a source lights the most beams alike.
    """
    steps = np.arange(-math.isqrt(count) - 1, math.isqrt(count) + 2)
    nodes = (steps[:, None] + steps * cmath.rect(1, math.pi / 3)).ravel()
    return nodes[np.argsort(np.abs(nodes - (0.45 + 0.2j)))[:count]]


def _compute_spacing_arcmin(offsets_arcmin: np.ndarray) -> float:
    """The median distance to the nearest beam at another position."""
    separations = np.abs(offsets_arcmin[:, None] - offsets_arcmin)
    separations[separations <= SAME_POSITION_ARCMIN] = np.inf
    return float(np.median(separations.min(axis=1)))
