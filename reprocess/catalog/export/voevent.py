"""One burst as a VOEvent 2.0 packet, with the parameter names of the FRB VOEvent standard."""

import math
import xml.etree.ElementTree as ET
from datetime import UTC, datetime
from pathlib import Path

from reprocess.catalog.export.observation import (
    ELECTRON_MODEL,
    Row,
    fetch_bursts,
    get_arrival_time,
    identify_file_beam,
)
from reprocess.catalog.query.sql import Connection
from reprocess.core.terminal import escape_control_characters
from reprocess.errors import ReprocessError

_NAMESPACE = "http://www.ivoa.net/xml/VOEvent/v2.0"
_FRAME = "UTC-FK5-TOPO"
_DM_UNIT = "pc/cm^3"
_ARCMIN_UNIT = "MM"  # as the standard writes it
_WHOLE_SKY_DEG = 180.0  # the schema requires an error radius, even if none is known

type Parameter = tuple[str, float | str | None, str, str]  # name, value, unit, UCD


def write_voevent(connection: Connection, path: Path) -> None:
    bursts = fetch_bursts(connection, limit=2)
    if len(bursts) != 1:
        raise ReprocessError(
            f"a VOEvent describes one burst, and the query found {'several' if bursts else 'none'}"
            ": select one with --id"
        )
    ((candidate, file),) = bursts
    packet = ET.Element(
        "voe:VOEvent",
        {"xmlns:voe": _NAMESPACE},
        version="2.0",
        role="test" if file["is_simulated"] else "observation",
        ivorn=f"ivo://reprocess/candidates#{candidate['candidate_id']}",
    )
    _add_element(_add_element(packet, "Who"), "Date", f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}")
    _add_what(packet, _list_parameters(candidate, file))
    _add_where_when(packet, candidate, file)
    _add_why(packet, candidate)
    ET.indent(packet)
    path.write_bytes(ET.tostring(packet, encoding="UTF-8", xml_declaration=True) + b"\n")


def _list_parameters(candidate: Row, file: Row) -> dict[str, list[Parameter]]:
    beam, low_mhz, high_mhz = identify_file_beam(file), file["freq_lo_mhz"], file["freq_hi_mhz"]
    radius, ellipse = (beam.fwhm_arcmin / 2, _ARCMIN_UNIT), "instr.beam;pos.errorEllipse"
    return {
        "observatory parameters": [
            ("beam_semi-major_axis", *radius, f"{ellipse};phys.angSize.smajAxis"),
            ("beam_semi-minor_axis", *radius, f"{ellipse};phys.angSize.sminAxis"),
            ("beam_rotation_angle", 0.0, "Degrees", f"{ellipse};instr.offset"),
            ("sampling_time", file["tsamp_s"] * 1000, "ms", "time.resolution"),
            ("bandwidth", high_mhz - low_mhz, "MHz", "instr.bandwidth"),
            ("centre_frequency", (high_mhz + low_mhz) / 2, "MHz", "em.freq;instr"),
            ("nchan", file["nchan"], "", "meta.number"),
            ("bits_per_sample", file["nbits"], "", ""),
            ("gain", beam.gain_k_per_jy, "K/Jy", ""),
            ("tsys", beam.system_temperature_k, "K", "phot.antennaTemp"),
            ("backend", file["backend"], "", ""),
            ("beam", candidate["beam"], "", ""),
        ],
        "event parameters": [
            ("dm", candidate["dm"], _DM_UNIT, "phys.dispMeasure"),
            ("dm_error", candidate["dm_err"], _DM_UNIT, "stat.error;phys.dispMeasure"),
            ("width", candidate["width_ms"], "ms", "time.duration;src.var.pulse"),
            ("snr", candidate["snr"], "", "stat.snr"),
            ("flux", candidate["flux_jy"], "Jy", "phot.flux"),
            ("gl", candidate["gl_deg"], "deg", "pos.galactic.lon"),
            ("gb", candidate["gb_deg"], "deg", "pos.galactic.lat"),
            ("reference_frequency", candidate["ref_freq_mhz"], "MHz", "em.freq"),
        ],
        "advanced parameters": [
            ("MW_dm_limit", candidate["dm_galactic"], _DM_UNIT, "phys.dispMeasure"),
            ("galactic_electron_model", ELECTRON_MODEL, "", ""),
            ("fluence", candidate["fluence_jy_ms"], "Jy ms", ""),
            ("known_source", candidate["known_source"], "", "meta.id"),
            ("possible_source", candidate["possible_source"], "", "meta.id"),
            ("reject_reason", candidate["reject_reason"], "", ""),
        ],
        "archive": [
            ("collection", candidate["collection"], "", ""),
            ("file", candidate["file"], "", ""),
            ("time_in_file", candidate["time_s"], "s", ""),
            ("doi", file["doi"] or None, "", ""),
        ],
    }


def _add_what(packet: ET.Element, groups: dict[str, list[Parameter]]) -> None:
    what = _add_element(packet, "What")
    for group_name, parameters in groups.items():
        group = _add_element(what, "Group", name=group_name)
        for name, value, unit, ucd in parameters:
            if value is None or (isinstance(value, float) and not math.isfinite(value)):
                continue
            kind = "string" if isinstance(value, str) else "int" if type(value) is int else "float"
            optional = {key: text for key, text in (("unit", unit), ("ucd", ucd)) if text}
            _add_element(group, "Param", name=name, value=value, dataType=kind, **optional)
    description = "The time is at reference_frequency. Flux and fluence are lower limits."
    _add_element(what, "Description", description)


def _add_where_when(packet: ET.Element, candidate: Row, file: Row) -> None:
    where_when = _add_element(packet, "WhereWhen")
    location = _add_element(where_when, "ObsDataLocation")
    _add_element(location, "ObservatoryLocation", id=file["telescope"] or "GEOSURFACE")
    observation = _add_element(location, "ObservationLocation")
    _add_element(observation, "AstroCoordSystem", id=_FRAME)
    coordinates = _add_element(observation, "AstroCoords", coord_system_id=_FRAME)
    time = _add_element(_add_element(coordinates, "Time", unit="s"), "TimeInstant")
    _add_element(time, "ISOTime", f"{get_arrival_time(candidate):%Y-%m-%dT%H:%M:%S.%f}")
    position = _add_element(coordinates, "Position2D", unit="deg")
    _add_element(position, "Name1", "RA")
    _add_element(position, "Name2", "Dec")
    value = _add_element(position, "Value2")
    _add_element(value, "C1", candidate["ra_deg"])
    _add_element(value, "C2", candidate["dec_deg"])
    _add_element(position, "Error2Radius", candidate["pos_err_deg"] or _WHOLE_SKY_DEG)
    if not candidate["pos_err_deg"]:
        _add_element(where_when, "Description", "The beam's width, and so the error, is unknown.")


def _add_why(packet: ET.Element, candidate: Row) -> None:
    """The importance is the probability of an FRB, so 0 for a pulsar or a rejected candidate."""
    why = _add_element(packet, "Why")
    is_pulsar = not (candidate["known_source"] or "FRB").startswith("FRB")
    importance = 0 if is_pulsar or not candidate["accepted"] else candidate["probability"]
    if importance is not None:
        why.set("importance", f"{importance:.4f}")
    _add_element(why, "Name", candidate["candidate_id"])


def _add_element(
    parent: ET.Element, tag: str, text: object = None, /, **attributes: object
) -> ET.Element:
    # XML cannot hold control characters, even escaped.
    element = ET.SubElement(
        parent, tag, {k: escape_control_characters(str(v)) for k, v in attributes.items()}
    )
    element.text = None if text is None else escape_control_characters(str(text))
    return element
