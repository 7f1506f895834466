"""A dynamic spectrum at any DM, resolution and window.

This uses NumPy alone: loading the search's kernels would take longer than a few seconds of data do.
"""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from reprocess.analysis.raw_data.burst import BurstSamples
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.errors import ReprocessError
from reprocess.formats.power import get_step_samples, read_power

if TYPE_CHECKING:
    import xarray as xr

MAX_PIXELS = 2**26  # channels × time bins, before fscrunch; about 2 GB at the peak
MAX_DM = 100_000  # pc/cm³; far above any burst's
WINDOW_WIDTHS = 32  # the default window, in pulse widths
MIN_WINDOW_SAMPLES = 64
PULSE_WIDTHS = 2  # the baseline and the noise are measured further than this from the centre
MIN_NOISE_BINS = 64  # on each side of the pulse, read even if the window is shorter
CLIP_SIGMA = 4.0  # leaves RFI and the tail of a pulse out of the noise


@dataclass(frozen=True)
class WaterfallOptions:
    """None selects a default that suits the burst."""

    dm: float | None = None
    tscrunch: int | None = None  # samples per time bin
    fscrunch: int | None = None  # channels per row
    window_s: float | None = None

    def __post_init__(self) -> None:
        if self.dm is not None and not abs(self.dm) <= MAX_DM:
            raise ReprocessError(f"dm must be within ±{MAX_DM}, not {self.dm}")
        if self.window_s is not None and not 0 < self.window_s <= SECONDS_PER_DAY:
            raise ReprocessError(
                f"the window must be positive and at most a day, not {self.window_s} s"
            )
        for name, value in (("tscrunch", self.tscrunch), ("fscrunch", self.fscrunch)):
            if value is not None and not (isinstance(value, int | np.integer) and value >= 1):
                raise ReprocessError(f"{name} must be an integer of 1 or more, not {value}")

    def get_dm(self, burst: BurstSamples) -> float:
        return burst.dm if self.dm is None else self.dm

    def get_window_s(self, burst: BurstSamples) -> float:
        """By default, it holds the pulse and the sweep that dedispersing at `dm` leaves."""
        residual_s = abs(burst.compute_sweep_s(burst.dm - self.get_dm(burst)))
        minimum_s = MIN_WINDOW_SAMPLES * burst.header.tsamp_s
        return (
            self.window_s or max(WINDOW_WIDTHS * burst.width_ms / 1e3, minimum_s) + 2 * residual_s
        )


@dataclass(frozen=True, eq=False)
class Waterfall:
    burst: BurstSamples
    dm: float
    sigma: np.ndarray  # (frequency, time), in σ of the off-pulse noise; NaN where there is no data
    times_s: np.ndarray  # bin centres, from the burst's arrival in the highest channel
    bin_s: float
    freqs_mhz: np.ndarray  # row centres, ascending
    freq_edges_mhz: np.ndarray
    profile: np.ndarray  # the sum over the burst's band, in σ of its own noise

    def to_xarray(self) -> xr.DataArray:
        import xarray as xr  # a figure needs neither it nor pandas

        header = self.burst.header
        coordinates = {
            "frequency": ("frequency", self.freqs_mhz, {"units": "MHz"}),
            "time": ("time", self.times_s, {"units": "s", "long_name": "time from mjd"}),
        }
        attributes = {
            "long_name": "intensity",
            "units": "sigma",
            "dm": self.dm,
            "mjd": self.burst.mjd,
            "ref_freq_mhz": header.ref_freq_mhz,
            "is_simulated": int(header.is_simulated),  # netCDF has no booleans
        } | ({} if header.beam is None else {"beam": header.beam})
        return xr.DataArray(self.sigma, coordinates, list(coordinates), "waterfall", attributes)


def read_waterfall(burst: BurstSamples, options: WaterfallOptions) -> Waterfall:
    """At full resolution by default. The bin of index size // 2 is centred on the pulse."""
    header, dm = burst.header, options.get_dm(burst)
    tscrunch, fscrunch = options.tscrunch or 1, min(options.fscrunch or 1, header.nchan)
    bin_s, window_s = tscrunch * header.tsamp_s, options.get_window_s(burst)
    if not 2 * bin_s <= window_s <= MAX_PIXELS / header.nchan * bin_s:
        raise ReprocessError(
            f"a window of {window_s:g} s holds {window_s / bin_s:.3g} bins of {tscrunch} samples, "
            f"but 2 to {MAX_PIXELS // header.nchan} are allowed: change the window or tscrunch"
        )
    shown_count = round(window_s / bin_s)
    pulse_s = PULSE_WIDTHS * burst.width_ms / 1e3 + bin_s / 2
    bin_count = max(shown_count, 2 * (MIN_NOISE_BINS + math.ceil(pulse_s / bin_s)))
    first = round(burst.time_s / header.tsamp_s - (bin_count // 2 + 0.5) * tscrunch)
    times_s = first * header.tsamp_s + (np.arange(bin_count) + 0.5) * bin_s - burst.time_s

    order = np.argsort(header.freqs_mhz)
    freqs_mhz, half_mhz = header.freqs_mhz[order], header.channel_width_mhz / 2
    power = _read_bins(burst, dm, first, tscrunch, bin_count)[order]
    for edges in burst.zap_mhz:
        power[(freqs_mhz + half_mhz > min(edges)) & (freqs_mhz - half_mhz <= max(edges))] = np.nan
    is_off_pulse = abs(times_s) > pulse_s
    sigma = _normalise_rows(power, is_off_pulse)
    low_mhz, high_mhz = burst.band_mhz or (0, np.inf)
    in_band = (freqs_mhz >= low_mhz) & (freqs_mhz <= high_mhz)
    total = _sum_rows(np.where(in_band[:, None], sigma, np.nan), np.array([0]))
    shown = slice(start := bin_count // 2 - shown_count // 2, start + shown_count)
    row_starts = np.arange(0, header.nchan, fscrunch)
    return Waterfall(
        burst,
        dm,
        _sum_rows(sigma[:, shown], row_starts),
        times_s[shown],
        bin_s,
        np.add.reduceat(freqs_mhz, row_starts) / np.diff(row_starts, append=header.nchan),
        np.append(freqs_mhz[row_starts] - half_mhz, freqs_mhz[-1] + half_mhz),
        _normalise_rows(total, is_off_pulse)[0, shown],
    )


def _read_bins(
    burst: BurstSamples, dm: float, first: int, tscrunch: int, bin_count: int
) -> np.ndarray:
    """Mean power, (nchan, bin_count), from sample `first` of the highest channel."""
    header, length = burst.header, bin_count * tscrunch
    delays = compute_delay_s(dm, header.freqs_mhz, header.ref_freq_mhz) / header.tsamp_s
    starts = np.rint(first + delays).clip(-length, header.n_samples).astype(np.int64)
    totals = np.zeros((header.nchan, bin_count))
    counts = np.zeros(totals.shape, np.float32)
    end, step = min(int(starts.max()) + length, header.n_samples), get_step_samples(header)
    for start in range(max(int(starts.min()), 0), end, step):
        stop = min(start + step, end)
        channels = np.flatnonzero((starts < stop) & (starts + length > start))
        power = read_power(burst.observation, start, stop - start)[:, channels]
        bins = (np.arange(start, stop)[:, None] - starts[channels]) // tscrunch
        is_used = (bins >= 0) & (bins < bin_count) & np.isfinite(power)
        indices = (channels * bin_count + bins)[is_used]
        np.add.at(totals.ravel(), indices, power[is_used].astype(np.float64))
        np.add.at(counts.ravel(), indices, np.float32(1))
    counts[counts <= tscrunch / 2] = np.nan  # a bin of few samples would look like a signal
    totals /= counts
    return totals


def _normalise_rows(power: np.ndarray, is_off_pulse: np.ndarray) -> np.ndarray:
    """Each row in σ about its baseline, as float32. A constant row becomes NaN."""
    noise = power[:, is_off_pulse]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # rows of NaN
        for _ in range(3):
            mean, sigma = np.nanmean(noise, 1)[:, None], np.nanstd(noise, 1, ddof=1)[:, None]
            noise[abs(noise - mean) > CLIP_SIGMA * sigma] = np.nan
        is_live = sigma > 1e-9 * abs(mean)  # above the rounding error of a constant
        return np.where(is_live, (power - mean) / sigma, np.nan).astype(np.float32)


def _sum_rows(sigma: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
    """Sums of consecutive rows, which keep unit variance."""
    counts = np.add.reduceat(np.isfinite(sigma), row_starts, dtype=np.float32)
    totals = np.add.reduceat(np.nan_to_num(sigma), row_starts)
    return np.asarray(totals / np.sqrt(np.where(counts, counts, np.nan)))
