"""Draw what the networks see, with the weights and inputs that gave a candidate's row."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.layout import PathLike, read_description
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError
from reprocess.inference.classifier.cutouts import Cutouts
from reprocess.inference.model import Model, load_model
from reprocess.report.beam_snr import rebuild_beam_snr
from reprocess.report.candidate import Candidate
from reprocess.report.figures.activations import draw_activations
from reprocess.report.figures.candidate_figure import draw_saliency
from reprocess.report.figures.pictures import complete_pictures

log = logging.getLogger(__name__)

PROBABILITY_TOLERANCE = 0.005  # allows for stored cut-outs, which have half precision


def plot_saliency(
    catalog: PathLike, candidate: Candidate, model_path: Path | None, output: Path, archive: str
) -> None:
    """`model_path` overrides the catalogue's model."""
    pictures = load_pictures(catalog, [candidate.row]).get(candidate.id, {})
    if "saliency" not in pictures:
        log.info("No saliency map is stored for this candidate: computing one")
        # With no saliency fit in the catalogue, there is nothing for other weights to contradict.
        is_required = candidate.row["dm_saliency"] is not None
        model = _select_model(catalog, candidate, model_path, is_required)
        pictures = complete_pictures(catalog, candidate, pictures, model, archive)
    draw_saliency(candidate, pictures, output)


def plot_activations(
    catalog: PathLike, candidate: Candidate, model_path: Path | None, output: Path, archive: str
) -> None:
    """Refuses if the weights that scored `candidate` no longer give its probability."""
    model = _select_model(catalog, candidate, model_path, is_required=True)
    pictures = load_pictures(catalog, [candidate.row]).get(candidate.id, {})
    pictures = complete_pictures(catalog, candidate, pictures, archive=archive)
    if "beam_snr" not in pictures:
        pictures |= {"beam_snr": rebuild_beam_snr(catalog, candidate.row, archive)}
    expected = candidate.row["probability"]
    if model.digest == _read_digest(catalog, candidate):
        features = model.classifier.compute_features(Cutouts.from_pictures([pictures]))
        probability = model.compute_probability(features, pictures["beam_snr"][None]).item()
        if abs(probability - expected) > PROBABILITY_TOLERANCE:
            raise ReprocessError(
                f"cannot draw the activations of {candidate.id}: its inputs were not stored, and "
                f"those rebuilt now do not give its probability, {expected:.3f}. Search its "
                "pointing into a new --catalog with a higher --pictures-per-beam"
            )
        title = f"probability {expected:.3f} with weights {model.digest}"
    else:
        title = f"weights {model.digest}, not those that gave probability {expected:.3f}"
    draw_activations(candidate, pictures, model, f"Classifier activations: {title}", output)


def _select_model(
    catalog: PathLike, candidate: Candidate, path: Path | None, is_required: bool
) -> Model:
    """The model at `path`, or else the one that scored `candidate`, found by its digest."""
    digest = _read_digest(catalog, candidate)
    model = load_model(path and expand_home(path))
    if model.digest == digest:
        return model
    if path is None:
        runs = query_records(catalog, "SELECT settings FROM runs")
        for recorded_path in {json.loads(run["settings"]).get("model") for run in runs} - {None}:
            with suppress(OSError, ReprocessError):  # it may have been moved or replaced
                if (recorded := load_model(Path(recorded_path))).digest == digest:
                    return recorded
        if is_required:
            raise ReprocessError(
                f"{candidate.id} was scored with weights {digest}, which are neither the shipped "
                "ones nor at a path that the catalogue records: give their file with --model"
            )
    log.warning("Drawing with weights %s, but %s scored this candidate", model.digest, digest)
    return model


def _read_digest(catalog: PathLike, candidate: Candidate) -> str:
    """The digest of the weights that scored `candidate`. `rescore` skips one with no pictures."""
    row, file = candidate.row, candidate.file
    latest = file["weights"] or read_description(catalog)["settings"]["weights"]
    if row["has_pictures"] and (file["weights"] or file["revision"]):
        return str(latest)
    runs = query_records(catalog, "SELECT weights FROM runs WHERE run_id = ?", [row["run_id"]])
    return str(runs[0]["weights"] if runs else latest)
