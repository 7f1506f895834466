"""The output of the search: one record per burst in one beam."""

import numpy as np

EVENT = np.dtype(
    [
        ("time_s", "f8"),  # the pulse's centre in the highest channel; sample 0 starts at time 0
        ("dm", "f8"),
        ("dm_err", "f8"),
        ("snr", "f8"),
        ("width_ms", "f8"),  # full width at half maximum, as recorded: smearing included
        ("freq_lo_mhz", "f8"),  # the edges of the sub-band that holds the burst
        ("freq_hi_mhz", "f8"),
        ("snr_dm0", "f8"),  # S/N with no dedispersion: fitted, or predicted for a long sweep
        ("low_dm", "?"),  # the sweep is consistent with zero
        ("saturated", "?"),  # the digitiser saturated, so `snr` is a lower limit
        ("dispersion_index", "f8"),  # the delay goes as frequency to this power; NaN if `low_dm`
        ("dispersion_index_err", "f8"),
        # The fluence of all components over that of the brightest, which the other fields describe
        ("fluence_factor", "f8"),
        ("from_template", "?"),  # its DM and shape are those fitted to another pulse of its train
        ("n_pulses", "i8"),  # this one, its components, and those of its train that have no row
    ]
)


DEFAULTS = {"fluence_factor": 1.0, "n_pulses": 1}
DEFAULTS |= {"dispersion_index": np.nan, "dispersion_index_err": np.nan}  # not measured
TEMPLATE_SAMPLING = 16  # one in so many pulses of a template is classified


def create_event(**values: float) -> np.void:
    """An EVENT whose other fields are those of DEFAULTS, or else zero."""
    event = np.zeros(1, EVENT)[0]
    for name, value in (DEFAULTS | values).items():
        event[name] = value
    return event


def choose_representatives(events: np.ndarray) -> np.ndarray:
    """For each event, the index of the one that is classified in its place: usually its own."""
    indices = np.arange(len(events))
    copies = indices[events["from_template"]]
    copies = copies[np.argsort(events["dm"][copies], kind="stable")]  # a template has one DM
    positions = np.arange(len(copies))
    ranks = positions - events["dm"][copies].searchsorted(events["dm"][copies])
    indices[copies] = copies[positions - ranks % TEMPLATE_SAMPLING]
    return indices
