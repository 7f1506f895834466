"""The solid angle and time that beams cover, with simultaneous beams counted once.

A beam's main lobe is divided into rings of equal area. Where beams overlap, each direction at each
time belongs to the one that detects the lowest fluence there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import erfa
import numpy as np
from scipy.spatial import KDTree

from reprocess.core.coordinates import to_unit_vectors
from reprocess.telescope.beam_pattern import compute_expected_response

# The response here is 2%. The sidelobes beyond are uncertain by factors of a few, and add about 1%
# to the bursts detected for a Euclidean slope.
MAX_OFFSET_FWHM = 1.0
RING_COUNT = 32
AZIMUTH_COUNT = 32  # per ring: the bits of a uint32
TIME_STEP_S = 0.1  # start times that agree this well are equal
_PAIR_BATCH_SIZE = 4096  # bounds memory at some 100 MB
_MIN_ANGLE_DEG = 1e-15  # in place of 0, as a divisor
_SECONDS_PER_HOUR = 3600

_RING_EDGES_FWHM = MAX_OFFSET_FWHM * np.sqrt(np.linspace(0, 1, RING_COUNT + 1))
_RING_OFFSETS_FWHM = MAX_OFFSET_FWHM * np.sqrt((np.arange(RING_COUNT) + 0.5) / RING_COUNT)
_RING_RESPONSES = compute_expected_response(_RING_OFFSETS_FWHM)
_NODES_FWHM = np.sort(np.concatenate([_RING_EDGES_FWHM, _RING_OFFSETS_FWHM]))[::-1]
_NODE_RESPONSES = compute_expected_response(_NODES_FWHM)
MIN_RESPONSE = float(_NODE_RESPONSES[0])

type Cone = tuple[float, float, float]  # ra_deg, dec_deg, radius_deg


class BeamIntervals(NamedTuple):
    """An element per uninterrupted interval of one beam. NaN is an unknown time or position."""

    start_s: np.ndarray  # since MJD 0
    length_s: np.ndarray
    usable_s: np.ndarray
    ra_deg: np.ndarray
    dec_deg: np.ndarray
    fwhm_deg: np.ndarray
    limit_jy_ms: np.ndarray  # on the axis


class _TimeSlices(NamedTuple):
    """The intervals, split wherever one starts or ends, in order of time."""

    interval: np.ndarray
    slot: np.ndarray  # equal for simultaneous slices
    fraction: np.ndarray  # of the interval's length


class _ConeOffsets(NamedTuple):
    """The cone, as seen from each beam's centre."""

    distance_deg: np.ndarray
    position_angle: np.ndarray
    radius_deg: float


@dataclass(frozen=True)
class SkyCoverage:
    """Each array has an element, or a row, per beam interval."""

    hours: np.ndarray
    limit_jy_ms: np.ndarray
    best_limit_jy_ms: np.ndarray  # at the cone's nearest point to the axis
    unique_fraction: np.ndarray  # of that point's time, in which no other beam is more sensitive
    ring_areas_deg2: np.ndarray  # within the cone, and not assigned to another beam
    slices: _TimeSlices

    def compute_hours(self, fluence_jy_ms: float) -> float:
        """The time in which some beam would detect this fluence."""
        hours = self.hours * (self.best_limit_jy_ms <= fluence_jy_ms)
        interval, slot, fraction = self.slices
        slot_hours = np.zeros(slot.max(initial=0) + 1)
        np.maximum.at(slot_hours, slot, hours[interval] * fraction)
        return float(slot_hours.sum())

    def compute_beam_hours(self, fluence_jy_ms: float) -> float:
        return float((self.hours * self.unique_fraction) @ (self.best_limit_jy_ms <= fluence_jy_ms))

    def compute_deg2_hours(self, fluence_jy_ms: float) -> float:
        """The solid angle times the time in which this fluence would be detected."""
        offset_fwhm = _invert_response(self.limit_jy_ms / fluence_jy_ms)
        ring_count = RING_COUNT * (offset_fwhm / MAX_OFFSET_FWHM) ** 2
        included = np.clip(ring_count[:, None] - np.arange(RING_COUNT), 0, 1)
        hours = self.hours * (self.best_limit_jy_ms <= fluence_jy_ms)
        return float(hours @ np.vecdot(included, self.ring_areas_deg2))

    def compute_effective_deg2_hours(self, fluence_jy_ms: float, slope: float) -> float:
        """The bursts detected per unit rate above `fluence_jy_ms`, if N(>F) is F ** `slope`."""
        weights = self.hours * (self.limit_jy_ms / fluence_jy_ms) ** slope
        return float(weights @ self.ring_areas_deg2 @ _RING_RESPONSES**-slope)


def compute_coverage(beams: BeamIntervals, cone: Cone | None = None) -> SkyCoverage:
    """The coverage of the sky within `cone`, or of the whole sky."""
    offsets = _ConeOffsets(np.zeros(len(beams.ra_deg)), np.zeros(len(beams.ra_deg)), 180.0)
    if cone:
        offsets = _ConeOffsets(*_measure_offsets(beams.ra_deg, beams.dec_deg, *cone[:2]), cone[2])
    nearest_fwhm = np.maximum(offsets.distance_deg - offsets.radius_deg, 0) / beams.fwhm_deg
    is_inside = nearest_fwhm < MAX_OFFSET_FWHM
    beams = BeamIntervals(*(values[is_inside] for values in beams))
    offsets = _ConeOffsets(
        offsets.distance_deg[is_inside], offsets.position_angle[is_inside], offsets.radius_deg
    )
    nearest_fwhm = nearest_fwhm[is_inside]

    slices = _split_intervals(beams)
    unique_fractions = 1 - _compute_overlaps(beams, slices, offsets)
    enclosed_deg2 = _compute_intersection_area(
        np.outer(beams.fwhm_deg, _RING_EDGES_FWHM),
        offsets.radius_deg,
        offsets.distance_deg[:, None],
    )
    nearest_ring = np.searchsorted(_RING_EDGES_FWHM, nearest_fwhm, "right") - 1
    return SkyCoverage(
        hours=beams.usable_s / _SECONDS_PER_HOUR,
        limit_jy_ms=beams.limit_jy_ms,
        best_limit_jy_ms=beams.limit_jy_ms
        / np.where(nearest_fwhm > 0, compute_expected_response(nearest_fwhm), 1),
        unique_fraction=unique_fractions[np.arange(len(nearest_ring)), nearest_ring],
        ring_areas_deg2=np.diff(enclosed_deg2) * unique_fractions,
        slices=slices,
    )


def _invert_response(response: np.ndarray) -> np.ndarray:
    """The offset at which the main lobe has this response, from 0 to MAX_OFFSET_FWHM."""
    return np.interp(response, _NODE_RESPONSES, _NODES_FWHM)


def _measure_offsets(*coordinates_deg: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """From (ra, dec) to (ra, dec): the distance in degrees, and the position angle in radians."""
    coordinates = [np.radians(values) for values in coordinates_deg]
    with np.errstate(invalid="ignore"):
        return np.degrees(erfa.seps(*coordinates)), erfa.pas(*coordinates)


def _compute_half_angle(
    radius: np.ndarray | float, other_radius: np.ndarray | float, distance: np.ndarray
) -> np.ndarray:
    """Half the arc of a circle that lies inside another, whose centre is at `distance`."""
    divisor = 2 * np.maximum(radius, _MIN_ANGLE_DEG) * np.maximum(distance, _MIN_ANGLE_DEG)
    return np.arccos(np.clip((distance**2 + radius**2 - other_radius**2) / divisor, -1, 1))


def _compute_intersection_area(
    radius: np.ndarray, other_radius: float, distance: np.ndarray
) -> np.ndarray:
    """The area common to two discs: a segment of each."""
    area = np.zeros_like(radius)
    for first, second in ((radius, other_radius), (other_radius, radius)):
        angle = _compute_half_angle(first, second, distance)
        area += first**2 * (angle - np.sin(2 * angle) / 2)
    return area


def _split_intervals(beams: BeamIntervals) -> _TimeSlices:
    # An interval with no start time gets one before MJD 0, where it overlaps no other.
    start_s = np.where(np.isnan(beams.start_s), -np.cumsum(beams.length_s + 1), beams.start_s)
    starts = np.rint(start_s / TIME_STEP_S)
    ends = np.maximum(np.rint((start_s + beams.length_s) / TIME_STEP_S), starts + 1)
    boundaries = np.union1d(starts, ends)
    first_slots = np.searchsorted(boundaries, starts)
    counts = np.searchsorted(boundaries, ends) - first_slots
    interval = np.repeat(np.arange(len(counts)), counts)
    slot = np.arange(len(interval)) + (first_slots - np.cumsum(counts) + counts)[interval]
    return _TimeSlices(interval, slot, np.diff(boundaries)[slot] / (ends - starts)[interval])


def _find_neighbours(beams: BeamIntervals, slices: _TimeSlices) -> np.ndarray:
    """Rows of two simultaneous slices whose main lobes overlap, in both orders."""
    directions = to_unit_vectors(beams.ra_deg, beams.dec_deg)
    radii_rad = np.radians(MAX_OFFSET_FWHM * beams.fwhm_deg)
    located = np.flatnonzero(np.isfinite(directions).all(axis=1)[slices.interval])
    points = np.column_stack([slices.slot[located], directions[slices.interval[located]]])
    tree = KDTree(points, balanced_tree=False)
    pairs = located[tree.query_pairs(2 * radii_rad.max(initial=0), output_type="ndarray")]
    first, second = slices.interval[pairs].T
    distances_rad = np.linalg.norm(directions[first] - directions[second], axis=1)
    pairs = pairs[distances_rad < radii_rad[first] + radii_rad[second]]
    return np.concatenate([pairs, pairs[:, ::-1]])


def _compute_overlaps(beams: BeamIntervals, slices: _TimeSlices, cone: _ConeOffsets) -> np.ndarray:
    """(interval, ring): the fraction of its arc in the cone at which another beam is better."""
    pairs = _find_neighbours(beams, slices)
    overlapping, mask_rows = np.unique(pairs[:, 0], return_inverse=True)
    masks = np.zeros((len(overlapping), RING_COUNT), np.uint32)  # a bit per azimuth
    limits = beams.limit_jy_ms * (1 + 1e-10 * np.arange(len(beams.ra_deg)))  # breaks ties
    azimuths = np.linspace(-1, 1, 2 * AZIMUTH_COUNT + 1)[1::2]
    for start in range(0, len(pairs), _PAIR_BATCH_SIZE):
        own, other = slices.interval[pairs[start : start + _PAIR_BATCH_SIZE]].T
        distance_deg, position_angle = _measure_offsets(
            beams.ra_deg[own], beams.dec_deg[own], beams.ra_deg[other], beams.dec_deg[other]
        )
        ring_deg = np.outer(beams.fwhm_deg[own], _RING_OFFSETS_FWHM)
        # Within this radius of its own axis, the other beam detects fainter bursts than the ring.
        better_deg = beams.fwhm_deg[other, None] * _invert_response(
            np.outer(limits[other] / limits[own], _RING_RESPONSES)
        )
        pair, ring = np.nonzero(abs(ring_deg - distance_deg[:, None]) < better_deg)
        radius_deg, beam = ring_deg[pair, ring], own[pair]
        in_cone = _compute_half_angle(radius_deg, cone.radius_deg, cone.distance_deg[beam])
        in_other = _compute_half_angle(radius_deg, better_deg[pair, ring], distance_deg[pair])
        angles = (cone.position_angle[beam] - position_angle[pair])[:, None]
        angles = (angles + np.outer(in_cone, azimuths)).astype(np.float32)
        is_worse = np.cos(angles) >= np.cos(in_other, dtype=np.float32)[:, None]
        bits = np.packbits(is_worse, axis=1).view(np.uint32).ravel()
        np.bitwise_or.at(masks, (mask_rows[start + pair], ring), bits)
    overlaps = np.zeros((len(limits), RING_COUNT))
    fractions = np.bitwise_count(masks) * slices.fraction[overlapping, None] / AZIMUTH_COUNT
    np.add.at(overlaps, slices.interval[overlapping], fractions)
    return overlaps
