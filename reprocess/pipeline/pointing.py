"""Join the new and stored beams of a pointing, select its candidates, and commit them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from reprocess.catalog.storage.commit import CatalogWriter
from reprocess.catalog.storage.encoding.schema import make_candidate_ids
from reprocess.catalog.tables import ROW_IDS
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.crossmatch.annotate import annotate_candidates
from reprocess.crossmatch.psrcat import Psrcat
from reprocess.inference.model import Model
from reprocess.pipeline.beam import BeamResult
from reprocess.pipeline.pointing_selection import PointingSelector
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.stored_results import StoredResults, shift_times
from reprocess.pipeline.work import PointingOutcome, StoredBeam, get_key


def finish_pointing(
    collection: str,
    name: str,
    beams: Sequence[BeamResult | StoredBeam],
    model: Model,
    writer: CatalogWriter,
    settings: Settings,
    psrcat: Psrcat | None = None,
) -> PointingOutcome:
    """`collection` is the one being searched. Stored beams may belong to others."""
    stored = StoredResults(writer.root, [beam for beam in beams if isinstance(beam, StoredBeam)])
    new_beams = [
        stored.protect(_annotate_beam(beam, collection, psrcat))
        for beam in beams
        if isinstance(beam, BeamResult)
    ]
    new_rows = [row for beam in new_beams for row in beam.rows]
    replaced = {get_key(row) for row in new_rows if row["status"] == "done"}
    kept_beams = stored.build_beams(replaced, model)
    searched = [beam for beam in (*new_beams, *kept_beams) if beam.header]
    searched.sort(key=lambda beam: ((beam.header and beam.header.beam) or 0, beam.rows[0]["file"]))

    selector = PointingSelector(searched, model, settings)
    candidates = shift_times(selector.select_candidates(), -1)
    accepted_count = 0
    if len(candidates):
        candidates = stored.inherit_columns(candidates, psrcat is not None)
        accepted_keys = candidates.loc[candidates["accepted"], ["collection", "file"]].to_numpy()
        accepted_count = sum(tuple(key) in replaced for key in accepted_keys)
    tables = {
        "candidates": _assign_ids(candidates, "candidates"),
        "background": _assign_ids(shift_times(selector.select_background(), -1), "background"),
        "injections": shift_times(selector.select_injections(), -1),
    }

    rows = {get_key(row): row for beam in (*new_beams, *kept_beams) for row in beam.rows}
    # New results go last: if the run is killed in between, it resumes with the whole pointing.
    for target in sorted(dict(rows.keys()), key=lambda c: (c in dict(replaced), c == collection)):
        files = [row for row in rows.values() if row["collection"] == target]
        frames: dict[str, Any] = {k: _select_collection(t, target) for k, t in tables.items()}
        writer.commit(target, name, files, **frames)
    return PointingOutcome(new_rows, accepted_count)


def _annotate_beam(beam: BeamResult, collection: str, psrcat: Psrcat | None) -> BeamResult:
    return replace(
        beam,
        rows=[{"collection": collection} | row for row in beam.rows],
        candidates=_annotate_events(beam.candidates, beam.header, psrcat),
        background=_annotate_events(beam.background, beam.header, psrcat),
    )


def _annotate_events(
    events: pd.DataFrame, header: Header | None, psrcat: Psrcat | None
) -> pd.DataFrame:
    """Add when and where each event was seen, and the known source that matches it."""
    if header is None or events.empty:
        return events
    mjd = header.start_day + (header.start_s + events["time_s"]) / SECONDS_PER_DAY
    timed = events.assign(mjd=mjd, ref_freq_mhz=header.ref_freq_mhz)
    return annotate_candidates(timed, header, psrcat)


def _select_collection(table: pd.DataFrame, collection: str) -> pd.DataFrame:
    return table[table["collection"] == collection] if len(table) else table


def _assign_ids(candidates: pd.DataFrame, table: str) -> pd.DataFrame:
    """Fill in `candidate_id`, and set `event_id`, which is shared across collections."""
    if candidates.empty:
        return candidates
    ids = candidates.get("candidate_id", pd.Series()).dropna().to_dict()
    used = set(ids.values())
    for collection, rows in candidates.drop(index=list(ids)).groupby("collection"):
        names = [ROW_IDS[table][1] + name for name in make_candidate_ids(str(collection), rows)]
        for index, name in zip(rows.index, names, strict=True):
            while name in used:  # inherited by a neighbouring burst
                name += "-2"
            ids[index] = name
            used.add(name)
    candidates = candidates.assign(candidate_id=pd.Series(ids))
    primaries = candidates[candidates["is_primary"]].set_index("event")["candidate_id"]
    return candidates.assign(event_id=candidates["event"].map(primaries))
