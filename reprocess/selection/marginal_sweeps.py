"""Keep a pulse whose sweep is marginal if other evidence says that it comes from the sky."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.search.fit.refine import MIN_SWEEP_GAIN, MIN_SWEEP_GAIN_FRACTION

MIN_MARGINAL_GAIN = 1.0  # of S/N² over DM 0: one σ
MIN_BEAMS_SEARCHED = 7  # with fewer, a signal in one beam alone is too often RFI
MAX_OTHER_BEAM_SNR, MAX_OTHER_BEAM_FRACTION = 3.5, 0.1  # noise, or a sidelobe of the event's S/N
MAX_EXPECTED_FALSE = 0.2  # per beam: undispersed signals in it alone that noise gives such a sweep
MIN_SOURCE_PULSES = 2  # with a clear sweep, which establish a source's DM
DM_MATCH_SIGMA = 2.5
MIN_SWEEP_CHANNELS = 4  # unrelated pulses in fewer channels always lie near some dispersion track


def find_marginal_sweeps(rows: pd.DataFrame, headers: Sequence[Header]) -> np.ndarray:
    """Which rows have a sweep that is resolved, and measured at between 1σ and 3σ."""
    snr, gain = rows["snr"].to_numpy(float), _compute_sweep_gain(rows)
    tsamp_s = np.array([header.tsamp_s for header in headers])[rows["beam_index"].to_numpy()]
    sweep_s = compute_delay_s(rows["dm"], rows["freq_lo_mhz"], rows["freq_hi_mhz"]).to_numpy(float)
    is_resolved = (sweep_s >= tsamp_s) & (rows["dm"].to_numpy(float) >= 1)
    minimum = np.maximum(MIN_MARGINAL_GAIN, MIN_SWEEP_GAIN_FRACTION * snr**2)
    return is_resolved & (gain >= minimum) & (gain < MIN_SWEEP_GAIN)


def reassess_low_dm(rows: pd.DataFrame, headers: Sequence[Header]) -> np.ndarray:
    """The column `low_dm`, cleared where a marginal sweep has support. `rows` are compared ones."""
    is_marginal = find_marginal_sweeps(rows, headers)
    low_dm = rows["low_dm"].to_numpy(bool) | is_marginal
    snr, dm, dm_err, other_snr = rows[["snr", "dm", "dm_err", "snr_other_beams"]].to_numpy(float).T
    gain, is_sky = _compute_sweep_gain(rows), ~rows["multibeam"].to_numpy(bool)
    is_isolated = (rows["n_beams_searched"].to_numpy() >= MIN_BEAMS_SEARCHED) & is_sky
    is_isolated &= other_snr < np.maximum(MAX_OTHER_BEAM_SNR, MAX_OTHER_BEAM_FRACTION * snr)

    is_supported = np.zeros(len(rows), bool)
    for beam in rows.groupby("beam_index").indices.values():
        # The more undispersed signals this beam alone has, the clearer a sweep must be.
        trial_count = np.count_nonzero(low_dm[beam] & is_isolated[beam])
        expected_false = trial_count * ndtr(-np.sqrt(np.maximum(gain[beam], 0)))
        is_supported[beam] = is_isolated[beam] & (expected_false < MAX_EXPECTED_FALSE)

        source_dms = np.sort(dm[beam][~low_dm[beam] & is_sky[beam]])
        # A source's DM must also fit better than DM 0 does.
        tolerance = np.minimum(DM_MATCH_SIGMA * dm_err[beam], dm[beam])
        first, last = np.searchsorted(source_dms, [dm[beam] - tolerance, dm[beam] + tolerance])
        is_supported[beam] |= is_sky[beam] & (last - first >= MIN_SOURCE_PULSES)
    return (low_dm & ~(is_marginal & is_supported)) | _has_too_few_channels(rows, headers)


def _has_too_few_channels(rows: pd.DataFrame, headers: Sequence[Header]) -> np.ndarray:
    limits_mhz = [(min(MIN_SWEEP_CHANNELS, h.nchan) - 0.5) * h.channel_width_mhz for h in headers]
    bandwidth_mhz = (rows["freq_hi_mhz"] - rows["freq_lo_mhz"]).to_numpy(float)
    return bandwidth_mhz < np.array(limits_mhz)[rows["beam_index"].to_numpy()]


def _compute_sweep_gain(rows: pd.DataFrame) -> np.ndarray:
    """What dedispersion adds to S/N²."""
    return (rows["snr"] ** 2 - rows["snr_dm0"] ** 2).to_numpy(float)
