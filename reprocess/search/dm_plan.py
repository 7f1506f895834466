"""The DM trials and pulse widths to search, from a file's header.

Time resolution halves from level to level. Every level tries DMs from zero upward, one sample
of sweep apart, with boxcars of one to four samples. Wide pulses and high DMs, which smearing
widens anyway, are found at the coarse levels, and all levels together cost twice the first.
"""

import math
from dataclasses import dataclass

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.errors import BadFile, NotSearchData
from reprocess.formats.reading.limits import check_shape
from reprocess.preprocess.constants import MAX_BOXCAR
from reprocess.search.settings import SearchSettings

MIN_SAMPLES = 16  # in a level; with fewer, its noise cannot be measured
MAX_LEVELS = 20  # enough to downsample 1 µs to 0.5 s
# A level ends where smearing within a channel reaches two or three of its samples.
TRIALS_PER_CHANNEL = 2
MIN_TRIALS, MAX_TRIALS = 256, 4096  # in a level; the maximum bounds a row's length


@dataclass(frozen=True)
class Level:
    tsamp_s: float
    n_trials: int
    dm_step: float
    subbands: bool

    @property
    def dm_max(self) -> float:
        return (self.n_trials - 1) * self.dm_step


@dataclass(frozen=True)
class DmPlan:
    levels: tuple[Level, ...]
    dm_max: float
    width_min_ms: float
    width_max_ms: float

    def describe(self) -> str:
        lines = [
            f"DM 0 to {self.dm_max:.0f}, widths {self.width_min_ms:.3g} to "
            f"{self.width_max_ms:.3g} ms",
            "level  sample (ms)  trials  DM step   to DM",
        ]
        for index, level in enumerate(self.levels):
            lines.append(
                f"{index:5}  {level.tsamp_s * 1e3:11.3f}  {level.n_trials:6}  "
                f"{level.dm_step:7.3g}  {level.dm_max:6.0f}"
            )
        return "\n".join(lines)


def build_dm_plan(header: Header, settings: SearchSettings) -> DmPlan:
    check_shape(header.nchan, header.npol, header.nbits, header.tsamp_s)
    if header.n_samples < MIN_SAMPLES:
        raise NotSearchData(f"only {header.n_samples} samples: the search needs {MIN_SAMPLES}")
    sweep_per_dm_s = float(compute_delay_s(1.0, header.freqs_mhz.min(), header.ref_freq_mhz))
    if not sweep_per_dm_s > 0:
        raise BadFile("all channels have the same frequency")

    max_trials = min(max(TRIALS_PER_CHANNEL * header.nchan, MIN_TRIALS), MAX_TRIALS)
    levels: list[Level] = []
    while len(levels) < MAX_LEVELS and header.n_samples >> len(levels) >= MIN_SAMPLES:
        tsamp_s = header.tsamp_s * 2 ** len(levels)
        dm_step = tsamp_s / sweep_per_dm_s
        n_trials = min(max_trials, math.ceil(settings.dm_max / dm_step) + 1)
        # One sample of 1-bit data, in half the band, may be unable to reach the threshold at all.
        too_few_bits = not levels and header.nbits == 1 and header.nchan / 2 < settings.snr_min**2
        levels.append(Level(tsamp_s, n_trials, dm_step, settings.subbands and not too_few_bits))
        widest_ms = MAX_BOXCAR * tsamp_s * 1e3
        if levels[-1].dm_max >= settings.dm_max and widest_ms >= settings.width_max_ms:
            break
    return DmPlan(
        levels=tuple(levels),
        dm_max=min(settings.dm_max, levels[-1].dm_max),
        width_min_ms=header.tsamp_s * 1e3,
        width_max_ms=min(settings.width_max_ms, widest_ms),
    )
