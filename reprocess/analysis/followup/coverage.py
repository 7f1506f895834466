"""The searched files that cover a position."""

import math
from dataclasses import dataclass

from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.query.filters import Filters, build_simulation_condition
from reprocess.catalog.query.sql import Connection, fetch_records, format_number
from reprocess.core.coordinates import compute_separation_deg
from reprocess.telescope.receivers import identify_beam

MAX_BEAM_RADIUS_DEG = 5.0  # of any listed telescope at any frequency that it records


@dataclass(frozen=True)
class Target:
    ra_deg: float
    dec_deg: float
    radius_deg: float  # within which the source lies
    dm_min: float
    dm_max: float


def find_covering_files(connection: Connection, target: Target, filters: Filters) -> list[Row]:
    """The usable rows of `files` whose half-power circle touches the target's, with `flags`."""
    reach_deg = target.radius_deg + MAX_BEAM_RADIUS_DEG
    conditions = [
        "quality IS DISTINCT FROM 'unusable' AND unflagged_fraction > 0",
        f"abs(dec_deg - {format_number(target.dec_deg)}) <= {format_number(reach_deg)}",
        build_simulation_condition(connection, filters),
        *filters.build_file_conditions(),
    ]
    sql = (
        "FROM files JOIN (SELECT collection, file, flags, unflagged_fraction FROM _searched_files) "
        f"USING (collection, file) WHERE {' AND '.join(conditions)} ORDER BY start_mjd, beam, file"
    )
    return [file for file in fetch_records(connection, sql) if _is_covering(file, target)]


def _is_covering(file: Row, target: Target) -> bool:
    centre_mhz = (file["freq_lo_mhz"] + file["freq_hi_mhz"]) / 2
    beam = identify_beam(file["telescope"] or "", file["receiver"] or "", file["beam"], centre_mhz)
    radius_deg = beam.compute_fwhm_arcmin(centre_mhz) / 2 / 60
    position = file["ra_deg"], file["dec_deg"]
    separation_deg = compute_separation_deg(*position, target.ra_deg, target.dec_deg)
    return bool(separation_deg <= target.radius_deg + (0 if math.isnan(radius_deg) else radius_deg))
