"""Load a pointing's stored results, so that beams searched at different times are joined."""

from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.catalog.storage.lookup import read_stored_files
from reprocess.core.dispersion import DISPERSION_CONSTANT
from reprocess.crossmatch.annotate import MATCH_COLUMNS
from reprocess.formats.memory import JoinedObservation
from reprocess.inference.classifier.cutouts import Cutouts, Picture
from reprocess.inference.model import Model
from reprocess.pipeline.beam import BeamResult
from reprocess.pipeline.work import Row, StoredBeam, build_timeline, get_key, mark_results_kept
from reprocess.search.matching import is_same_burst

FILE_KEY = ["collection", "file"]


class StoredResults:
    """What the catalogue holds for the files of `beams`."""

    def __init__(self, catalog: Path, beams: Sequence[StoredBeam]) -> None:
        self._beams = beams
        keys = [get_key(row) for beam in beams for row in beam.rows]
        parts = [
            read_stored_files(catalog, collection, [file for c, file in keys if c == collection])
            for collection in dict(keys)
        ]
        files = concatenate_tables(part.files for part in parts)
        rows = files.astype(object).where(files.notna(), None).to_dict("records")
        self._rows = {get_key(row): row for row in rows if row["status"] == "done"}
        self._candidates = concatenate_tables(part.candidates for part in parts)
        self._background = concatenate_tables(part.background for part in parts)
        self._injections = concatenate_tables(part.injections for part in parts)
        self._pictures: dict[str, Picture] = {k: v for p in parts for k, v in p.pictures.items()}

    def protect(self, beam: BeamResult) -> BeamResult:
        """`beam`, with every attempt that is worse than the stored results marked as failed."""
        is_blank = not any(row.get("seconds_searched") for row in beam.rows)
        previous = [self._rows.get(get_key(row)) for row in beam.rows]
        if is_blank and any(row and row["seconds_searched"] for row in previous):
            return BeamResult([mark_results_kept(row) for row in beam.rows])
        for index, row in enumerate(beam.rows):
            if previous[index] and row["status"] != "done":
                beam.rows[index] = mark_results_kept(row)
        return beam

    def build_beams(self, replaced: Container[tuple[str, str]], model: Model) -> list[BeamResult]:
        """The stored beams, without the files in `replaced`."""
        beams = []
        for beam in self._beams:
            headers = dict(zip(map(get_key, beam.rows), beam.headers, strict=True))
            if keys := [key for key in headers if key in self._rows and key not in replaced]:
                rows = [self._rows[key] for key in keys]
                timeline = build_timeline(headers[key] for key in keys)
                beams.append(self._build_beam(rows, timeline, model))
        return beams

    def inherit_columns(self, candidates: pd.DataFrame, has_psrcat: bool) -> pd.DataFrame:
        """Give a burst that is found again its earlier `candidate_id`, which labels refer to.

        With no pulsar catalogue, it also keeps its name. `time_s` counts from the file's start.
        """
        candidates = candidates.reindex(columns=candidates.columns.union(["candidate_id"]))
        candidates = candidates.astype({"candidate_id": object})
        is_new = candidates["candidate_id"].isna()
        if self._candidates.empty or not is_new.any():
            return candidates
        previous = _match_bursts(candidates[is_new], self._candidates)
        candidates.loc[previous.index, "candidate_id"] = previous["candidate_id"]
        if not has_psrcat:
            unnamed = previous.index[candidates.loc[previous.index, "known_source"].isna()]
            for column in MATCH_COLUMNS:
                candidates.loc[unnamed, column] = previous.loc[unnamed, column]
            event_names = candidates.groupby("event")["known_source"].transform("first")
            candidates["known_source"] = candidates["known_source"].fillna(event_names[is_new])
        return candidates

    def _build_beam(self, rows: list[Row], timeline: JoinedObservation, model: Model) -> BeamResult:
        starts_s = [start * timeline.header.tsamp_s for start in timeline.starts]
        candidates, background, injections = (
            self._attach_pictures(_select_files(table, rows, starts_s), id_column)
            for table, id_column in (
                (self._candidates, "candidate_id"),
                (self._background, "candidate_id"),
                (self._injections, "injection_id"),
            )
        )
        candidates, background = (_attach_features(t, model) for t in (candidates, background))
        return BeamResult(rows, timeline.header, candidates, background, injections)

    def _attach_pictures(self, table: pd.DataFrame, id_column: str) -> pd.DataFrame:
        return table.assign(pictures=[self._pictures.get(key) for key in table.get(id_column, ())])


def _attach_features(events: pd.DataFrame, model: Model) -> pd.DataFrame:
    features = np.full((len(events), model.n_features), np.nan, np.float32)
    if (has_pictures := events["pictures"].notna()).any():
        cutouts = Cutouts.from_pictures(events["pictures"][has_pictures].tolist())
        features[has_pictures] = model.classifier.compute_features(cutouts)
    return events.assign(features=list(features))


def concatenate_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    non_empty = [table for table in tables if len(table)]
    return pd.concat(non_empty, ignore_index=True) if non_empty else pd.DataFrame()


def shift_times(table: pd.DataFrame, sign: int) -> pd.DataFrame:
    """Add (`sign` 1) or subtract (-1) `file_start_s`: between a file's times and its beam's."""
    columns = [name for name in ("time_s", "found_time_s") if name in table]
    return table.assign(**{name: table[name] + sign * table["file_start_s"] for name in columns})


def _select_files(table: pd.DataFrame, rows: list[Row], starts_s: list[float]) -> pd.DataFrame:
    """The part of `table` for one beam's files, in the form that `BeamResult` holds."""
    if table.empty:
        return table
    files = pd.DataFrame(map(get_key, rows), columns=FILE_KEY)
    files = files.assign(file_index=range(len(rows)), file_start_s=starts_s)
    return shift_times(table.merge(files), 1).sort_values("time_s", ignore_index=True)


def _match_bursts(new: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """The stored row of the same file and burst for rows of `new`, with their index."""
    key_types = dict.fromkeys(FILE_KEY, object)
    columns = [*FILE_KEY, "time_s", "dm", "width_ms", "snr"]
    pairs = pd.merge_asof(
        new[columns].astype(key_types).sort_values("time_s").reset_index(names="new_index"),
        stored.astype(key_types).assign(stored_s=stored["time_s"]).sort_values("time_s"),
        on="time_s",
        by=FILE_KEY,
        direction="nearest",
        suffixes=("_new", ""),
    )
    edge_delays_s = [
        DISPERSION_CONSTANT * (pairs[edge] ** -2 - pairs["ref_freq_mhz"] ** -2)
        for edge in ("freq_hi_mhz", "freq_lo_mhz")
    ]
    tolerance_s = (pairs["width_ms"] + pairs["width_ms_new"]) / 1000
    time_difference_s, dm_difference = (
        pairs["time_s"] - pairs["stored_s"],
        pairs["dm_new"] - pairs["dm"],
    )
    pairs = pairs[is_same_burst(time_difference_s, dm_difference, edge_delays_s, tolerance_s)]
    brightest = pairs.sort_values("snr_new", ascending=False).drop_duplicates("candidate_id")
    return brightest.set_index("new_index")
