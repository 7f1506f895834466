"""An FRB report for the Transient Name Server's bulk interface. Nothing here sends it."""

import json
from pathlib import Path
from typing import Any

from reprocess.catalog.export.observation import ELECTRON_MODEL, Row, fetch_bursts, get_arrival_time
from reprocess.catalog.query.sql import Connection
from reprocess.errors import ReprocessError

MAX_BURSTS = 100  # a longer list is a mistaken query, not a report that someone has reviewed
_FRB_TYPE_ID = 5
_JY_ID, _JY_MS_ID, _MS_ID, _MHZ_ID, _PC_CM3_ID = 8, 22, 23, 24, 25  # the server's unit codes


def write_tns_report(connection: Connection, path: Path) -> None:
    bursts = fetch_bursts(connection, MAX_BURSTS + 1)
    if not 1 <= len(bursts) <= MAX_BURSTS:
        raise ReprocessError(f"a TNS report takes 1 to {MAX_BURSTS} bursts: select them with --id")
    entries = {str(index): _build_entry(*burst) for index, burst in enumerate(bursts)}
    path.write_text(json.dumps({"frb_report": entries}, indent=2) + "\n")


def _build_entry(candidate: Row, file: Row) -> dict[str, Any]:
    """Fields that only the author knows, such as the reporting group, are left empty."""
    if file["is_simulated"] or candidate["known_source"]:
        reason = "simulated" if file["is_simulated"] else candidate["known_source"]
        raise ReprocessError(
            f"a TNS report is for new, real bursts, and {candidate['candidate_id']} is {reason}"
        )
    time = get_arrival_time(candidate).isoformat(" ", "milliseconds")
    error = {"error": candidate["pos_err_deg"], "units": "deg"}
    photometry = {
        "obsdate": time,
        "flux": candidate["flux_jy"],
        "flux_units": _JY_ID,
        "filter_value": None,
        "instrument_value": None,
        "snr": candidate["snr"],
        "fluence": candidate["fluence_jy_ms"],
        "fluence_unitid": _JY_MS_ID,
        "burst_width": candidate["width_ms"],
        "burst_width_unitid": _MS_ID,
        "burst_bandwidth": candidate["freq_hi_mhz"] - candidate["freq_lo_mhz"],
        "burst_bandwidth_unitid": _MHZ_ID,
        "ref_freq": candidate["ref_freq_mhz"],
        "ref_freq_unitid": _MHZ_ID,
        "inst_bandwidth": file["freq_hi_mhz"] - file["freq_lo_mhz"],
        "inst_bandwidth_unitid": _MHZ_ID,
        "channels_no": file["nchan"],
        "sampling_time": file["tsamp_s"] * 1000,
        "sampling_time_unitid": _MS_ID,
        "comments": "The time is topocentric, at ref_freq. Flux and fluence are lower limits.",
    }
    entry = {
        "ra": {"value": candidate["ra_deg"], **error},
        "dec": {"value": candidate["dec_deg"], **error},
        **dict.fromkeys(("reporter", "reporting_groupid", "groupid")),
        "internal_name": candidate["candidate_id"],
        "at_type": _FRB_TYPE_ID,
        "discovery_datetime": time,
        "dm": candidate["dm"],
        "dm_err": candidate["dm_err"],
        "dm_unitid": _PC_CM3_ID,
        "galactic_max_dm": candidate["dm_galactic"],
        "galactic_max_dm_model": ELECTRON_MODEL,
        "remarks": f"Found in {file['collection']}, file {file['file']}.",
        "photometry": {"photometry_group": {"0": photometry}},
    }
    return _stringify_values(entry)


def _stringify_values(value: Any) -> Any:
    """The report holds every value as a string, which is empty if the value is unknown."""
    if isinstance(value, dict):
        return {key: _stringify_values(item) for key, item in value.items()}
    return "" if value is None else str(value)
