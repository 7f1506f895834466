"""The headers of a search-mode PSRFITS file, and the byte offsets and times of its rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from reprocess.core.header import SECONDS_PER_DAY, SIMULATED_SOURCE, Header
from reprocess.errors import BadFile, NotSearchData
from reprocess.formats.fingerprint import compute_fingerprint
from reprocess.formats.psrfits.fits import NUMBER_TYPES, FitsColumn, Hdu, read_hdus
from reprocess.formats.psrfits.position import add_scan_positions, parse_position
from reprocess.formats.reading import limits
from reprocess.formats.reading.rawfile import ReadAt
from reprocess.formats.reading.sample_format import UNNAMED_POLARISATIONS_NOTE
from reprocess.formats.samples import read_stream

SIMULATED_KEYWORD = "SIMULATE"  # our own, in the primary header
CHANNEL_COLUMNS = ("DAT_FREQ", "DAT_WTS", "DAT_OFFS", "DAT_SCL")
POSITION_COLUMNS = ("RA_SUB", "DEC_SUB")
HEADER_COLUMNS = ("OFFS_SUB", *POSITION_COLUMNS)  # those that `build_header` uses
_SEARCH_MODES = ("SEARCH", "SRCH")
_OTHER_MODES = {"PSR": "fold-mode", "FOLD": "fold-mode"}
_OTHER_MODES |= dict.fromkeys(("CAL", "LEVCAL", "FON", "FOF", "PCM"), "calibration")
_NOISE_DIODE_MODES = ("SYNC", "EXT1", "EXT2", "ON")  # any other CAL_MODE is OFF or a placeholder
_MAX_ROW_BYTES = 2**31
_MAX_DROPPED_PER_ROW = 100  # OFFS_SUB is ignored if it implies more dropped rows than this
_MIN_IRREGULAR_STEPS = 3  # this many gaps, one after every row, mean a different row length
_LEADING_MARGIN_ROWS = 0.25  # OFFS_SUB may be a row's start or end, ±0.5 from its centre
_STEP_MARGIN_ROWS = 0.55  # a partly filled last row is centred up to 0.5 early
_CHANNEL_WIDTH_TOLERANCE = 0.02  # relative; CHAN_BW is more precise than float32 DAT_FREQ


@dataclass(frozen=True)
class SubintTable:
    """The SUBINT table."""

    hdus: list[Hdu]  # every header up to the table's own
    columns: dict[str, FitsColumn]
    row_bytes: int
    row_samples: int
    row_count: int  # complete rows in the file
    header: Header  # as if no row were dropped or padded

    def get_offset(self, row: int, name: str) -> int:
        return self.hdus[-1].data_offset + row * self.row_bytes + self.columns[name].offset

    def read_cell(self, read_at: ReadAt, row: int, name: str) -> np.ndarray:
        column = self.columns[name]
        data = read_at(self.get_offset(row, name), column.width)
        if len(data) < column.width:
            raise BadFile("truncated before the end of the first row")
        with np.errstate(invalid="ignore"):
            return np.frombuffer(data, NUMBER_TYPES[column.code]).astype(np.float64)

    def convert_byte_order(self, stream: np.ndarray) -> np.ndarray:
        """DATA's big-endian bytes as a `Block` holds them, in place where possible."""
        header = self.header
        if header.nbits == 32 and self.columns["DATA"].code == "J":
            return stream.view(">i4" if header.signed else ">u4").astype("<f4").view(np.uint8)
        if header.nbits > 8:
            stream.view(f"u{header.nbits // 8}").byteswap(inplace=True)
        return stream

    def read_recorded(self, read_at: ReadAt, start: int, count: int) -> np.ndarray:
        """Packed samples, counted as if no row were dropped; fewer at the end of the file."""
        parts = [np.empty((0, self.header.sample_bytes), np.uint8)]
        end = min(start + count, self.header.n_samples)
        while start < end:
            row, first = divmod(start, self.row_samples)
            count = min(end - start, self.row_samples - first)
            parts.append(
                read_stream(read_at, self.header, self.get_offset(row, "DATA"), first, count)
            )
            start += count
        return self.convert_byte_order(np.concatenate(parts))


def read_header(read_at: ReadAt, size: int | None) -> Header:
    """The header, from the table's first and last rows; from the first alone with no `size`."""
    table = read_table(read_at, size)
    rows = sorted({0, table.row_count - 1 if size else 0})
    cells = {
        name: np.concatenate([table.read_cell(read_at, row, name) for row in rows])
        for name in HEADER_COLUMNS
        if name in table.columns and table.columns[name].repeat == 1
    }
    return build_header(table, read_at, np.array(rows), cells)[0]


def read_table(read_at: ReadAt, size: int | None) -> SubintTable:
    """Parse the headers and the first row's frequencies. With no `size`, NAXIS2 is trusted."""
    hdus = _read_hdus_to_subint(read_at)
    primary, subint = hdus[0], hdus[-1]
    is_search_mode = primary.get_text("OBS_MODE").upper() in _SEARCH_MODES
    if (subint.get_number("NBIN") or 1) > 1 and not is_search_mode:
        raise NotSearchData("fold-mode data (NBIN is above 1)")
    if not (declared_rows := subint.require_count("NAXIS2")):
        raise NotSearchData("the SUBINT table has no rows")
    nchan, nbits, row_samples = map(subint.require_count, ("NCHAN", "NBITS", "NSBLK"))
    npol = int(subint.get_number("NPOL") or 1)  # validated against the width of DATA
    tsamp_s, row_bytes = subint.require_number("TBIN"), subint.require_count("NAXIS1")
    limits.check_shape(nchan, npol, nbits, tsamp_s)
    limits.check_size(declared_rows * row_samples * tsamp_s, declared_rows * row_bytes)
    if row_bytes > _MAX_ROW_BYTES:
        raise BadFile(f"an impossible size, rows of {row_bytes} bytes: the limit is 2 GiB")
    columns = _parse_columns(subint, nchan, npol, row_samples * nchan * npol * nbits)

    row_count = declared_rows
    if size is not None:
        row_count = min(row_count, (size - subint.data_offset) // row_bytes)
    if row_count < 1:
        raise BadFile("truncated before the end of the first row")
    notes = []
    if row_count < declared_rows:
        notes.append(f"truncated: {row_count} of {declared_rows} rows are whole")
    if nbits == 32 and columns["DATA"].code == "J":
        notes.append("32-bit integers are read as floats, exact up to 16,777,216")
    if has_unnamed_polarisations(subint):
        notes.append(UNNAMED_POLARISATIONS_NOTE)
    day, second = primary.get_number("STT_IMJD"), primary.get_number("STT_SMJD")
    if day is None or second is None:
        day = second = 0
    is_summed = subint.get_text("POL_TYPE").upper().startswith(("I", "STOKE", "AA+BB"))
    header = Header(
        freqs_mhz=np.zeros(nchan),
        channel_width_mhz=0.0,
        tsamp_s=tsamp_s,
        n_samples=row_count * row_samples,
        nbits=nbits,
        npol=npol,
        intensity_pols=(0,) if npol == 1 or is_summed else (0, 1),
        signed=_is_signed(subint, columns["DATA"], nbits),
        start_day=int(day),
        start_s=second
        + day % 1 * SECONDS_PER_DAY
        + (primary.get_number("STT_OFFS") or 0)
        + _get_row_offset(subint) * row_samples * tsamp_s,
        beam=limits.parse_beam(primary.get_number("IBEAM")),
        notes=tuple(notes),
        **parse_metadata(primary),
    )
    limits.check_start(header.start_day, header.start_s)
    table = SubintTable(hdus, columns, row_bytes, row_samples, row_count, header)
    freqs_mhz = table.read_cell(read_at, 0, "DAT_FREQ")[:nchan]
    limits.check_frequencies(freqs_mhz)
    width_mhz = float(np.median(abs(np.diff(freqs_mhz))))
    declared_mhz = abs(subint.get_number("CHAN_BW") or 0)
    if math.isclose(declared_mhz, width_mhz, rel_tol=_CHANNEL_WIDTH_TOLERANCE):
        width_mhz = declared_mhz
    return replace(table, header=replace(header, freqs_mhz=freqs_mhz, channel_width_mhz=width_mhz))


def parse_metadata(primary: Hdu) -> dict[str, Any]:
    """The `Header` fields that describe the instrument and the target."""
    ra_deg, dec_deg = parse_position(primary)
    source = primary.get_text("SRC_NAME")
    return {
        "ra_deg": ra_deg,
        "dec_deg": dec_deg,
        "telescope": primary.get_text("TELESCOP"),
        "backend": primary.get_text("BACKEND"),
        "receiver": primary.get_text("FRONTEND"),
        "source": source,
        "is_simulated": source == SIMULATED_SOURCE or bool(primary.get_number(SIMULATED_KEYWORD)),
        "channel_dm": primary.get_number("CHAN_DM"),
    }


def check_observing_mode(primary: Hdu) -> None:
    """Raise NotSearchData for folded data and for calibration scans."""
    if (mode := primary.get_text("OBS_MODE").upper()) in _OTHER_MODES:
        raise NotSearchData(f"{_OTHER_MODES[mode]} data (OBS_MODE is {mode})")
    if (mode := primary.get_text("CAL_MODE").upper()) in _NOISE_DIODE_MODES:
        raise NotSearchData(f"calibration data: the noise diode was on (CAL_MODE is {mode})")


def has_unnamed_polarisations(subint: Hdu) -> bool:
    names = ("I", "STOKE", "COHERENCE", "AA", "XX", "YY", "LL", "RR", "PP")
    is_named = subint.get_text("POL_TYPE").upper().startswith(names)
    return subint.get_number("NPOL") == 4 and not is_named


def compute_zero_offset(subint: Hdu) -> float:
    """ZERO_OFF, whose sign PRESTO and dspsr ignore too, minus the TZERO of DATA."""
    fits_zero = subint.get_number(f"TZERO{subint.parse_columns()['DATA'].number}")
    return abs(subint.get_number("ZERO_OFF") or 0) - (fits_zero or 0)


def build_header(
    table: SubintTable, read_at: ReadAt, rows: np.ndarray, cells: Mapping[str, np.ndarray]
) -> tuple[Header, np.ndarray]:
    """The complete header, and the slot in time of each of `rows`.

    `cells` holds those rows of the `HEADER_COLUMNS` that the table has.
    """
    header, slots = _assign_slots(table, rows, cells.get("OFFS_SUB", np.zeros(len(rows))))
    if cells.keys() >= set(POSITION_COLUMNS):
        positions_deg = np.array([cells[name] for name in POSITION_COLUMNS])
        row_s = table.row_samples * header.tsamp_s
        header = add_scan_positions(header, table.hdus[0], row_s, slots, positions_deg)
    fingerprint = compute_fingerprint(header, partial(table.read_recorded, read_at))
    return replace(header, fingerprint=fingerprint), slots


def _assign_slots(
    table: SubintTable, rows: np.ndarray, centres_s: np.ndarray
) -> tuple[Header, np.ndarray]:
    """Find dropped rows from OFFS_SUB, and the padding of the last row from NSTOT."""
    header, subint = table.header, table.hdus[-1]
    row_s = table.row_samples * header.tsamp_s
    dropped = np.zeros(len(rows), np.int64)
    notes = list(header.notes)
    is_set = (centres_s > 0) & (centres_s < limits.MAX_DURATION_S)  # often left at zero
    if is_set.any():
        delays = centres_s[is_set] / row_s - 0.5 - rows[is_set]  # in rows
        leading = max(math.floor(delays[0] + _LEADING_MARGIN_ROWS - _get_row_offset(subint)), 0)
        if leading >= table.row_count:  # a later file of a split observation that lacks NSUBOFFS
            header, leading = replace(header, start_s=header.start_s + leading * row_s), 0
        steps = np.diff(np.floor(delays - delays[0] + _STEP_MARGIN_ROWS))
        if (
            (len(steps) >= _MIN_IRREGULAR_STEPS and steps.all())
            or (steps < 0).any()
            or steps.sum() > _MAX_DROPPED_PER_ROW * table.row_count
        ):
            notes.append("OFFS_SUB is inconsistent, so the rows are read as consecutive")
        else:
            dropped[is_set] = leading + np.concatenate([[0], steps.cumsum()])
            dropped = np.maximum.accumulate(dropped)
    slot_count = table.row_count + int(dropped[-1])
    if dropped[-1]:
        notes.append(f"{dropped[-1]} of {slot_count} rows were dropped in recording")
    # NSTOT may or may not count dropped rows, and is used only if it ends in the last row.
    total = subint.get_number("NSTOT") or 0
    paddings = (count * table.row_samples - total for count in (table.row_count, slot_count))
    padding = next((int(each) for each in paddings if 0 <= each < table.row_samples), 0)
    n_samples = slot_count * table.row_samples - padding
    return replace(header, n_samples=n_samples, notes=tuple(notes)), rows + dropped


def _read_hdus_to_subint(read_at: ReadAt) -> list[Hdu]:
    hdus: list[Hdu] = []
    for hdu in read_hdus(read_at):
        hdus.append(hdu)
        check_observing_mode(hdus[0])
        if hdu.get_text("EXTNAME").upper() == "SUBINT":
            return hdus
    if not hdus or hdus[0].get_text("OBS_MODE").upper() in _SEARCH_MODES:
        raise BadFile("truncated or damaged before its SUBINT table")
    raise NotSearchData("a FITS file with no SUBINT table")


def _parse_columns(subint: Hdu, nchan: int, npol: int, row_bits: int) -> dict[str, FitsColumn]:
    """The numeric columns and DATA, validated against the header."""
    columns = subint.parse_columns()
    lengths: dict[str, tuple[int, ...]] = {"OFFS_SUB": (1,)}
    lengths |= dict.fromkeys(CHANNEL_COLUMNS, (nchan, nchan * npol))
    for name in ("DATA", "DAT_FREQ"):
        if name not in columns:
            raise BadFile(f"the SUBINT table has no {name} column")
    for name, allowed in lengths.items():
        column = columns.get(name)
        if column and (column.repeat not in allowed or column.code not in NUMBER_TYPES):
            raise BadFile(f"{name} is {column.repeat}{column.code}, not {allowed[-1]} numbers")
    data = columns["DATA"]
    if not row_bits or data.width != -(-row_bits // 8) or data.code not in "XBIJE":
        raise BadFile(
            f"DATA is {data.repeat}{data.code}, but NSBLK × NCHAN × NPOL × NBITS is {row_bits} bits"
        )
    return {name: c for name, c in columns.items() if c is data or c.code in NUMBER_TYPES}


def _get_row_offset(subint: Hdu) -> float:
    return max(subint.get_number("NSUBOFFS") or 0, 0)


def _is_signed(subint: Hdu, data: FitsColumn, nbits: int) -> bool:
    declared = subint.get_number("SIGNINT")
    if declared is None or subint.get_number(f"TZERO{data.number}"):
        return data.code in "IJ" and nbits > 8  # as FITS defines these types
    return bool(declared)
