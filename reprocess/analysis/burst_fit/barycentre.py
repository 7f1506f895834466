"""From a telescope's clock to the Solar System's barycentre, with installed data alone.

ERFA is called directly, since astropy's time scales and sites download tables. Taking UT1 as UTC
costs at most 1.4 µs, and omitting polar motion 0.05 µs.
"""

import math
from importlib.resources import files
from typing import NamedTuple

import erfa
import numpy as np
from jplephem.spk import SPK

from reprocess.core.coordinates import to_unit_vectors
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.telescope.sites import PARKES_NAMES

EPHEMERIS = "DE421"  # ERFA's own series for the Earth is wrong by up to 45 µs
MJD_RANGE = (41317, 71184)  # from the first whole leap second to the end of the ephemeris
BARYCENTRE, EARTH_MOON, SUN, EARTH = 0, 3, 10, 399  # NAIF's codes
SOLAR_MASS_S = 4.925490947e-6  # GM / c³


class Site(NamedTuple):
    name: str  # as PINT and Tempo2 know it
    position_m: tuple[float, float, float]  # ITRF


SITES = dict.fromkeys(PARKES_NAMES, Site("parkes", (-4554231.5, 2816759.1, -3454036.3))) | {
    site.name.upper(): site
    for site in (
        Site("arecibo", (2390487.1, -5564731.4, 1994720.6)),
        Site("chime", (-2059166.3, -3621303.0, 4814304.1)),
        Site("effelsberg", (4033947.1, 486990.9, 4900431.1)),
        Site("fast", (-1668557.0, 5506838.0, 2744934.0)),
        Site("gbt", (882589.3, -4924872.4, 3943729.4)),
        Site("meerkat", (5109360.1, 2006852.6, -3238948.1)),
    )
}


class BarycentricTime(NamedTuple):
    mjd: float  # TDB
    error_s_per_deg: float  # the largest change that a shift of the source's position can cause


def get_site(telescope: str) -> Site | None:
    return SITES.get(telescope.strip().upper())


def convert_to_barycentre(
    header: Header, time_s: float, position_deg: tuple[float, float]
) -> BarycentricTime | None:
    """For an arrival at infinite frequency, `time_s` after the start of a recording.

    None if the telescope's position is not known, the date is outside MJD_RANGE, or the file's
    times are not topocentric.
    """
    site = get_site(header.telescope)
    is_barycentred = any("barycentric" in note for note in header.notes)
    if is_barycentred or not site or not MJD_RANGE[0] <= header.start_day < MJD_RANGE[1]:
        return None
    day, utc = erfa.DJM0 + header.start_day, (header.start_s + time_s) / SECONDS_PER_DAY
    # The leap seconds at 0h, since elapsed time also counts one that falls in the recording.
    tt = utc + (erfa.dat(*erfa.jd2cal(day, 0)) + erfa.TTMTAI) / SECONDS_PER_DAY
    x_km, y_km, z_km = site_km = np.array(site.position_m) / 1e3
    geometry = math.atan2(y_km, x_km), math.hypot(x_km, y_km), z_km
    tdb = tt + erfa.dtdb(day, tt, utc % 1, *geometry) / SECONDS_PER_DAY
    with SPK.open(str(files("skyfield_data") / "data" / f"{EPHEMERIS.lower()}.bsp")) as kernel:
        earth_moon_km, earth_km, sun_km = (
            kernel[bodies].compute(day, tdb)
            for bodies in ((BARYCENTRE, EARTH_MOON), (EARTH_MOON, EARTH), (BARYCENTRE, SUN))
        )
    telescope_km = earth_moon_km + earth_km + erfa.c2t06a(day, tt, day, utc, 0, 0).T @ site_km
    direction, telescope_s = to_unit_vectors(*position_deg), 1e3 * telescope_km / erfa.CMPS
    to_sun_au = 1e3 * (sun_km - telescope_km) / erfa.DAU
    shapiro_s = -2 * SOLAR_MASS_S * math.log(np.linalg.norm(to_sun_au) - to_sun_au @ direction)
    return BarycentricTime(
        float(header.start_day + (tdb + (telescope_s @ direction - shapiro_s) / SECONDS_PER_DAY)),
        math.radians(np.linalg.norm(np.cross(telescope_s, direction))),
    )
