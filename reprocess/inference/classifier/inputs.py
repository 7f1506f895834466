"""The classifier's inputs. They derive from cut-outs alone, so stored cut-outs can be rescored."""

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.jit import compiled
from reprocess.inference.classifier.cutouts import N_BINS, N_ROWS, Cutouts, Picture

VIEW_BINS = 64
CENTRAL = slice((N_BINS - VIEW_BINS) // 2, (N_BINS + VIEW_BINS) // 2)
SWEEP_BINS = 32  # the outermost trial DMs add this much sweep across the burst's band


def extract_spectrum(cutouts: Cutouts) -> np.ndarray:
    """The dedispersed dynamic spectrum: (n, N_ROWS, VIEW_BINS), in sigma."""
    return cutouts.spectrum[:, :, CENTRAL].astype(np.float32)


def compute_profile(cutouts: Cutouts) -> np.ndarray:
    """The pulse summed over its own band: (n, VIEW_BINS), in sigma."""
    return _sum_tracks(cutouts, np.zeros(1))[:, 0]


def compute_dm_time(cutouts: Cutouts, n_trials: int) -> np.ndarray:
    """The profile at trial DMs around the candidate's, lowest first: (n, n_trials, VIEW_BINS).

    The DM step scales with the pulse's width and band, so the pattern is the same for all bursts.
    """
    return _sum_tracks(cutouts, (np.arange(n_trials) - n_trials // 2) * 2 * SWEEP_BINS / n_trials)


def compute_fit_features(cutouts: Cutouts) -> np.ndarray:
    """The search's measurements, clipped and scaled to order one: (n, 6).

    The limits and scales are part of the trained weights: changing one requires retraining.
    """
    snr = np.maximum(cutouts.get_fit_feature("snr"), 1)
    swept_fraction = 1 - (cutouts.get_fit_feature("snr_dm0") / snr) ** 2  # of S/N², lost at DM 0
    columns = [
        np.log(snr.clip(max=100) / 10),
        np.log(swept_fraction.clip(0.003, 1) / 0.1),
        np.log((snr**2 * swept_fraction).clip(3, 1000) / 30),
        # A sweep longer than the cut-out adds no information.
        np.log(cutouts.get_fit_feature("sweep_widths").clip(0.1, 64) / 2),
        # Any burst is at least as wide as the smearing in one channel.
        np.log(cutouts.get_fit_feature("smearing_widths").clip(1, 8)),
        3 * (cutouts.get_fit_feature("band_bottom") - cutouts.get_fit_feature("band_top") - 0.5),
    ]
    return np.stack(columns, axis=1)


def compress_amplitude(sigma: np.ndarray) -> np.ndarray:
    """Linear in the noise and logarithmic above it, for bursts of any brightness."""
    return np.arcsinh(sigma * np.float32(0.5))


def add_display_arrays(picture: Picture, dm: float, n_trials: int = 64) -> Picture:
    """A stored picture, with `dm_time`, its outer edges `dm_time_axes`, and `profile` added."""
    cutouts = Cutouts.from_pictures([picture])
    left_s, right_s = picture["spectrum_axes"][:2]
    bin_s = (right_s - left_s) / N_BINS
    high_mhz, low_mhz = _get_band_edges_mhz(cutouts)
    dm_step = 2 * SWEEP_BINS / n_trials * bin_s / compute_delay_s(1, low_mhz, high_mhz).item()
    lowest_dm = dm - (n_trials // 2 + 0.5) * dm_step
    times_s = left_s + bin_s * np.array([CENTRAL.start, CENTRAL.stop])
    in_band = _get_band_mask(cutouts)[0]
    return picture | {
        "dm_time": compute_dm_time(cutouts, n_trials)[0],
        "dm_time_axes": np.array([*times_s, lowest_dm, lowest_dm + n_trials * dm_step]),
        "profile": picture["spectrum"][in_band].sum(0, np.float32) / np.sqrt(in_band.sum()),
    }


def _interpolate_freq_mhz(cutouts: Cutouts, fraction: np.ndarray) -> np.ndarray:
    top_mhz, bottom_mhz = cutouts.spectrum_axes[:, 2:3], cutouts.spectrum_axes[:, 3:4]
    return top_mhz + (bottom_mhz - top_mhz) * fraction


def _get_band_rows(cutouts: Cutouts) -> tuple[np.ndarray, np.ndarray]:
    """The start and stop rows of each burst's band, each of shape (n, 1)."""
    first = np.rint(cutouts.get_fit_feature("band_top") * N_ROWS).clip(0, N_ROWS - 1)
    stop = np.rint(cutouts.get_fit_feature("band_bottom") * N_ROWS).clip(first + 1, N_ROWS)
    return first[:, None], stop[:, None]


def _get_band_edges_mhz(cutouts: Cutouts) -> tuple[np.ndarray, np.ndarray]:
    first, stop = _get_band_rows(cutouts)
    return _interpolate_freq_mhz(cutouts, first / N_ROWS), _interpolate_freq_mhz(
        cutouts, stop / N_ROWS
    )


def _get_band_mask(cutouts: Cutouts) -> np.ndarray:
    first, stop = _get_band_rows(cutouts)
    return (np.arange(N_ROWS) >= first) & (np.arange(N_ROWS) < stop)


def _sum_tracks(cutouts: Cutouts, sweeps_bins: np.ndarray) -> np.ndarray:
    high_mhz, low_mhz = _get_band_edges_mhz(cutouts)
    rows_mhz = _interpolate_freq_mhz(cutouts, (np.arange(N_ROWS) + 0.5) / N_ROWS)
    # Tracks pivot about the middle of the sweep, which keeps the peak centred in time.
    lag = compute_delay_s(1, rows_mhz, high_mhz) / compute_delay_s(1, low_mhz, high_mhz) - 0.5
    planes = np.zeros((len(cutouts), len(sweeps_bins), VIEW_BINS), np.float32)
    _add_shifted(
        cutouts.spectrum.astype(np.float32), _get_band_mask(cutouts), lag, sweeps_bins, planes
    )
    return planes


@compiled(fastmath=True)
def _add_shifted(
    spectra: np.ndarray,
    in_band: np.ndarray,
    lag: np.ndarray,
    sweeps_bins: np.ndarray,
    planes: np.ndarray,
) -> None:
    for i in range(len(spectra)):
        row_count = 0
        for r in range(N_ROWS):
            row_count += in_band[i, r]
        scale = np.float32(1 / np.sqrt(row_count))
        for trial in range(len(sweeps_bins)):
            total = planes[i, trial]
            for r in range(N_ROWS):
                if in_band[i, r]:
                    start = (N_BINS - VIEW_BINS) // 2 + round(sweeps_bins[trial] * lag[i, r])
                    row = spectra[i, r, start : start + VIEW_BINS]
                    for t in range(VIEW_BINS):
                        total[t] += scale * row[t]
