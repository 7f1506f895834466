"""The whole selection of one pointing's candidates, in order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from reprocess.core.header import Header
from reprocess.inference.model import Model
from reprocess.selection.cuts import apply_cuts
from reprocess.selection.marginal_sweeps import reassess_low_dm
from reprocess.selection.multibeam import Comparison, OpenBeam, compare_beams


def select_events(
    candidates: pd.DataFrame,
    features: np.ndarray,
    headers: Sequence[Header],
    model: Model,
    snr_min: float,
    open_beam: OpenBeam,
) -> Comparison:
    """Group, measure, classify and cut. `features` has a row for each candidate, NaN if unknown."""
    # The beams are compared first, since the classifier weighs an event's S/N in all of them.
    rows, beam_snr = compare_beams(candidates, headers, snr_min, open_beam)
    rows["low_dm"] = reassess_low_dm(rows, headers)
    probability = model.compute_probability(features, beam_snr)
    rows["probability"] = np.where(np.isnan(probability), rows["probability"], probability)
    for name in rows.columns.intersection(["fluence_jy_ms", "fluence_err_jy_ms"]):
        on_sky = rows[name].where(rows["is_primary"]) / rows["beam_response"]
        rows[f"event_{name}"] = on_sky.groupby(rows["event"]).transform("max")
    return Comparison(apply_cuts(rows), beam_snr)
