"""The samples of a searched beam, which may be split over several files."""

from dataclasses import dataclass

import numpy as np

from reprocess.analysis.raw_data.locate import Row, open_file
from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import quote_literal
from reprocess.catalog.storage import layout
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.core.settings_parser import build_settings
from reprocess.errors import ReprocessError
from reprocess.formats.memory import JoinedObservation
from reprocess.formats.settings import FormatSettings

type Span = tuple[float, float]


@dataclass(frozen=True, eq=False)
class BeamSamples:
    """`Pyramid(observation, zap_mhz)` is what the search saw."""

    observation: JoinedObservation
    files: list[Row]  # the row of each part, in time order
    zap_mhz: tuple[Span, ...]  # the catalogue's

    def get_start_s(self, row: Row) -> float:
        """Where the file of `row` starts in `observation`: add it to a candidate's `time_s`."""
        index = [get_file_key(file) for file in self.files].index(get_file_key(row))
        return self.observation.starts[index] * self.observation.header.tsamp_s


def open_beam(
    catalog: layout.PathLike,
    row: Row,
    span_s: Span | None = None,
    *,
    archive: str = "",
    download: bool = False,
) -> BeamSamples:
    """The samples of the beam of `row`, a row of `files` or `candidates`, as they were searched.

    Each file comes from its Zarr store, else its path, else its archive; `archive` replaces the
    recorded one. Raises Unavailable if a file has no unchanged copy. With `span_s`, in seconds
    from the start of the file of `row`, other files are opened only if they overlap it.
    Remote files are read by range, unless `download` says that most of each will be needed.
    """
    key = get_file_key(row)
    for beam in list_beams(catalog, row["pointing"]):
        for file in beam:
            if get_file_key(file) == key:
                files = select_files(beam, file, span_s) if span_s else beam
                files = [each for each in beam if each is file or each in files]
                return open_files(catalog, files, archive=archive, download=download)
    raise ReprocessError(f"{row['file']} has no results of its own in {catalog}")


def open_files(
    catalog: layout.PathLike, files: list[Row], *, archive: str = "", download: bool = False
) -> BeamSamples:
    """Like `open_beam`, for rows of `files` that are known to be one beam's, in time order."""
    stored = layout.read_description(catalog)["settings"]
    settings = build_settings(FormatSettings, stored)
    parts = [open_file(file, settings, archive, download) for file in files]
    zap_mhz = tuple((low, high) for low, high in stored.get("zap_mhz", ()))
    return BeamSamples(JoinedObservation(parts), files, zap_mhz)


def list_beams(catalog: layout.PathLike, pointing: str) -> list[list[Row]]:
    """The searched files of a pointing, by beam and then in time order."""
    beams: dict[object, list[Row]] = {}
    for file in query_records(
        catalog,
        f"FROM files WHERE pointing = {quote_literal(pointing)} AND status = 'done' "
        "AND duplicate_of IS NULL ORDER BY beam, start_mjd, file",
    ):
        # Beams that have no number differ in position, or else overlap in time.
        key = file["beam"] or (file["ra_deg"], file["dec_deg"])
        while key in beams and _overlaps(beams[key][-1], file):
            key = (key,)
        beams.setdefault(key, []).append(file)
    return list(beams.values())


def select_files(beam: list[Row], origin: Row, span_s: Span) -> list[Row]:
    """The files of `beam` that overlap `span_s`, in seconds from the start of the file `origin`."""
    return [
        file
        for file in beam
        if span_s[0] - file["duration_s"] < compute_offset_s(file, origin) < span_s[1]
    ]


def compute_offset_s(file: Row, origin: Row) -> float:
    return float(file["start_mjd"] - origin["start_mjd"]) * SECONDS_PER_DAY


def build_header(file: Row) -> Header:
    """A header with the start, band and position of a row of `files`, and no length."""
    width_mhz = (file["freq_hi_mhz"] - file["freq_lo_mhz"]) / file["nchan"]
    freqs_mhz = file["freq_lo_mhz"] + width_mhz * (np.arange(file["nchan"]) + 0.5)
    day, fraction = divmod(file["start_mjd"], 1)
    fields = {name: file[name] for name in ("tsamp_s", "nbits", "beam", "ra_deg", "dec_deg")}
    fields |= {name: file[name] or "" for name in ("telescope", "receiver")}
    fields |= {"start_day": int(day), "start_s": fraction * SECONDS_PER_DAY}
    return Header(freqs_mhz, width_mhz, n_samples=0, **fields)


def get_file_key(row: Row) -> tuple[str, str]:
    return row["collection"], row["file"]


def _overlaps(earlier: Row, later: Row) -> bool:
    return bool(compute_offset_s(later, earlier) < earlier["duration_s"] / 2)
