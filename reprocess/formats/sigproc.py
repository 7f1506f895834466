"""SIGPROC filterbank files: a header of tagged values, then the samples."""

import math
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reprocess.core import coordinates
from reprocess.core.header import SECONDS_PER_DAY, SIMULATED_SOURCE, Header
from reprocess.errors import BadFile, NotSearchData, ReprocessError
from reprocess.formats.fingerprint import compute_fingerprint
from reprocess.formats.observation import Observation
from reprocess.formats.reading import limits
from reprocess.formats.reading.rawfile import LocalFile, PagedFile, ReadAt
from reprocess.formats.reading.recording import READ_BYTES, Recording
from reprocess.formats.reading.reference_dm import extend_by_sweep, restore_delays
from reprocess.formats.reading.sample_format import UNNAMED_POLARISATIONS_NOTE
from reprocess.formats.samples import from_stream, read_stream, repack, to_stream
from reprocess.telescope.sites import is_parkes

MAGIC = b"\x0c\0\0\0HEADER_START"
_MAX_HEADER_BYTES = 2**18  # enough for a table of 8192 frequencies
_MAX_STRING_BYTES = 4096
_ORIGIN_SEPARATOR = "; "
_SPACING_TOLERANCE = 1e-3  # in channels; less even frequencies are written as a table

# A key does not give the length of its value, so an unknown key cannot be skipped.
_STRING_KEYS = ("source_name", "rawdatafile")
_MARKER_KEYS = ("HEADER_START", "FREQUENCY_START", "FREQUENCY_END")
_INTEGER_KEYS = "telescope_id machine_id data_type barycentric pulsarcentric nbits nsamples nchans"
_INTEGER_KEYS += " nifs nbeams ibeam nbins"
_DOUBLE_KEYS = "az_start za_start src_raj src_dej tstart tsamp fch1 foff fchannel refdm period"
_DOUBLE_KEYS += " gal_l gal_b"
_STRUCT_FORMATS = {"signed": "<b", "npuls": "<q"} | dict.fromkeys(_INTEGER_KEYS.split(), "<i")
_STRUCT_FORMATS |= dict.fromkeys(_DOUBLE_KEYS.split(), "<d")

# The codes of SIGPROC, PRESTO and dspsr. Telescope 9 is omitted: it is the 140ft or the ATA.
_TELESCOPES = {1: "Arecibo", 2: "Ooty", 3: "Nancay", 4: "Parkes", 5: "Jodrell", 6: "GBT"}
_TELESCOPES |= {7: "GMRT", 8: "Effelsberg", 10: "SRT", 11: "LOFAR", 12: "VLA", 20: "CHIME"}
_TELESCOPES |= {21: "FAST", 30: "MWA", 64: "MeerKAT", 65: "KAT-7", 82: "eMerlin"}
_BACKENDS = {1: "PSPM", 2: "WAPP", 3: "AOFTM", 4: "BPP", 5: "OOTY", 6: "SCAMP", 7: "GMRTFB"}
_BACKENDS |= {8: "PULSAR2000", 9: "PARSPEC", 10: "BPSR", 11: "BG/P", 12: "PDEV", 14: "GMRTNEW"}
_BACKENDS |= {20: "CHIME+PSR", 30: "MWA-VCS", 31: "MWAX-VCS", 32: "MWAX-RTB", 64: "KAT"}
_BACKENDS |= {65: "KAT-DC2", 82: "loft-e", 83: "ROACH", 88: "AT-PAF"}
_SITE_BACKENDS = {"GBT": {7: "SPIGOT"}, "LOFAR": {10: "ARTEMIS"}}  # codes that were assigned twice


class SigprocReader(Recording):
    def __init__(self, file: LocalFile | PagedFile) -> None:
        self._file = file
        self.header = read_header(file.read_at, file.size)
        keys, self._data_offset = _read_keys(file.read_at)
        keys = {  # JSON has no NaN
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in keys.items()
        }
        self.original = {"format": "SIGPROC", "keys": keys}

    def read_packed(self, start: int, count: int) -> np.ndarray:
        return restore_delays(self._read_recorded, self.header, start, count)

    def _read_recorded(self, start: int, count: int) -> np.ndarray:
        first, skip_bits = divmod(start * self.header.sample_bits, 8)
        width = -(-(start + count) * self.header.sample_bits // 8) - first
        (stream,) = self._file.read_strided(self._data_offset + first, width, 1, width)
        return from_stream(stream, skip_bits, count, self.header)


def read_header(read_at: ReadAt, size: int) -> Header:
    keys, data_offset = _read_keys(read_at)
    header = _build_header(keys, size - data_offset)
    fingerprint = compute_fingerprint(header, partial(read_stream, read_at, header, data_offset))
    return extend_by_sweep(replace(header, fingerprint=fingerprint))


def parse_metadata(keys: dict[str, Any]) -> dict[str, Any]:
    """The `Header` fields that describe the instrument, the target and earlier processing."""
    ra_hours, dec_deg, reference_dm = (
        float(keys.get(key, 0)) for key in ("src_raj", "src_dej", "refdm")
    )
    position = coordinates.validate_position(
        *map(coordinates.parse_sigproc_angle, (ra_hours, dec_deg))
    )
    telescope = _get_name(_TELESCOPES, "telescope", keys.get("telescope_id", 0))
    origin = keys.get("rawdatafile", "").partition(_ORIGIN_SEPARATOR)[0]
    return {
        "ra_deg": position[0],
        "dec_deg": position[1],
        "telescope": telescope,
        "backend": _get_name(_get_backends(telescope), "machine", keys.get("machine_id", 0)),
        "source": keys.get("source_name", ""),
        "is_simulated": SIMULATED_SOURCE in (keys.get("source_name"), origin),
        "reference_dm": reference_dm if reference_dm > 0 else 0.0,  # SIGPROC's unset value is -1
    }


def _read_keys(read_at: ReadAt) -> tuple[dict[str, Any], int]:
    """The header's values by name, and its length in bytes."""
    offset = 0

    def read_value(struct_format: str) -> Any:
        nonlocal offset
        size = struct.calcsize(struct_format)
        if offset + size > _MAX_HEADER_BYTES:
            raise BadFile("the SIGPROC header has no HEADER_END within 256 KiB")
        if len(data := read_at(offset, size)) < size:
            raise BadFile("truncated within the SIGPROC header")
        offset += size
        return struct.unpack(struct_format, data)[0]

    def read_string() -> str:
        if (length := read_value("<I")) > _MAX_STRING_BYTES:
            raise BadFile(f"the SIGPROC header is damaged at byte {offset - 4}")
        characters = read_value(f"{length}s").decode(errors="replace").strip("\0 ")
        return "".join(each if each.isprintable() else "?" for each in characters)

    keys: dict[str, Any] = {}
    while (key := read_string()) != "HEADER_END":
        if key == "fchannel":
            keys.setdefault(key, []).append(read_value(_STRUCT_FORMATS[key]))
        elif key in _STRUCT_FORMATS:
            keys[key] = read_value(_STRUCT_FORMATS[key])
        elif key in _STRING_KEYS:
            keys[key] = read_string()
        elif key not in _MARKER_KEYS:
            raise BadFile(f"the SIGPROC header has an unknown key, {key[:40]!r}")
    return keys, offset


def _build_header(keys: dict[str, Any], data_bytes: int) -> Header:
    if keys.get("data_type", 1) not in (0, 1):  # some writers of filterbanks leave it at 0
        raise NotSearchData(f"SIGPROC data_type {keys['data_type']} is not a filterbank")
    required = ["nchans", "nbits", "tsamp"] + ["fch1", "foff"] * ("fchannel" not in keys)
    if missing := [key for key in required if key not in keys]:
        raise BadFile(f"the SIGPROC header has no {', '.join(missing)}")
    nchan, npol, nbits = keys["nchans"], keys.get("nifs") or 1, keys["nbits"]
    limits.check_shape(nchan, npol, nbits, keys["tsamp"])
    limits.check_start(start_mjd := keys.get("tstart", 0.0), 0)
    with np.errstate(all="ignore"):
        freqs_mhz = np.array(keys.get("fchannel") or keys["fch1"] + keys["foff"] * np.arange(nchan))
    if len(freqs_mhz) != nchan:
        raise BadFile(f"the header lists {len(freqs_mhz)} frequencies for {nchan} channels")
    limits.check_frequencies(freqs_mhz)
    if data_bytes <= 0:
        raise NotSearchData("a SIGPROC header with no samples")
    n_samples, remaining_bits = divmod(data_bytes * 8, nchan * npol * nbits)
    if not n_samples:
        raise BadFile("truncated before the end of the first sample")
    limits.check_size(n_samples * keys["tsamp"], data_bytes)

    notes = []
    if keys.get("nsamples", 0) > n_samples:
        notes.append(f"truncated: {n_samples} of {keys['nsamples']} samples are whole")
    elif remaining_bits >= 8:
        notes.append("truncated: the file ends within a sample")
    if npol == 4:
        notes.append(UNNAMED_POLARISATIONS_NOTE)
    if keys.get("barycentric"):
        notes.append("the file's times are barycentric, not topocentric")
    spacing_mhz = keys["foff"] if "fchannel" not in keys else np.median(np.diff(freqs_mhz))
    return Header(
        freqs_mhz=freqs_mhz,
        channel_width_mhz=abs(float(spacing_mhz)),
        tsamp_s=keys["tsamp"],
        n_samples=n_samples,
        nbits=nbits,
        npol=npol,
        intensity_pols=(0,) if npol == 1 else (0, 1),
        signed=keys.get("signed", 0) < 0,  # 1 is unsigned to SIGPROC, but signed to PRESTO
        msb_first=False,
        start_day=int(start_mjd),
        start_s=start_mjd % 1 * SECONDS_PER_DAY,
        beam=limits.parse_beam(keys.get("ibeam")),
        notes=tuple(notes),
        **parse_metadata(keys),
    )


def _get_backends(telescope: str) -> dict[int, str]:
    return _BACKENDS | _SITE_BACKENDS.get(telescope.upper(), {})


def _get_name(names: dict[int, str], prefix: str, code: int) -> str:
    return names.get(code, f"{prefix} {code}" if code else "")


def _get_code(names: dict[int, str], name: str) -> int:
    return next((code for code, known in names.items() if known.lower() == name.lower()), 0)


def write_sigproc(path: Path | str, observation: Observation, origin: str = "") -> None:
    """Write in chunks, with `origin` as rawdatafile. The format has no scales and no gaps."""
    header = observation.header
    freqs_mhz = header.freqs_mhz
    telescope = "Parkes" if is_parkes(header.telescope) else header.telescope
    if header.is_simulated:  # other readers reject a new key
        origin = f"{SIMULATED_SOURCE}{_ORIGIN_SEPARATOR}{origin}" if origin else SIMULATED_SOURCE
    ra_hours = (header.ra_deg or 0) / coordinates.DEGREES_PER_HOUR
    keys = [
        ("source_name", header.source or "unknown"),
        ("telescope_id", _get_code(_TELESCOPES, telescope)),
        ("machine_id", _get_code(_get_backends(telescope), header.backend)),
        ("data_type", 1),
        ("src_raj", coordinates.format_sigproc_angle(ra_hours)),
        ("src_dej", coordinates.format_sigproc_angle(header.dec_deg or 0)),
        ("tstart", header.start_mjd),
        ("tsamp", header.tsamp_s),
        ("nchans", header.nchan),
        ("nifs", header.npol),
        ("nbits", header.nbits),
        ("ibeam", header.beam or 0),
        *[("rawdatafile", origin)] * bool(origin),
        *[("signed", -1)] * header.signed,  # the one value on which SIGPROC and PRESTO agree
    ]
    steps_mhz = np.diff(freqs_mhz)
    if np.ptp(steps_mhz) < _SPACING_TOLERANCE * header.channel_width_mhz:
        keys += [("fch1", freqs_mhz[0]), ("foff", steps_mhz.mean())]
    else:
        table = [("fchannel", freq) for freq in freqs_mhz]
        keys += [("FREQUENCY_START", None), *table, ("FREQUENCY_END", None)]
    file_header = replace(header, msb_first=False)
    step = 8 * max(READ_BYTES // header.sample_bits, 1)  # eight samples end on a byte boundary
    with Path(path).open("wb") as file:
        file.write(MAGIC + b"".join(_encode_key(*key) for key in keys) + _encode_key("HEADER_END"))
        for start in range(0, header.n_samples, step):
            block = observation.read(start, min(step, header.n_samples - start))
            if block.scaling or not block.present.all():
                raise ReprocessError("SIGPROC cannot hold scales or missing samples")
            file.write(to_stream(repack(block.packed, header, False), file_header).data)


def _encode_key(key: str, value: Any = None) -> bytes:
    name = struct.pack("<I", len(key.encode())) + key.encode()
    if value is None:
        return name
    if key in _STRING_KEYS:
        return name + _encode_key(value)
    return name + struct.pack(_STRUCT_FORMATS[key], value)
