"""Candidate lists for PRESTO, Heimdall and FETCH."""

import csv
import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path, PurePosixPath

from reprocess.catalog.export.observation import Row, identify_file_beam
from reprocess.catalog.export.text_tables import stream_rows
from reprocess.catalog.query.result import require_columns
from reprocess.catalog.query.sql import Connection, fetch_records
from reprocess.core.coordinates import DEGREES_PER_HOUR, format_sexagesimal
from reprocess.core.terminal import escape_control_characters

INF_NOTE = "Exported by reprocess. There is no time series; the DM is the brightest pulse's."
_SINGLEPULSE_HEADER = "# DM      Sigma      Time (s)     Sample    Downfact\n"
_CANDMAKER_HEADER = ("file", "snr", "stime", "width", "dm", "label", "chan_mask_path", "num_files")
_MAX_STEM_LENGTH = 100  # leaves room for a prefix and a suffix in a file name of 255 bytes

type FileLists = dict[str, dict[str, str]]  # input file's stem: {suffix: text}, the list first


def build_file_lists(connection: Connection, format_name: str) -> FileLists:
    """A `singlepulse` or `cand` list for each input file, since neither has a file column."""
    require_columns(connection, "collection", "file")
    files = fetch_records(connection, "FROM files SEMI JOIN result USING (collection, file)")
    by_key = {_get_key(file): file for file in files}
    stem_counts = Counter(_build_stem(file).lower() for file in files)
    lists: FileLists = {}
    for key, group in groupby(_fetch_pulses(connection), _get_key):
        stem, pulses = _build_stem(by_key[key]), list(group)
        if stem_counts[stem.lower()] > 1:
            stem += "_" + hashlib.sha256(repr(key).encode()).hexdigest()[:8]
        if format_name == "cand":
            lists[stem] = {".cand": "".join(map(_format_cand_row, pulses))}
        else:
            lists[stem] = {
                ".singlepulse": _SINGLEPULSE_HEADER + "".join(map(_format_singlepulse_row, pulses)),
                ".inf": _format_inf(stem, by_key[key], max(pulses, key=lambda p: p["snr"])["dm"]),
            }
    empty = "" if format_name == "cand" else _SINGLEPULSE_HEADER
    return lists or {"empty": {f".{format_name}": empty}}


def write_candmaker_csv(connection: Connection, path: Path) -> None:
    """The input of `your_candmaker.py`, which makes cut-outs for FETCH. The label 1 is "burst"."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(_CANDMAKER_HEADER)
        for pulse in _fetch_pulses(connection):
            values = [pulse[name] for name in ("snr", "time_s", "log2_width", "dm")]
            writer.writerow([pulse["path"] or f"./{pulse['file']}", *values, 1, "", 1])


def _get_key(row: Row) -> tuple[str, str]:
    return row["collection"], row["file"]


def _build_stem(file: Row) -> str:
    stem = PurePosixPath(file["file"].removesuffix(".gz")).stem
    return re.sub(r"[^\w+.-]|^[.-]", "_", stem, flags=re.ASCII)[:_MAX_STEM_LENGTH]


def _fetch_pulses(connection: Connection) -> Iterator[Row]:
    """The rows of `result`, by file and time. `width` and `sample` count samples."""
    require_columns(connection, "collection", "file", "dm", "snr", "time_s", "width_ms")
    sql = """SELECT collection, file, f.path, r.dm, r.snr, r.time_s,
            greatest(0, floor(round(r.time_s / f.tsamp_s, 3)))::BIGINT AS sample,
            greatest(1, r.width_ms / 1000 / f.tsamp_s)::BIGINT AS width,
            log2(greatest(1, r.width_ms / 1000 / f.tsamp_s))::BIGINT AS log2_width
        FROM result r JOIN files f USING (collection, file) ORDER BY collection, file, r.time_s"""
    names, rows = stream_rows(connection, sql)
    return (dict(zip(names, row, strict=True)) for row in rows)


def _format_singlepulse_row(pulse: Row) -> str:
    return "{dm:7.2f} {snr:7.2f} {time_s:13.6f} {sample:10d}     {width:3d}\n".format_map(pulse)


def _format_cand_row(pulse: Row) -> str:
    """S/N, sample, time, log2 of the width, DM trial, DM, members, first and last sample.

    A fitted DM has no trial index, so that is 0. The catalogue keeps no trigger count, so the
    members are the samples from first to last: at least 2, which `candcsvmaker` requires.
    """
    half_width = math.ceil(pulse["width"] / 2)
    first, last = max(0, pulse["sample"] - half_width), pulse["sample"] + half_width
    start = "{snr:.4f}\t{sample}\t{time_s:.6f}\t{log2_width}\t0\t{dm:.4f}".format_map(pulse)
    return f"{start}\t{last - first + 1}\t{first}\t{last}\n"


def _format_inf(stem: str, file: Row, dm: float) -> str:
    """PRESTO reads these lines by position, and takes no empty value."""
    bandwidth_mhz = file["freq_hi_mhz"] - file["freq_lo_mhz"]
    channel_mhz = bandwidth_mhz / file["nchan"]
    fwhm_arcmin = identify_file_beam(file).fwhm_arcmin
    fields = {
        "Data file name without suffix": stem,
        "Telescope used": file["telescope"] or "Unknown",
        "Instrument used": file["backend"] or "Unknown",
        "Object being observed": file["source"] or "Unknown",
        "J2000 Right Ascension (hh:mm:ss.ssss)": format_sexagesimal(
            (file["ra_deg"] or 0) / DEGREES_PER_HOUR
        ),
        "J2000 Declination     (dd:mm:ss.ssss)": format_sexagesimal(file["dec_deg"] or 0),
        "Data observed by": "Unknown",
        "Epoch of observation (MJD)": f"{file['start_mjd']:.15f}",
        "Barycentered?           (1 yes, 0 no)": 0,
        "Number of bins in the time series": round(file["duration_s"] / file["tsamp_s"]),
        "Width of each time series bin (sec)": file["tsamp_s"],
        "Any breaks in the data? (1 yes, 0 no)": 0,
        "Type of observation (EM band)": "Radio",
        "Beam diameter (arcsec)": 0 if math.isnan(fwhm_arcmin) else round(60 * fwhm_arcmin),
        "Dispersion measure (cm-3 pc)": round(dm, 2),
        "Central freq of low channel (MHz)": file["freq_lo_mhz"] + channel_mhz / 2,
        "Total bandwidth (MHz)": bandwidth_mhz,
        "Number of channels": file["nchan"],
        "Channel bandwidth (MHz)": channel_mhz,
        "Data analyzed by": "reprocess",
    }
    lines = [
        f" {label:<39}=  {escape_control_characters(str(value))}" for label, value in fields.items()
    ]
    return "\n".join([*lines, " Any additional notes:", f"    {INF_NOTE}", ""])
