"""The input of the sweep network: data of any backend as 96 rows, not fully dedispersed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.jit import compiled
from reprocess.core.statistics import ClipRule, compute_clipped_statistics
from reprocess.preprocess.cutout import cut_channels
from reprocess.preprocess.pyramid import Pyramid

ROWS = 96
BINS = 256
SWEEP_MAX_BINS = 128  # the longest sweep that the network was trained on
SWEEP_LEFT_BINS = 64  # a longer sweep is reduced to this, the middle of the network's range
PULSE_MIN_BINS = 3.3  # a narrower pulse loses too much of its S/N to the bins
STEPS_PER_SIGMA = 4  # of the stored int8; costs 0.3% of the S/N
RAW_SWEEP_FRACTION = 0.85  # of the width of the raw picture: the longest sweep in it
ROW_CLIP_RULE = ClipRule(3.3, max_iterations=3, min_count=2)
UNCLIPPED = ClipRule(3.3, max_iterations=1, min_count=2)


@dataclass(frozen=True, eq=False)
class View:
    """A window of data, highest frequency first. Times count from the candidate's."""

    pixels: np.ndarray  # (ROWS, BINS) int8, in 1 / STEPS_PER_SIGMA; 0 where data is missing
    freqs_mhz: np.ndarray  # (ROWS,)
    band_mhz: tuple[float, float]  # the outer edges, top first
    ref_freq_mhz: float
    start_s: float  # the centre of the first bin
    bin_s: float
    dm_removed: float

    @property
    def image(self) -> np.ndarray:
        """The pixels in sigma."""
        return self.pixels.astype(np.float32) / STEPS_PER_SIGMA

    @property
    def bins_per_dm(self) -> np.ndarray:
        """Each row's delay for a DM of 1."""
        return compute_delay_s(1.0, self.freqs_mhz, self.ref_freq_mhz) / self.bin_s

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The view as the catalogue stores it."""
        left_s = self.start_s - self.bin_s / 2
        return {
            "sweep": self.pixels,
            "sweep_axes": np.array([left_s, left_s + BINS * self.bin_s, *self.band_mhz]),
            "sweep_freqs_mhz": self.freqs_mhz,
            "sweep_ref_mhz": np.array(self.ref_freq_mhz),
            "sweep_dm": np.array(self.dm_removed),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        left_s, right_s, top_mhz, bottom_mhz = arrays["sweep_axes"].tolist()
        bin_s = (right_s - left_s) / BINS
        return cls(
            arrays["sweep"],
            arrays["sweep_freqs_mhz"],
            (top_mhz, bottom_mhz),
            arrays["sweep_ref_mhz"].item(),
            left_s + bin_s / 2,
            bin_s,
            arrays["sweep_dm"].item(),
        )


def cut_view(pyramid: Pyramid, event: np.void, dm: float | None = None) -> View:
    """The view of an event, with the sweep of `dm` (by default its own) in the middle.

    The bins suit the pulse's width. Where the sweep would then be too long, part of the
    dispersion is removed.
    """
    header = pyramid.header
    dm = float(event["dm"]) if dm is None else dm
    width_samples = event["width_ms"] / 1000 / header.tsamp_s
    level = int(np.log2(max(width_samples / PULSE_MIN_BINS, 1)))
    bin_s = pyramid.get_tsamp_s(level)
    sweep_bins = compute_delay_s(dm, pyramid.freqs_mhz[-1], header.ref_freq_mhz) / bin_s
    left_bins = min(sweep_bins, SWEEP_LEFT_BINS)
    dm_removed = dm * (1 - left_bins / sweep_bins) if sweep_bins > left_bins else 0.0
    return cut_view_at(pyramid, float(event["time_s"]), round(left_bins / 2), level, dm_removed)


def cut_view_at(
    pyramid: Pyramid, time_s: float, offset_bins: int, level: int, dm_removed: float = 0.0
) -> View:
    """The view whose centre is `offset_bins` after `time_s`."""
    header, freqs_mhz = pyramid.header, pyramid.freqs_mhz
    bin_s = pyramid.get_tsamp_s(level)
    image = cut_rows(pyramid, time_s + offset_bins * bin_s, dm_removed, level, BINS)
    half_mhz = header.channel_width_mhz / 2
    return View(
        _quantise(image),
        _compute_row_freqs_mhz(freqs_mhz),
        (float(freqs_mhz[0] + half_mhz), float(freqs_mhz[-1] - half_mhz)),
        header.ref_freq_mhz,
        (offset_bins - BINS // 2) * bin_s,
        bin_s,
        dm_removed,
    )


def cut_whole_sweep(pyramid: Pyramid, event: np.void, view: View) -> dict[str, np.ndarray]:
    """For figures: a coarser picture of what `view` shows, with no dispersion removed."""
    header, bins = pyramid.header, BINS // 2
    sweep_s = compute_delay_s(event["dm"], pyramid.freqs_mhz[-1], header.ref_freq_mhz)
    level = int(
        np.ceil(np.log2(max(sweep_s / (RAW_SWEEP_FRACTION * bins), view.bin_s) / header.tsamp_s))
    )
    bin_s = pyramid.get_tsamp_s(level)
    image = cut_rows(pyramid, event["time_s"] + sweep_s / 2, 0.0, level, bins)
    left_s = (sweep_s - (bins + 1) * bin_s) / 2
    return {
        "raw": _quantise((image[::2] + image[1::2]) / np.sqrt(2)),
        "raw_axes": np.array([left_s, left_s + bins * bin_s, *view.band_mhz]),
    }


def cut_rows(pyramid: Pyramid, centre_s: float, dm: float, level: int, bins: int) -> np.ndarray:
    """(ROWS, bins) in sigma, with no cleaning. With under ROWS channels, some rows are 0."""
    channels = cut_channels(pyramid, centre_s, dm, level, bins)
    return sum_and_normalise_rows(channels, _assign_rows(len(channels)))


def _compute_row_freqs_mhz(freqs_mhz: np.ndarray) -> np.ndarray:
    """The mean frequency of each row's channels. An empty row lies between its neighbours."""
    rows = _assign_rows(len(freqs_mhz))
    filled, counts = np.unique(rows, return_counts=True)
    return np.interp(np.arange(ROWS), filled, np.bincount(rows, freqs_mhz)[filled] / counts)


def _quantise(image: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(image * STEPS_PER_SIGMA), -127, 127).astype(np.int8)


def _assign_rows(nchan: int) -> np.ndarray:
    return ((np.arange(nchan) + 0.5) * ROWS / nchan).astype(np.int64)


@compiled(fastmath=True)
def sum_and_normalise_rows(channels: np.ndarray, row_of_channel: np.ndarray) -> np.ndarray:
    """Sum channels into rows, and scale each by its noise, which outliers must not inflate."""
    bins = channels.shape[1]
    rows = np.zeros((ROWS, bins), np.float32)
    for c in range(len(channels)):
        row, channel = rows[row_of_channel[c]], channels[c]
        for t in range(bins):
            row[t] += channel[t]
    for row in rows:
        mean, sigma = compute_clipped_statistics(row, ROW_CLIP_RULE)
        if sigma == 0:  # clipping may have removed the rarer value of 1-bit data
            mean, sigma = compute_clipped_statistics(row, UNCLIPPED)
        scale = np.float32(1 / sigma if sigma > 0 else 0)
        for t in range(bins):
            row[t] = (row[t] - np.float32(mean)) * scale * np.float32(row[t] != 0)
    return rows
