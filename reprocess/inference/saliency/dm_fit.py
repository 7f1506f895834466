"""From a saliency map to a DM and an S/N.

The map selects the track, and the data along that track measures it. The map's own contrast is not
a significance: it is as high for pure noise as for a burst.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.core.jit import compiled
from reprocess.inference.saliency.snr import compute_arrival_bins, compute_total_snr, fit_view_data
from reprocess.inference.saliency.sweep_view import BINS, ROWS, SWEEP_MAX_BINS, View
from reprocess.search.fit.fitter import fit_dispersion_index, fit_zero_dm
from reprocess.search.fit.pulse_model import TINY, Pulse, compute_dm_error, compute_fwhm

MAX_ZERO_DM_FRACTION = 0.85  # a track that keeps more of its S/N at DM 0 is RFI
TAIL_BINS = 4  # after a burst, where its own tail must not be subtracted as RFI
SHAPE_ERROR = 0.15  # of the pulse's σ: the timing error from scattering and drifting sub-pulses
MAP_WIDTHS_BINS = (2.0, 5.0)  # FWHM of the tracks that are tried on a map
MAP_SWEEPS_BINS = np.arange(1.0, SWEEP_MAX_BINS + 8)  # the network's range, and a margin


@dataclass(frozen=True)
class TrackFit:
    time_s: float  # at the highest channel, from the candidate's time
    dm: float
    dm_err: float
    width_s: float
    band_mhz: tuple[float, float]  # lowest first
    snr: float  # of the data along the track, without RFI
    snr_dm0: float  # of the same signal with no dedispersion
    snr_map: float  # the contrast of the map along the track
    dispersion_index: float
    dispersion_index_err: float


def fit_track(view: View, saliency: np.ndarray) -> TrackFit:
    """The fit of the dispersion track that holds most of `saliency`."""
    pulse, contrast = _find_brightest_track(view, saliency)
    width = FWHM_PER_SIGMA * pulse.sigma
    for tail in (0, TAIL_BINS):  # the first iteration finds the width that the second protects
        lags = np.arange(BINS) - compute_arrival_bins(view, pulse)[:, None]
        protected = (lags >= -width - 1) & (lags <= width + 1 + tail)
        fit, noise = fit_view_data(view, pulse, protected)
        pulse, width = fit.pulse, compute_fwhm(fit.data, fit.pulse)
    zero_dm_fraction = fit_zero_dm(fit.data, pulse) / max(fit.snr, TINY)
    snr = compute_total_snr(fit, noise)
    snr_dm0, dm_err = (
        zero_dm_fraction * snr,
        compute_dm_error(fit.data, pulse, snr, SHAPE_ERROR),
    )
    if zero_dm_fraction > MAX_ZERO_DM_FRACTION:
        snr = compute_total_snr(*fit_view_data(view, pulse, np.zeros_like(protected)))
    curved, index_err = fit_dispersion_index(fit, noise)
    index = curved.dispersion_index, index_err
    edges_mhz = np.linspace(*view.band_mhz, ROWS + 1)
    time_s, band_mhz = (
        view.start_s + pulse.offset * view.bin_s,
        edges_mhz[[pulse.last, pulse.first]],
    )
    return TrackFit(
        time_s,
        pulse.dm,
        dm_err,
        width * view.bin_s,
        tuple(band_mhz),
        snr,
        snr_dm0,
        contrast,
        *index,
    )


def _find_brightest_track(view: View, saliency: np.ndarray) -> tuple[Pulse, float]:
    """The track, with its offset from the view's first bin, and the map's contrast along it."""
    bins_per_dm = view.bins_per_dm
    dms = MAP_SWEEPS_BINS / max(bins_per_dm[-1], TINY)  # one channel has no sweep
    sums = _sum_tracks(saliency, dms[:, None] * (bins_per_dm - bins_per_dm[ROWS // 2]))
    sigmas = np.array(MAP_WIDTHS_BINS) / FWHM_PER_SIGMA
    planes = np.array(
        [np.sqrt(s) * gaussian_filter1d(sums, s, mode="constant", truncate=3) for s in sigmas]
    )
    width, dm, middle = np.unravel_index(planes.argmax(), planes.shape)
    off_track = sums[dm, abs(np.arange(BINS) - middle) > 2 * MAP_WIDTHS_BINS[width]]
    contrast = (sums[dm].max() - off_track.mean()) / off_track.std() if off_track.any() else 0.0
    offset = float(middle - dms[dm] * bins_per_dm[ROWS // 2])
    pulse = Pulse(offset, float(view.dm_removed + dms[dm]), float(sigmas[width]), 0, ROWS)
    return pulse, float(contrast)


@compiled(fastmath=True)
def _sum_tracks(image: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """(tracks, bins): sums of the rows, each interpolated `delays[track, row]` bins later."""
    sums = np.zeros((len(delays), BINS), np.float32)
    for track in range(len(delays)):
        for row in range(ROWS):
            shift = int(np.floor(delays[track, row]))
            fraction = np.float32(delays[track, row] - shift)
            first, last = max(0, -shift), min(BINS, BINS - shift - 1)
            if first < last:
                target = sums[track, first:last]
                early, late = image[row, first + shift :], image[row, first + shift + 1 :]
                for t in range(len(target)):
                    target[t] += early[t] + fraction * (late[t] - early[t])
    return sums
