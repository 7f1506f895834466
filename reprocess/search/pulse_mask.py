"""The tracks of the pulses fitted so far. Later fits omit their samples, so none counts twice."""

from typing import NamedTuple

import numpy as np

from reprocess.core.dispersion import compute_delay_s, compute_smearing_s
from reprocess.core.jit import hot_loop, inlined
from reprocess.preprocess.pyramid import Pyramid

UNRESOLVED_SAMPLES = 2  # a pulse of a shorter extent is unresolved at that level
BLOCK_SAMPLES = 512  # holds a fit's window, and is long against any pulse of the level
MIN_KEPT_FRACTION = 0.5  # of a block's samples, after masking its unresolved pulses


class Track(NamedTuple):
    time_s: float  # in the highest channel
    dm: float
    smearing_dm: float  # the DM that remains within a channel
    before_s: float  # the extent about `time_s`, without the smearing
    after_s: float
    first: int  # the track covers channels first:last
    last: int


TRACK = np.dtype(list(Track.__annotations__.items()))


class PulseMask:
    def __init__(self, pyramid: Pyramid) -> None:
        self._pyramid, freqs_mhz = pyramid, pyramid.freqs_mhz
        self.delays_s = compute_delay_s(1.0, freqs_mhz, freqs_mhz[0])  # per channel and unit of DM
        self.smearings_s = compute_smearing_s(1.0, freqs_mhz, pyramid.header.channel_width_mhz)
        self.tracks = np.zeros(0, TRACK)

    def add_tracks(self, tracks: np.ndarray) -> None:
        parts = (
            self.tracks,
            np.ascontiguousarray(tracks),
        )  # joined as bytes, which is ten times faster
        self.tracks = np.concatenate([part.view(np.uint8) for part in parts]).view(TRACK)

    def discard_before(self, time_s: float) -> None:
        """Drop the tracks that end before `time_s`, which keeps the mask's size bounded."""
        tracks = self.tracks
        ends_s = tracks["time_s"] + tracks["dm"] * self.delays_s[-1] + tracks["after_s"]
        self.tracks = tracks[ends_s >= time_s]

    def apply(self, samples: np.ndarray, level: int, starts: np.ndarray) -> None:
        """Zero the tracks' samples in place, in channels that begin at `starts`.

        Unresolved pulses that fill most of a block are its baseline, and are not masked there.
        Otherwise 100 Hz impulses would hide every burst at the levels of 4 ms and more.
        """
        origin_s, tsamp_s = self._pyramid.sample_to_time(level, 0), self._pyramid.get_tsamp_s(level)
        geometry = self.tracks, self.delays_s, self.smearings_s, starts, origin_s, tsamp_s
        _zero_tracks(*geometry, samples, UNRESOLVED_SAMPLES * tsamp_s, np.inf)
        masked = samples.copy()
        _zero_tracks(*geometry, masked, -np.inf, UNRESOLVED_SAMPLES * tsamp_s)
        for first in range(0, samples.shape[1], BLOCK_SAMPLES):
            block = np.s_[:, first : first + BLOCK_SAMPLES]
            kept_count = np.count_nonzero(masked[block])
            if kept_count >= MIN_KEPT_FRACTION * np.count_nonzero(samples[block]):
                samples[block] = masked[block]


@inlined
def compute_interval(
    track: Track, unit_delay_s: float, unit_smearing_s: float
) -> tuple[float, float]:
    """The start and end of a track in the channel with this delay and smearing per unit of DM."""
    centre_s, half_s = (
        track.time_s + track.dm * unit_delay_s,
        track.smearing_dm * unit_smearing_s / 2,
    )
    return centre_s - track.before_s - half_s, centre_s + track.after_s + half_s


@inlined
def compute_bounds(
    track: Track, delays_s: np.ndarray, smearings_s: np.ndarray
) -> tuple[float, float]:
    """An interval that holds the track in every channel."""
    start_s = compute_interval(track, 0.0, smearings_s[-1])[0]
    return start_s, compute_interval(track, delays_s[-1], smearings_s[-1])[1]


@hot_loop()
def _zero_tracks(
    tracks: np.ndarray,
    delays_s: np.ndarray,
    smearings_s: np.ndarray,
    starts: np.ndarray,
    origin_s: float,
    tsamp_s: float,
    samples: np.ndarray,
    min_extent_s: float,
    max_extent_s: float,
) -> None:
    length = samples.shape[1]
    for track in tracks:
        if not min_extent_s <= track.before_s + track.after_s < max_extent_s:
            continue
        start_s, end_s = compute_bounds(track, delays_s, smearings_s)
        if start_s > origin_s + (starts[-1] + length) * tsamp_s:
            continue
        if end_s < origin_s + (starts[0] - 1) * tsamp_s:
            continue
        for channel in range(track.first, track.last):
            start_s, end_s = compute_interval(track, delays_s[channel], smearings_s[channel])
            first = max(round((start_s - origin_s) / tsamp_s) - starts[channel], 0)
            last = min(round((end_s - origin_s) / tsamp_s) - starts[channel] + 1, length)
            for t in range(first, last):
                samples[channel, t] = 0
