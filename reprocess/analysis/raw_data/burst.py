"""A burst's place in the samples of its own beam, and of the other beams of its pointing."""

import logging
from dataclasses import dataclass
from pathlib import Path

from reprocess.analysis.raw_data.beam import (
    BeamSamples,
    Span,
    compute_offset_s,
    get_file_key,
    list_beams,
    open_files,
    select_files,
)
from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import quote_literal
from reprocess.catalog.storage.layout import PathLike
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError, Unavailable
from reprocess.formats.observation import Observation

log = logging.getLogger(__name__)

# Files this many pulse widths from the sweep are opened too. FETCH's window is the longest default.
_MARGIN_WIDTHS = 128
_MIN_MARGIN_S = 4.0


@dataclass(frozen=True, eq=False)
class BurstSamples:
    """One beam's samples, and where to look in them."""

    observation: Observation
    time_s: float  # the pulse's centre in the highest channel, from the start of `observation`
    dm: float
    width_ms: float
    snr: float | None = None
    band_mhz: Span | None = None  # that holds the burst
    zap_mhz: tuple[Span, ...] = ()
    is_own_beam: bool = True

    @property
    def header(self) -> Header:
        return self.observation.header

    @property
    def mjd(self) -> float:
        return self.header.start_day + (self.header.start_s + self.time_s) / SECONDS_PER_DAY

    def compute_sweep_s(self, dm: float) -> float:
        return float(compute_delay_s(dm, self.header.freqs_mhz.min(), self.header.ref_freq_mhz))


def open_burst(
    catalog: PathLike,
    row: Row,
    *,
    beam: int | None = None,
    all_beams: bool = False,
    dm: float | None = None,
    window_s: float | None = None,
    archive: str = "",
) -> list[BurstSamples]:
    """The samples around a row of `candidates`: of its own beam, of `beam`, or of all beams.

    `dm` and `window_s` say how much will be read. With `all_beams`, another beam whose samples are
    gone is logged and left out.
    """
    beams = list_beams(catalog, row["pointing"])
    origin = next(f for files in beams for f in files if get_file_key(f) == get_file_key(row))
    if beam is not None:
        numbers = ", ".join(str(files[0]["beam"]) for files in beams)
        if not (beams := [files for files in beams if files[0]["beam"] == beam]):
            raise ReprocessError(f"beam {beam} was not searched: this pointing has {numbers}")
    elif not all_beams:
        beams = [files for files in beams if origin in files]
    sweep_s = compute_delay_s(row["dm"] + abs(dm or 0), origin["freq_lo_mhz"], row["ref_freq_mhz"])
    margin_s = max(window_s or 0, _MARGIN_WIDTHS * row["width_ms"] / 1e3, _MIN_MARGIN_S)
    span_s = row["time_s"] - margin_s - sweep_s, row["time_s"] + margin_s + 2 * sweep_s
    bursts = []
    for files in beams:
        try:
            if not (nearby := select_files(files, origin, span_s)):
                raise Unavailable(f"beam {files[0]['beam']} was not recorded at that time")
            bursts.append(_place_burst(open_files(catalog, nearby, archive=archive), row, origin))
        except Unavailable as error:
            if origin in files or not all_beams:
                raise
            log.warning("Leaving out a beam: %s", error)
    return bursts


def find_file(catalog: PathLike, name: str) -> Row:
    """The searched row of `files` with this path, `file`, base name or `collection/file`."""
    text, path = quote_literal(name), quote_literal(expand_home(Path(name)).resolve())
    rows = query_records(
        catalog,
        "FROM files WHERE status = 'done' AND collection || '/' || file IN ("
        "SELECT coalesce(duplicate_of, collection || '/' || file) FROM files "
        f"WHERE path = {path} OR ends_with('/' || collection || '/' || file, '/' || {text})) "
        "ORDER BY collection, file LIMIT 5",
    )
    if len(rows) > 1:
        names = ", ".join("/".join(get_file_key(row)) for row in rows)
        raise ReprocessError(f"{name} names several files: give one such as {names}")
    if not rows:
        raise ReprocessError(f"{name} is not the name or path of a file searched into {catalog}")
    return rows[0]


def _place_burst(samples: BeamSamples, row: Row, origin: Row) -> BurstSamples:
    if is_own_beam := origin in samples.files:
        offset_s = samples.get_start_s(origin)
    else:
        ref_freq_mhz = samples.observation.header.ref_freq_mhz
        offset_s = compute_offset_s(origin, samples.files[0])
        offset_s += compute_delay_s(row["dm"], ref_freq_mhz, row["ref_freq_mhz"])
    return BurstSamples(
        samples.observation,
        row["time_s"] + offset_s,
        row["dm"],
        row["width_ms"],
        row["snr"],
        (row["freq_lo_mhz"], row["freq_hi_mhz"]),
        samples.zap_mhz,
        is_own_beam,
    )
