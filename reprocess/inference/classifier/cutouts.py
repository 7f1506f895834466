"""A candidate's dedispersed cut-out: the classifier's only input from the data.

A time bin is a fraction of the pulse's width and a row a 32nd of the band, in units of its own
noise. So a cut-out looks the same whatever the backend's channels, depth and sampling.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from reprocess.core.dispersion import compute_delay_s, compute_smearing_s
from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.core.statistics import ClipRule, compute_clipped_statistics
from reprocess.preprocess.cutout import cut_channels
from reprocess.preprocess.pyramid import Pyramid

N_ROWS = 32
N_BINS = 128
PULSE_BINS = 1.5  # the pulse is between this and twice this wide, where the sampling allows
OFF_PULSE_BINS = 6  # noise is measured further than this from the centre
ROW_CLIP_RULE = ClipRule(3.0, max_iterations=3, min_count=16)
MIN_ROW_SIGMA = 0.1  # of that of white noise, so that a nearly constant row is not amplified
FIT_FEATURES = ("snr", "snr_dm0", "sweep_widths", "smearing_widths", "band_top", "band_bottom")

Picture = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Cutouts:
    spectrum: np.ndarray  # (n, N_ROWS, N_BINS) float16; highest frequency first; 0 where missing
    spectrum_axes: np.ndarray  # (n, 4) outer edges: left and right in s, top and bottom in MHz
    fit: np.ndarray  # (n, len(FIT)) float32; the band's edges are fractions down from the top

    def __len__(self) -> int:
        return len(self.spectrum)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def get_fit_feature(self, name: str) -> np.ndarray:
        return self.fit[:, FIT_FEATURES.index(name)]

    def get_picture(self, row: int) -> Picture:
        """One cut-out as the catalogue stores it."""
        return {field.name: getattr(self, field.name)[row].copy() for field in fields(self)}

    @classmethod
    def from_pictures(cls, pictures: Sequence[Picture]) -> Self:
        return cls(*(np.stack([p[field.name] for p in pictures]) for field in fields(cls)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def extract_cutouts(pyramid: Pyramid, events: np.ndarray) -> Cutouts:
    """The cut-outs of `events`, which is fastest when they are in order of time."""
    header = pyramid.header
    width_samples = events["width_ms"] / 1000 / header.tsamp_s
    levels = np.log2(np.maximum(width_samples / PULSE_BINS, 1)).astype(int)
    bin_s = header.tsamp_s * 2.0**levels
    spectra = np.empty((len(events), N_ROWS, N_BINS), np.float32)
    for spectrum, event, level, step_s in zip(spectra, events, levels, bin_s, strict=True):
        channels = cut_channels(
            pyramid, event["time_s"], event["dm"], int(level), N_BINS, OFF_PULSE_BINS * step_s
        )
        _sum_rows(channels, spectrum)
        _normalise_rows(spectrum)

    top_mhz = header.ref_freq_mhz + header.channel_width_mhz / 2
    bottom_mhz = header.freqs_mhz.min() - header.channel_width_mhz / 2
    axes = np.broadcast_arrays(
        -(N_BINS + 1) / 2 * bin_s, (N_BINS - 1) / 2 * bin_s, top_mhz, bottom_mhz
    )
    limit = np.finfo(np.float16).max
    return Cutouts(
        spectra.clip(-limit, limit).astype(np.float16),
        np.stack(axes, axis=1),
        _compute_fit_features(events, header, top_mhz, bottom_mhz),
    )


def _compute_fit_features(
    events: np.ndarray, header: Header, top_mhz: float, bottom_mhz: float
) -> np.ndarray:
    """The search's measurements, in units that do not depend on the backend."""
    dm, width_s = events["dm"], events["width_ms"] / 1000
    low_mhz, high_mhz = events["freq_lo_mhz"], events["freq_hi_mhz"]
    columns = {
        "snr": events["snr"],
        "snr_dm0": events["snr_dm0"],
        "sweep_widths": compute_delay_s(dm, low_mhz, high_mhz) / width_s,
        "smearing_widths": compute_smearing_s(dm, high_mhz, header.channel_width_mhz) / width_s,
        "band_top": (top_mhz - high_mhz) / (top_mhz - bottom_mhz),
        "band_bottom": (top_mhz - low_mhz) / (top_mhz - bottom_mhz),
    }
    return np.nan_to_num(np.stack([columns[name] for name in FIT_FEATURES], axis=1)).astype(
        np.float32
    )


@compiled(fastmath=True)
def _sum_rows(channels: np.ndarray, spectrum: np.ndarray) -> None:
    """Add neighbouring channels, keeping unit variance where some of them are missing."""
    nchan = len(channels)
    count = np.empty(N_BINS, np.float32)
    for r in range(N_ROWS):
        row = spectrum[r]
        for t in range(N_BINS):
            row[t] = count[t] = 0
        first = r * nchan // N_ROWS
        for c in range(first, max((r + 1) * nchan // N_ROWS, first + 1)):
            channel = channels[c]
            for t in range(N_BINS):
                row[t] += channel[t]
                count[t] += np.float32(channel[t] != 0)
        for t in range(N_BINS):
            row[t] /= np.sqrt(max(count[t], np.float32(1)))


@compiled(fastmath=True)
def _normalise_rows(spectrum: np.ndarray) -> None:
    """Scale each row by its off-pulse noise, which correlated channels and drift raise above 1.

    Outliers are excluded, so that nearby RFI does not attenuate the pulse.
    """
    for row in spectrum:
        off_pulse = row.copy()
        off_pulse[N_BINS // 2 - OFF_PULSE_BINS : N_BINS // 2 + OFF_PULSE_BINS + 1] = 0
        mean, sigma = compute_clipped_statistics(off_pulse, ROW_CLIP_RULE)
        gain = np.float32(1 / max(sigma, MIN_ROW_SIGMA) if sigma > 0 else 1)
        for t in range(N_BINS):
            row[t] = (row[t] - np.float32(mean)) * gain * np.float32(row[t] != 0)
