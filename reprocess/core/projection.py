"""Offsets on the plane that touches the sky at a centre, as complex east + 1j * north."""

import numpy as np
from numpy.typing import ArrayLike

from reprocess.core.coordinates import to_unit_vectors

ARCMIN_PER_RADIAN = 60 * 180 / np.pi


def project_arcmin(
    ra_deg: ArrayLike, dec_deg: ArrayLike, centre_ra_deg: float, centre_dec_deg: float
) -> np.ndarray:
    """The orthographic offsets of positions from a centre."""
    east, north = _compute_axes(centre_ra_deg, centre_dec_deg)
    return to_unit_vectors(ra_deg, dec_deg) @ (east + 1j * north) * ARCMIN_PER_RADIAN


def deproject_arcmin(
    offsets_arcmin: ArrayLike, centre_ra_deg: ArrayLike, centre_dec_deg: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `project_arcmin`: (ra_deg, dec_deg). Broadcasts."""
    offsets = np.asarray(offsets_arcmin, complex)[..., None] / ARCMIN_PER_RADIAN
    east, north = _compute_axes(centre_ra_deg, centre_dec_deg)
    centre = to_unit_vectors(centre_ra_deg, centre_dec_deg) * np.sqrt(1 - np.abs(offsets) ** 2)
    x, y, z = np.moveaxis(centre + offsets.real * east + offsets.imag * north, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def _compute_axes(ra_deg: ArrayLike, dec_deg: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The unit vectors towards the east and the north."""
    ra_deg, dec_deg = np.asarray(ra_deg, float), np.asarray(dec_deg, float)
    return to_unit_vectors(ra_deg + 90, 0), to_unit_vectors(ra_deg, dec_deg + 90)
