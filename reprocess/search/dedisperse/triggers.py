"""The first pass: read the file once, and record every peak above a reduced threshold."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.core.jit import compiled, hot_loop
from reprocess.preprocess.boxcar import CENTER, NOISE, ROW_INDEX, SNR, WIDTH, sum_band_variance
from reprocess.preprocess.pyramid import Pyramid
from reprocess.preprocess.rfi.cleaner import clean_chunk
from reprocess.search.dedisperse.cpu import LEAD, Dedisperser, count_tail_samples
from reprocess.search.dedisperse.peak_suppression import suppress_non_maxima
from reprocess.search.dedisperse.tree import BANDS, build_tree, get_band_channels
from reprocess.search.dm_plan import DmPlan
from reprocess.search.settings import SearchSettings

TRIGGER = np.dtype(
    [
        ("time_s", "f8"),
        ("dm", "f8"),
        ("snr", "f4"),
        ("noise", "f4"),  # measured σ of the boxcar over that of white noise
        ("level", "i2"),
        ("width", "i2"),  # samples of that level
        ("band", "i2"),  # index into BANDS, or ZERO_DM
    ],
    align=True,
)
ZERO_DM = -1  # the whole band, before broadband impulses were blanked
# Of `snr_min`. The grid of DMs and boxcars loses up to a sixth of a burst's S/N.
FULL_BAND_THRESHOLD, SUBBAND_THRESHOLD = 0.82, 0.85


@dataclass(frozen=True)
class Triggers:
    table: np.ndarray  # TRIGGER
    used: np.ndarray  # per channel, the samples searched at full weight


def compute_thresholds(plan: DmPlan, settings: SearchSettings) -> np.ndarray:
    """The S/N at which a peak becomes a trigger: (levels, bands)."""
    subbands = [SUBBAND_THRESHOLD if level.subbands else np.inf for level in plan.levels]
    fractions = [[FULL_BAND_THRESHOLD] + [each] * (len(BANDS) - 1) for each in subbands]
    return settings.snr_min * np.array(fractions)


def get_tree(pyramid: Pyramid, plan: DmPlan, settings: SearchSettings) -> np.ndarray:
    freqs_mhz = tuple(pyramid.freqs_mhz.tolist())
    return build_tree(freqs_mhz, plan.levels[0].n_trials, settings.subbands)


def to_triggers(
    pyramid: Pyramid,
    plan: DmPlan,
    level: int,
    start: int,
    peaks: np.ndarray,
    rows: np.ndarray | None,
) -> np.ndarray:
    """Peaks of tracks counted from sample `start`; with no `rows`, they are those at DM 0."""
    sample, sweep, band = start + peaks[:, CENTER], np.zeros(1), np.full(1, ZERO_DM)
    if rows is not None:
        index = peaks[:, ROW_INDEX].astype(int)
        sample += rows["first"][index] + rows["lag"][index]
        sweep, band = rows["sweep"][index], rows["band"][index]
        delays = _compute_band_delays(pyramid.header)
        kept = suppress_non_maxima(sample, sweep, band, peaks[:, SNR], delays)
        peaks, sample, sweep, band = peaks[kept], sample[kept], sweep[kept], band[kept]
    triggers = np.empty(len(peaks), TRIGGER)
    triggers["time_s"], triggers["level"] = pyramid.sample_to_time(level, sample), level
    triggers["dm"], triggers["band"] = sweep * plan.levels[level].dm_step, band
    triggers["snr"], triggers["noise"] = peaks[:, SNR], peaks[:, NOISE]
    triggers["width"] = peaks[:, WIDTH]
    return triggers


@lru_cache(maxsize=8)
def _compute_band_delays(header: Header) -> np.ndarray:
    """(bands, 2): the fraction of the sweep that lies above each band's first and last channel."""
    delays = np.sort(compute_delay_s(1.0, header.freqs_mhz, header.ref_freq_mhz))
    return delays[get_band_channels(len(delays)) - [0, 1]] / delays[-1]


class LevelSearch:
    """One level's sliding tile: the tail of the last chunk, followed by the newest."""

    def __init__(
        self, pyramid: Pyramid, plan: DmPlan, level: int, rows: np.ndarray, dedisperser: Dedisperser
    ) -> None:
        """`dedisperser` executes `rows`, which may reach beyond the level's trials."""
        self._pyramid, self._plan, self._level = pyramid, plan, level
        self._rows = rows[: np.searchsorted(rows["trial"], plan.levels[level].n_trials)]
        self._dedisperser, self._tail = dedisperser, count_tail_samples(self._rows)
        self._tile = np.zeros((pyramid.header.nchan + 1, dedisperser.stride), np.int8)
        self._variances = np.zeros(4)
        self._start = LEAD - self._tail  # tracks may begin before the file, and end inside it
        self.tables = [np.zeros(0, TRIGGER)]  # the triggers so far
        self.used = np.zeros(pyramid.header.nchan)  # as in `Triggers`

    def search_chunk(self, index: int, power: np.ndarray, snr_min: np.ndarray) -> None:
        """Search the level's next chunk, with a threshold for each band."""
        pyramid, level, n = self._pyramid, self._level, self._pyramid.chunk_samples
        cleaned = clean_chunk(power, level, self._tile, self._tail)
        self._add_peaks(index * n, cleaned.zero_dm_peaks, None)
        self.used += cleaned.used_samples
        white_sigmas = _update_band_sigmas(self._variances, cleaned.white_variances)
        while (n_remaining := pyramid.count_samples(level) - self._start) > 0:
            peaks = self._dedisperser.search_tile(
                self._tile, len(self._rows), min(n, n_remaining), white_sigmas, snr_min
            )
            self._add_peaks(self._start, peaks, self._rows)
            _shift_tile(self._tile, n, self._tail)
            self._start += n
            if index < pyramid.count_chunks(level) - 1:
                break
            self._tile[:, self._tail :] = 0

    def _add_peaks(self, start: int, peaks: np.ndarray, rows: np.ndarray | None) -> None:
        if len(peaks):
            triggers = to_triggers(self._pyramid, self._plan, self._level, start, peaks, rows)
            self.tables.append(triggers)


@hot_loop()
def _shift_tile(tile: np.ndarray, shift: int, length: int) -> None:
    for row in tile:
        for first in range(0, length, shift):  # in segments that do not overlap, and so vectorize
            source, target = row[first + shift :], row[first : min(first + shift, length)]
            for t in range(len(target)):
                target[t] = source[t]


@compiled()
def _update_band_sigmas(variances: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Copy the `latest` variances of the quarters to `variances`, and return each band's σ."""
    for quarter, variance in enumerate(latest):
        if variance > 0:  # where the data ends, the remaining tracks lie in the previous chunk
            variances[quarter] = variance
    noise = np.empty(len(BANDS))
    for band, (first, last) in enumerate(BANDS):
        noise[band] = np.sqrt(sum_band_variance(variances, first, last))
    return noise


def find_triggers(pyramid: Pyramid, plan: DmPlan, settings: SearchSettings) -> Triggers:
    rows, snr_min = get_tree(pyramid, plan, settings), compute_thresholds(plan, settings)
    dedisperser = Dedisperser(rows, pyramid.header.nchan, pyramid.chunk_samples)
    levels = range(len(plan.levels))
    searches = [LevelSearch(pyramid, plan, level, rows, dedisperser) for level in levels]
    for level, index, power in pyramid.iterate_chunks(len(levels)):
        searches[level].search_chunk(index, power, snr_min[level])
    tables = [table for search in searches for table in search.tables]
    return Triggers(np.concatenate(tables, dtype=TRIGGER), searches[0].used)
