"""The J2000 position of a PSRFITS file's beam, from any coordinate system and along a scan."""

import re
from dataclasses import replace

import erfa
import numpy as np

from reprocess.core import coordinates
from reprocess.core.header import Header
from reprocess.formats.psrfits.fits import Hdu

_MIN_SCAN_DEG = 1 / 60  # less movement is tracking error; a Parkes beam is 14′ wide
_MAX_SCAN_POSITIONS = 1024  # bounds the header's size; positions between them are interpolated
_UNSET_DEG = 1e-6  # RA_SUB and DEC_SUB are often left at zero


def parse_position(primary: Hdu) -> tuple[float | None, float | None]:
    """(ra_deg, dec_deg) from RA and DEC, or else from STT_CRD1 and STT_CRD2."""
    ra_hours, dec_deg = (
        coordinates.parse_header_angle(primary.get_text(key)) for key in ("RA", "DEC")
    )
    longitude, latitude = coordinates.validate_position(ra_hours, dec_deg)
    system = "EQU"  # sexagesimal RA and DEC are equatorial, whatever COORD_MD is
    if longitude is None or latitude is None:
        system = primary.get_text("COORD_MD").upper()[:3]
        is_equatorial = system in ("J20", "B19", "EQU")
        try:
            longitude = coordinates.parse_angle_deg(
                primary.get_text("STT_CRD1"), hours=is_equatorial
            )
            latitude = coordinates.parse_angle_deg(primary.get_text("STT_CRD2"))
        except ValueError:
            return None, None
        is_known = is_equatorial or system in ("GAL", "ECL")
        # The Galactic centre is a real target, but (0, 0) in another system is a placeholder.
        is_set = bool(longitude or latitude) or system == "GAL"
        if not (is_known and is_set and abs(longitude) <= 360 and abs(latitude) <= 90):
            return None, None
    if system == "GAL":
        ra, dec = np.degrees(erfa.g2icrs(*np.radians([longitude, latitude])))
    elif system == "ECL":
        ra, dec = np.degrees(erfa.eceq06(erfa.DJ00, 0, *np.radians([longitude, latitude])))
    else:
        ra, dec = _precess_to_j2000(primary, np.array([longitude, latitude]))
    return float(ra % 360), float(dec)


def add_scan_positions(
    header: Header, primary: Hdu, row_s: float, slots: np.ndarray, positions_deg: np.ndarray
) -> Header:
    """Add RA_SUB and DEC_SUB, (2, rows), of the rows that begin at `slots * row_s`."""
    ra, dec = positions_deg
    valid = (abs(ra) <= 360) & (abs(dec) <= 90) & (np.fmax(abs(ra), abs(dec)) > _UNSET_DEG)
    if not valid.any():
        return header
    (rows,) = valid.nonzero()
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_SCAN_POSITIONS)).astype(int)]
    ra, dec = _precess_to_j2000(primary, positions_deg[:, rows].astype(np.float64))
    if header.ra_deg is None:
        header = replace(header, ra_deg=float(ra[0] % 360), dec_deg=float(dec[0]))
    if coordinates.compute_separation_deg(ra[0], dec[0], ra, dec).max() < _MIN_SCAN_DEG:
        return header
    points = np.column_stack([(slots[rows] + 0.5) * row_s, np.unwrap(ra, period=360), dec])
    # Extrapolate from the first and last row centres to the ends of those rows.
    for end, neighbour, sign in ((0, 1, -1), (-1, -2, 1)):
        step = points[end] - points[neighbour]
        points[end] += step * sign * row_s / 2 / step[0]
    points[:, 0] += header.start_s
    points[:, 1], points[:, 2] = points[:, 1] % 360, points[:, 2].clip(-90, 90)
    return replace(header, scan_positions=tuple(map(tuple, points.tolist())))


def _precess_to_j2000(primary: Hdu, position_deg: np.ndarray) -> np.ndarray:
    """`position_deg` holds right ascension and declination along its first axis."""
    years = re.findall(r"(?:19|20)\d\d(?:\.\d+)?", primary.get_text("EQUINOX"))
    equinox = float(years[0]) if years else 2000
    if equinox == 1950 or primary.get_text("COORD_MD").upper() == "B1950":
        return np.degrees(erfa.fk45z(*np.radians(position_deg), 1950))
    if equinox == 2000:
        return position_deg
    vectors = erfa.s2c(*np.radians(position_deg)) @ erfa.pmat76(*erfa.epj2jd(equinox))
    return np.degrees(erfa.c2s(vectors))
