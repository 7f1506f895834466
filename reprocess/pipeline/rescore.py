"""Apply another model to a catalogue's stored cut-outs, with no new search."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage import layout, provenance
from reprocess.catalog.storage.rewrite import Change, StoredPointing, rewrite_tables
from reprocess.inference.classifier.cutouts import Cutouts
from reprocess.inference.classify import SALIENCY_COLUMNS
from reprocess.inference.model import Model
from reprocess.inference.saliency.maps import compute_stored_saliency
from reprocess.selection.cuts import apply_cuts

_VERDICT_COLUMNS = ["probability", "accepted", "reject_reason"]


@dataclass(frozen=True)
class RescoreSummary:
    n_rescored: int
    n_without_cutouts: int
    n_accepted_before: int
    n_accepted: int

    def __str__(self) -> str:
        return (
            f"Rescored {self.n_rescored} candidates; {self.n_without_cutouts} had no stored "
            f"cut-out and keep their probability. Background and injections were rescored too.\n"
            f"Accepted: {self.n_accepted}, from {self.n_accepted_before}."
        )


def rescore_catalog(catalog: Path, model: Model) -> RescoreSummary:
    """Afterwards the catalogue belongs to `model`: a run that adds to it must use that one."""
    root = layout.get_catalog_root(catalog)
    accepted_before = _count_candidates(root)["accepted"]
    # Built first, so that weights which do not fit leave the catalogue as it was.
    model.classifier, model.sweep  # noqa: B018
    changes: dict[str, Change] = {
        "candidates": lambda stored: _rescore_candidates(stored, model),
        "background": lambda stored: _rescore_events(stored.background, stored, model),
        "injections": lambda stored: _rescore_injections(stored, model),
        "files": lambda stored: stored.files[[]].assign(weights=model.digest),
    }
    rewrite_tables(root, changes, "rescore", {"weights": model.digest})
    settings = layout.read_description(root)["settings"] | {"model": model.path}
    provenance.record_run(root, settings, weights=model.digest)
    counts = _count_candidates(root)
    return RescoreSummary(
        counts["with_pictures"],
        counts["total"] - counts["with_pictures"],
        accepted_before,
        counts["accepted"],
    )


def _compute_probability(
    rows: pd.DataFrame, id_column: str, stored: StoredPointing, model: Model
) -> pd.Series:
    """The column `probability`, which is new where a row has pictures."""
    probability, has_pictures = rows["probability"].copy(), rows["has_pictures"].eq(True)
    if has_pictures.any():
        pictures = [stored.pictures[name] for name in rows[id_column][has_pictures]]
        features = model.classifier.compute_features(Cutouts.from_pictures(pictures))
        beam_snr = np.stack([picture["beam_snr"] for picture in pictures])
        probability[has_pictures] = model.compute_probability(features, beam_snr)
    return probability


def _rescore_events(rows: pd.DataFrame, stored: StoredPointing, model: Model) -> pd.DataFrame:
    probability = _compute_probability(rows, "candidate_id", stored, model)
    return apply_cuts(rows.assign(probability=probability))[_VERDICT_COLUMNS]


def _rescore_candidates(stored: StoredPointing, model: Model) -> pd.DataFrame:
    rows = stored.candidates
    changed = _rescore_events(rows, stored, model).join(rows[list(SALIENCY_COLUMNS)])
    lacks_saliency = rows["has_pictures"] & changed["accepted"] & rows["dm_saliency"].isna()
    for row, name in rows["candidate_id"][lacks_saliency].items():
        fit = compute_stored_saliency(stored.pictures[name], model)
        changed.loc[row, list(SALIENCY_COLUMNS)] = fit.dm, fit.dm_err, fit.snr, fit.snr_map
    return changed


def _rescore_injections(stored: StoredPointing, model: Model) -> pd.DataFrame:
    """The classifier is the last cut, so it decides for every burst that has reached it."""
    rows = stored.injections
    probability = _compute_probability(rows, "injection_id", stored, model)
    has_reached = rows["lost_at"].isna() | rows["lost_at"].eq("classifier")
    verdicts = apply_cuts(rows.assign(probability=probability, low_dm=False, multibeam=False))
    # Format 1 stored no pictures. All of such a file's outcomes go, or only the misses would count.
    is_unknown = rows["file"].isin(rows["file"][has_reached & rows["has_pictures"].ne(True)])
    return rows[[]].assign(
        probability=probability,
        recovered=(has_reached & verdicts["accepted"]).astype("boolean").mask(is_unknown),
        lost_at=verdicts["reject_reason"].where(has_reached, rows["lost_at"]),
    )


def _count_candidates(root: Path) -> dict[str, int]:
    return query_records(
        root,
        "SELECT count(*) AS total, count(*) FILTER (has_pictures) AS with_pictures,"
        " count(*) FILTER (accepted) AS accepted FROM candidates",
    )[0]
