"""The cuts that accept or reject a candidate."""

import numpy as np
import pandas as pd

from reprocess.inference.settings import PROBABILITY_MIN

PLASMA_DISPERSION_INDEX = -2.0  # a linear chirp has +1
MAX_INDEX_SIGMA = 3.0
MIN_INDEX_DIFFERENCE = 0.5  # scattering or drift can imitate this much at any S/N


def apply_cuts(candidates: pd.DataFrame) -> pd.DataFrame:
    """A copy with `accepted`, and with the first cut that failed as `reject_reason`."""
    # An index that was never fitted is NaN, and fails no cut.
    fitted = candidates.reindex(columns=["dispersion_index", "dispersion_index_err"])
    index, index_err = fitted.to_numpy(float).T
    tolerance = np.hypot(MAX_INDEX_SIGMA * index_err, MIN_INDEX_DIFFERENCE)
    cuts = {
        "low_dm": candidates["low_dm"].to_numpy(bool),
        "multibeam": candidates["multibeam"].to_numpy(bool),
        "dispersion_index": np.abs(index - PLASMA_DISPERSION_INDEX) > tolerance,
        # Negated, so that a row which the classifier never scored does not pass.
        "classifier": ~(candidates["probability"].to_numpy(float) >= PROBABILITY_MIN),
    }
    first_failed = np.select(list(cuts.values()), range(len(cuts)), default=len(cuts))
    return candidates.assign(
        accepted=first_failed == len(cuts),
        reject_reason=np.array([*cuts, None], dtype=object)[first_failed],
    )
