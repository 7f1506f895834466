"""Rebuild the classifier's `beams` input for a candidate whose pictures were not stored."""

import numpy as np
import pandas as pd

from reprocess.analysis.raw_data.beam import (
    build_header,
    compute_offset_s,
    get_file_key,
    list_beams,
    open_files,
)
from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.query.api import query
from reprocess.catalog.storage.layout import PathLike, read_description
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.errors import ReprocessError
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.settings import SearchSettings
from reprocess.selection.geometry import build_layout
from reprocess.selection.multibeam import arrange_beam_snr, compare_beams

SNR_TOLERANCE = 0.05  # between a stored and a repeated measurement
# When two rows were one signal in catalogues of format 1. These can never be tuned.
FORMAT_1_WIDTH_RATIO = 5.0
FORMAT_1_TOLERANCE_WIDTHS = 0.75  # of the sum of their widths


def rebuild_beam_snr(catalog: PathLike, row: Row, archive: str = "") -> np.ndarray:
    """What the run gave the classifier for this row of `candidates`, or ReprocessError."""
    beams = list_beams(catalog, row["pointing"])
    starts = pd.DataFrame(
        [
            (*get_file_key(file), index, compute_offset_s(file, files[0]))
            for index, files in enumerate(beams)
            for file in files
        ],
        columns=["collection", "file", "beam_index", "start_s"],
    )
    rows = query(catalog, "FROM candidates WHERE pointing = ?", [row["pointing"]]).merge(starts)
    rows["time_s"] += rows["start_s"]
    rows = rows.sort_values(["beam_index", "time_s"], ignore_index=True)
    index = rows["candidate_id"].tolist().index(row["candidate_id"])
    if row["n_beams_searched"] is None:  # the row is of format 1
        return _match_as_format_1(rows, index, [build_header(files[0]) for files in beams])

    samples = [open_files(catalog, files, archive=archive) for files in beams]
    compared, beam_snr = compare_beams(
        rows,
        [beam.observation.header for beam in samples],
        read_description(catalog)["settings"].get("snr_min", SearchSettings.snr_min),
        lambda beam: Pyramid(samples[beam].observation, samples[beam].zap_mhz),
    )
    stored, repeated = (table["snr_other_beams"][index] for table in (rows, compared))
    if not np.isclose(stored, repeated, atol=SNR_TOLERANCE, equal_nan=True):
        raise ReprocessError(
            f"cannot rebuild the classifier's input for {row['candidate_id']}: snr_other_beams "
            f"was {stored:.1f} in the run and is now {repeated:.1f}, so the run had other beams"
        )
    return np.asarray(beam_snr[index])


def _match_as_format_1(rows: pd.DataFrame, index: int, headers: list[Header]) -> np.ndarray:
    """Format 1 had no forced photometry: a beam's S/N was that of its brightest matching row."""
    own, beam_indices = rows.iloc[index], rows["beam_index"].to_numpy()
    by_beam = np.array([(h.seconds_after(headers[0]), h.tsamp_s) for h in headers])
    start_s, tsamp_s = by_beam[beam_indices].T
    width_s = np.fmax(rows["width_ms"].to_numpy() / 1e3, tsamp_s)
    edges_mhz = (
        np.minimum(rows["freq_hi_mhz"], own["freq_hi_mhz"]),
        np.maximum(rows["freq_lo_mhz"], own["freq_lo_mhz"]),
    )
    top_s, bottom_s = (
        (start_s + rows["time_s"] + compute_delay_s(rows["dm"], edge, rows["ref_freq_mhz"]))
        - (start_s[index] + own["time_s"] + compute_delay_s(own["dm"], edge, own["ref_freq_mhz"]))
        for edge in edges_mhz
    )
    limit_s = 2 * FORMAT_1_TOLERANCE_WIDTHS * (width_s + width_s[index])
    is_match = (
        (edges_mhz[0] > edges_mhz[1])
        & (abs(np.log(width_s / width_s[index])) <= np.log(FORMAT_1_WIDTH_RATIO))
        & (abs(bottom_s - top_s) <= limit_s)
        & (abs(bottom_s + top_s) < limit_s)
        & (beam_indices != own["beam_index"])
    )
    others = np.zeros(len(headers))
    np.maximum.at(others, beam_indices[is_match], rows["snr"][is_match].to_numpy())
    is_neighbour = build_layout(headers).find_neighbours()[own["beam_index"]]
    return np.asarray(arrange_beam_snr(np.array([own["snr"]]), others[None], is_neighbour[None])[0])
