"""Candidates together with their observing setup, for the formats that announce a burst."""

import math
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import erfa

from reprocess.catalog.query.result import require_columns
from reprocess.catalog.query.sql import Connection, fetch_records
from reprocess.core.header import MJD_ZERO
from reprocess.errors import ReprocessError
from reprocess.telescope.radiometer import SPILLOVER_K, compute_sky_temperature_k
from reprocess.telescope.receivers import identify_beam

ELECTRON_MODEL = "NE2001"

type Row = dict[str, Any]


class BeamParameters(NamedTuple):
    """At the band's centre. NaN where the receiver is unknown."""

    fwhm_arcmin: float
    gain_k_per_jy: float
    system_temperature_k: float


def identify_file_beam(file: Row) -> BeamParameters:
    """`file` is a row of the table `files`."""
    centre_mhz = (file["freq_lo_mhz"] + file["freq_hi_mhz"]) / 2
    beam = identify_beam(file["telescope"] or "", file["receiver"] or "", file["beam"], centre_mhz)
    sky_k = compute_sky_temperature_k(file["ra_deg"], file["dec_deg"], centre_mhz)
    temperature_k = beam.temperature_k + SPILLOVER_K + sky_k
    return BeamParameters(beam.compute_fwhm_arcmin(centre_mhz), beam.gain_k_per_jy, temperature_k)


def fetch_bursts(connection: Connection, limit: int) -> list[tuple[Row, Row]]:
    """(candidate, file) for the brightest row of each event in `result`, up to `limit` events."""
    require_columns(connection, "candidate_id")
    rows = fetch_records(
        connection,
        f"""SELECT c, f FROM candidates c JOIN files f USING (collection, file)
        WHERE candidate_id IN (SELECT candidate_id FROM result)
        QUALIFY row_number() OVER (PARTITION BY event_id ORDER BY snr DESC, candidate_id) = 1
        ORDER BY snr DESC, candidate_id LIMIT {limit:d}""",
    )
    return [(_use_fitted_position(row["c"]), row["f"]) for row in rows]


def _use_fitted_position(candidate: Row) -> Row:
    """Replace the beam's centre by the position fitted to all beams, if there is one."""
    if candidate["event_ra_deg"] is None:
        return candidate
    fitted = {name: candidate[f"event_{name}"] for name in ("ra_deg", "dec_deg", "pos_err_deg")}
    gl, gb = erfa.icrs2g(math.radians(fitted["ra_deg"]), math.radians(fitted["dec_deg"]))
    return candidate | fitted | {"gl_deg": math.degrees(gl), "gb_deg": math.degrees(gb)}


def get_arrival_time(candidate: Row) -> datetime:
    """Topocentric UTC. Raises ReprocessError if the candidate has no date or no position."""
    if None in (candidate["mjd"], candidate["ra_deg"], candidate["dec_deg"]):
        raise ReprocessError(
            f"this format needs a time and a position, which {candidate['candidate_id']} lacks"
        )
    return MJD_ZERO + timedelta(days=candidate["mjd"])
