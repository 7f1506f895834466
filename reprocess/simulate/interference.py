"""RFI at the digitiser's input. Each emitter is a time series multiplied by a spectrum.

Powers are in σ of one pixel's noise. The ranges of the random parameters are chosen to be
plausible, and are not fitted to Parkes data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Protocol

import numpy as np

from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.simulate.burst import Burst, draw_band_edges, draw_log_uniform, get_band_mask
from reprocess.telescope.high_pass import get_high_pass_s

MAINS_HZ = 50.0
REFERENCE_PIXEL_MHZ_S = 3.0 * 250e-6  # a pixel of the 1-bit surveys, to which amplitudes refer
UNDERSHOOT_TIME_CONSTANTS = 5  # the high-pass undershoot has then decayed below 1%
HISTORY_TIME_CONSTANTS = 12  # an earlier pulse contributes under 1e-5 to the baseline


@dataclass(frozen=True)
class Interference:
    """The level of each kind of RFI. Counts and rates are means of random draws."""

    bad_channels: float = 0.0  # fraction of the channels with persistent, variable RFI
    stuck_channels: float = 0.0  # fraction of the channels with a constant value
    transmitters: float = 0.0  # number of intermittent narrowband emitters
    impulses_per_minute: float = 0.0  # undispersed, over all or much of the band
    radars_per_minute: float = 0.0  # trains of short pulses
    hum: float = 0.0  # amplitude at the mains frequency, in σ
    drift: float = 0.0  # of the baseline, in σ
    dropped_per_minute: float = 0.0  # intervals that are missing from the recording
    padded_per_minute: float = 0.0  # intervals filled with zeros
    perytons_per_minute: float = 0.0  # swept like a burst of DM 400, and seen in every beam

    def scaled(self, factor: float) -> Interference:
        return replace(self, **{f.name: getattr(self, f.name) * factor for f in fields(self)})


NONE = Interference()
MILD = Interference(0.02, 0.01, 1, 2, 0.2, 0.01, 0.02)
HEAVY = Interference(0.05, 0.02, 4, 20, 2, 0.04, 0.08, 0.2, 0.2, 0.5)


class Emitter(Protocol):
    @property
    def spectrum(self) -> np.ndarray: ...

    @property
    def span(self) -> tuple[float, float]:
        """The range of samples outside which its power is zero."""
        ...

    def render_series(self, start: int, count: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class PulseTrain:
    """Rectangular pulses in order of time, through the backend's high-pass."""

    spectrum: np.ndarray
    starts: np.ndarray  # in samples
    stops: np.ndarray
    heights: np.ndarray
    high_pass: float  # in samples

    @property
    def span(self) -> tuple[float, float]:
        time_constant = self.high_pass if np.isfinite(self.high_pass) else 0
        return self.starts[0], self.stops[-1] + UNDERSHOOT_TIME_CONSTANTS * time_constant

    def render_series(self, start: int, count: int) -> np.ndarray:
        return _render_pulses(self.starts, self.stops, self.heights, self.high_pass, start, count)


@dataclass(frozen=True, eq=False)
class ToneSum:
    """A sum of sinusoids."""

    spectrum: np.ndarray
    cycles: np.ndarray  # per sample
    amplitudes: np.ndarray  # complex
    span: tuple[float, float] = (-np.inf, np.inf)

    def render_series(self, start: int, count: int) -> np.ndarray:
        return _render_tones(self.cycles, self.amplitudes, start, count)


@dataclass(frozen=True, eq=False)
class RfiRealization:
    """One random realization of an `Interference`, shared by the beams of a pointing."""

    emitters: tuple[Emitter, ...]
    stuck: np.ndarray  # channels
    dropped: np.ndarray  # (n, 2) first and stop samples
    padded: np.ndarray
    perytons: tuple[Burst, ...]


def draw_rfi(
    interference: Interference, header: Header, rng: np.random.Generator
) -> RfiRealization:
    def draw_count(per_minute: float) -> int:
        return int(rng.poisson(per_minute * header.duration_s / 60))

    def draw_intervals(per_minute: float) -> np.ndarray:
        count = draw_count(per_minute)
        first = rng.uniform(0, header.n_samples, count)
        length = np.minimum(rng.uniform(0.1, 1.5, count) / header.tsamp_s, header.n_samples / 4)
        return np.stack([first, first + length], axis=1).astype(np.int64)

    def draw_channels(fraction: float) -> np.ndarray:
        return np.flatnonzero(rng.uniform(size=header.nchan) < fraction)

    emitters: list[Emitter] = [
        *_draw_bad_channels(rng, header, draw_channels(interference.bad_channels)),
        *(_draw_transmitter(rng, header) for _ in range(rng.poisson(interference.transmitters))),
        *(_draw_impulse(rng, header) for _ in range(draw_count(interference.impulses_per_minute))),
        *(_draw_radar(rng, header) for _ in range(draw_count(interference.radars_per_minute))),
    ]
    pixel_scale = _compute_pixel_scale(header)
    if interference.hum:
        hum = interference.hum * pixel_scale * np.array([1, 0.5, 0.2])
        freqs_hz = rng.normal(MAINS_HZ, 0.03) * np.arange(1, 4)
        emitters.append(_build_tones(draw_ripple(rng, header, 0.3), freqs_hz, hum, rng, header))
    if interference.drift:
        for _ in range(2):
            freqs_hz = np.exp(rng.uniform(np.log(0.02), np.log(1.5), 6))
            drift = interference.drift * pixel_scale * 0.6 * np.minimum(0.2 / freqs_hz, 1)
            spectrum = draw_ripple(rng, header, 0.5)
            emitters.append(_build_tones(spectrum, freqs_hz, drift, rng, header))
    stuck = draw_channels(interference.stuck_channels)
    dropped = draw_intervals(interference.dropped_per_minute)
    padded = draw_intervals(interference.padded_per_minute)
    peryton_count = draw_count(interference.perytons_per_minute)
    perytons = tuple(_draw_peryton(rng, header) for _ in range(peryton_count))
    return RfiRealization(tuple(emitters), stuck, dropped, padded, perytons)


def _draw_peryton(rng: np.random.Generator, header: Header) -> Burst:
    """A peryton: wide, with an uneven spectrum, and swept like a dispersed burst."""
    return Burst(
        time_s=rng.uniform(0, header.duration_s),
        dm=rng.uniform(330, 420),
        width_ms=rng.uniform(15, 45),
        snr=draw_log_uniform(rng, 12, 60),
        scintles=rng.uniform(1, 4),
        scintle_phase=rng.uniform(),
    )


def _compute_pixel_scale(header: Header) -> float:
    """Amplitude in σ relative to that in the reference pixel, by the radiometer equation."""
    return float(np.sqrt(header.channel_width_mhz * header.tsamp_s / REFERENCE_PIXEL_MHZ_S))


def draw_ripple(rng: np.random.Generator, header: Header, depth: float) -> np.ndarray:
    band_position = np.linspace(0, 1, header.nchan)[:, None]
    waves = np.cos(2 * np.pi * (band_position * rng.uniform(0.3, 6, 3) + rng.uniform(size=3)))
    return np.exp(depth * waves.sum(axis=1) / np.sqrt(1.5) - depth**2 / 2)


def draw_band(rng: np.random.Generator, header: Header, fraction: float) -> np.ndarray:
    return get_band_mask(header, draw_band_edges(rng, header, fraction)).astype(np.float64)


def _build_tones(
    spectrum: np.ndarray,
    freqs_hz: np.ndarray,
    amplitudes: np.ndarray,
    rng: np.random.Generator,
    header: Header,
) -> ToneSum:
    response = 1 / np.hypot(1, 1 / (2 * np.pi * freqs_hz * get_high_pass_s(header)))
    response *= np.sinc(freqs_hz * header.tsamp_s)
    phases = np.exp(2j * np.pi * rng.uniform(size=len(freqs_hz)))
    return ToneSum(spectrum, freqs_hz * header.tsamp_s, amplitudes * response * phases)


def _build_pulses(
    spectrum: np.ndarray,
    starts_s: np.ndarray,
    widths_s: np.ndarray | float,
    heights: np.ndarray,
    header: Header,
) -> PulseTrain:
    starts, stops = starts_s / header.tsamp_s, (starts_s + widths_s) / header.tsamp_s
    return PulseTrain(spectrum, starts, stops, heights, get_high_pass_s(header) / header.tsamp_s)


def _draw_bad_channels(
    rng: np.random.Generator, header: Header, bad: np.ndarray
) -> Iterator[ToneSum]:
    for group in np.array_split(bad, min(len(bad), 6)) if len(bad) else ():
        spectrum = np.zeros(header.nchan)
        spectrum[group] = draw_log_uniform(rng, 0.3, 3) * rng.uniform(0.5, 1.5, len(group))
        freqs_hz = np.exp(rng.uniform(np.log(0.3), np.log(300), 6))
        yield _build_tones(spectrum, freqs_hz, np.full(6, 0.6), rng, header)


def _draw_transmitter(rng: np.random.Generator, header: Header) -> PulseTrain:
    on_s = draw_log_uniform(rng, 0.02, 10)
    off_s = on_s * draw_log_uniform(rng, 1, 20)
    count = int(header.duration_s / (on_s + off_s) * 1.2) + 3
    widths_s, gaps_s = rng.exponential(on_s, count), rng.exponential(off_s, count)
    gaps_s[0] = rng.uniform(0, min(off_s, header.duration_s))
    starts_s = np.cumsum(gaps_s + widths_s) - widths_s
    heights = draw_log_uniform(rng, 0.5, 8) * rng.uniform(0.5, 1.5, count)
    spectrum = draw_band(rng, header, draw_log_uniform(rng, 0.005, 0.06))
    return _build_pulses(spectrum, starts_s, widths_s, heights, header)


def _draw_impulse(rng: np.random.Generator, header: Header) -> PulseTrain:
    spectrum = draw_ripple(rng, header, rng.uniform(0, 0.8))
    if rng.uniform() < 0.3:
        spectrum *= draw_band(rng, header, rng.uniform(0.2, 0.8))
    width_s = draw_log_uniform(rng, 2e-4, 5e-2)
    count = 1 if rng.uniform() < 0.7 else int(rng.integers(2, 7))  # some impulses are clustered
    starts_s = rng.uniform(0, header.duration_s) + np.cumsum(width_s + rng.exponential(0.03, count))
    peak = _compute_height(draw_log_uniform(rng, 6, 150), spectrum, width_s, header)
    heights = peak * rng.uniform(0.5, 1, count)
    return _build_pulses(spectrum, starts_s, width_s, heights, header)


def _draw_radar(rng: np.random.Generator, header: Header) -> PulseTrain:
    spectrum = draw_band(rng, header, draw_log_uniform(rng, 0.02, 0.5))
    period_s = draw_log_uniform(rng, 2.5e-3, 0.1)
    width_s = min(draw_log_uniform(rng, 2e-4, 3e-3), period_s / 4)
    count = max(int(draw_log_uniform(rng, 0.2, 3) / period_s), 4)
    starts_s = rng.uniform(0, header.duration_s) + period_s * np.arange(count)
    envelope = np.exp(-0.5 * np.linspace(-2, 2, count) ** 2)  # the radar's rotating beam
    heights = _compute_height(draw_log_uniform(rng, 4, 40), spectrum, width_s, header) * envelope
    return _build_pulses(spectrum, starts_s, width_s, heights, header)


def _compute_height(snr: float, spectrum: np.ndarray, width_s: float, header: Header) -> float:
    """The height of a pulse that has this S/N before it is digitised."""
    samples = width_s / header.tsamp_s
    return snr / (np.sqrt(max(np.sum(spectrum**2), 1e-9) * max(samples, 1)) * min(samples, 1))


@compiled
def _render_pulses(
    starts: np.ndarray,
    stops: np.ndarray,
    heights: np.ndarray,
    high_pass: float,
    start: int,
    count: int,
) -> np.ndarray:
    series = np.zeros(count, np.float32)
    baseline = 0.0  # the high-pass filter's state at `start`
    for k in range(len(starts)):
        begin, end = starts[k] - start, stops[k] - start
        if begin >= count:
            break
        if begin < 0 and end > -HISTORY_TIME_CONSTANTS * high_pass:
            baseline += heights[k] * (np.exp(min(end, 0) / high_pass) - np.exp(begin / high_pass))
        for t in range(max(int(begin), 0), min(int(end) + 1, count)):
            series[t] += heights[k] * max(min(end, t + 1) - max(begin, t), 0)
    high_pass_gain = -np.expm1(-1 / high_pass)
    if high_pass_gain:
        for t in range(count):
            series[t] -= baseline
            baseline += high_pass_gain * series[t]
    return series


@compiled
def _render_tones(cycles: np.ndarray, amplitudes: np.ndarray, start: int, count: int) -> np.ndarray:
    series = np.empty(count, np.float32)
    rotations, phasors = np.empty_like(amplitudes), np.empty_like(amplitudes)
    for k in range(len(cycles)):
        rotations[k] = np.exp(2j * np.pi * cycles[k])
        phasors[k] = amplitudes[k] * np.exp(2j * np.pi * cycles[k] * start)
    for t in range(count):
        total = 0.0
        for k in range(len(cycles)):
            total += phasors[k].real
            phasors[k] *= rotations[k]
        series[t] = total
    return series
