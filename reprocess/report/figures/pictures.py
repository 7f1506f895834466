"""One candidate's pictures: those that are stored, and the rest made on request."""

import logging

import numpy as np

from reprocess.analysis.raw_data.beam import open_beam
from reprocess.catalog.storage.encoding.pictures import Pictures
from reprocess.catalog.storage.layout import PathLike
from reprocess.inference.classifier.cutouts import extract_cutouts
from reprocess.inference.model import Model
from reprocess.inference.saliency.maps import compute_saliency, compute_stored_saliency
from reprocess.inference.saliency.sweep_view import cut_view
from reprocess.preprocess.pyramid import Pyramid
from reprocess.report.candidate import Candidate
from reprocess.search.events import create_event

log = logging.getLogger(__name__)
_EVENT_COLUMNS = ("time_s", "dm", "snr", "width_ms", "freq_lo_mhz", "freq_hi_mhz", "snr_dm0")


def complete_pictures(
    catalog: PathLike,
    candidate: Candidate,
    stored: Pictures,
    model: Model | None = None,
    archive: str = "",
) -> Pictures:
    """`stored`, or if it is empty, pictures cut from the samples. `model` adds a saliency map."""
    if "sweep" in stored:
        return stored | (compute_stored_saliency(stored, model).arrays if model else {})
    log.info("No pictures are stored for this candidate: reading its samples")
    beam = open_beam(catalog, candidate.row, archive=archive)
    pyramid = Pyramid(beam.observation, beam.zap_mhz)
    events = np.array([create_event(**{name: candidate.row[name] for name in _EVENT_COLUMNS})])
    events["time_s"] += beam.get_start_s(candidate.row)
    cutouts = extract_cutouts(pyramid, events).get_picture(0)
    if model:
        return cutouts | compute_saliency(pyramid, events, model)[0].arrays
    return cutouts | cut_view(pyramid, events[0]).to_arrays()
