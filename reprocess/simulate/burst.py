"""The burst model. It is independent of the fitter's pulse model, so that it can test it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox

from reprocess.core.dispersion import (
    DISPERSION_CONSTANT,
    FWHM_PER_SIGMA,
    compute_delay_s,
    compute_smearing_s,
)
from reprocess.core.header import Header
from reprocess.telescope.beam_pattern import compute_airy_response
from reprocess.telescope.response import BeamPattern, compute_channel_responses

SCATTERING_INDEX = -4.0  # thin-screen power law of scattering time against frequency
KINDS = ("plain", "scattered", "band_limited", "scintillating", "multi_component")
MAX_SWEEP_FRACTION = 0.8  # of the remaining duration, so that a random burst ends in the data
TRAIT_PROBABILITY = 0.2  # of each of KINDS in a random burst; about 40% then have none
MAX_SCATTERING_MS = 60.0  # keeps a random burst's tail within the searched widths

type Range = tuple[float, float]


@dataclass(frozen=True)
class Burst:
    """Its brightness is `snr` in whichever beam it is added to, or else `fluence_jy_ms`."""

    time_s: float  # the unscattered centre in the highest channel; sample 0 starts at time 0
    dm: float
    width_ms: float  # intrinsic full width at half maximum of a Gaussian
    snr: float = math.nan  # of a perfect matched filter on the digitised data
    scattering_ms: float = 0.0  # exponential time scale at the centre of the recorded band
    spectral_index: float = 0.0
    scintles: float = 0.0  # number of scintles across the recorded band
    scintle_phase: float = 0.0  # in turns
    band_mhz: Range | None = None  # None: the whole band
    components: tuple[tuple[float, float], ...] = ()  # (delay in ms, relative fluence)
    # If set, selects Zhang et al.'s model: this fraction of the pixels in a box of `width_ms` is
    # saturated, no pixel is lowered, and `snr` is ignored.
    fill: float | None = None
    # Of all components, averaged over the channels in `band_mhz`. If set, `snr` is ignored.
    fluence_jy_ms: float | None = None
    position_deg: tuple[float, float] | None = None  # J2000; None: on the axis of every beam
    beam_pattern: BeamPattern = compute_airy_response
    envelope_mhz: tuple[float, float] | None = None  # (centre, FWHM) of a Gaussian spectrum
    drift_mhz_per_ms: float = 0.0  # of that centre, from one component to the next
    is_smeared: bool = True  # False: as if each channel had been dedispersed coherently at `dm`
    # Delay ∝ frequency^index, with the sweep rate of `dm` at mid-band; 1 is a linear chirp.
    dispersion_index: float = -2.0

    def compute_component_spectra(self, header: Header) -> np.ndarray:
        """(components, nchan): the fluence that this beam receives, per unit of `fluence_jy_ms`."""
        freqs, in_band = header.freqs_mhz, get_band_mask(header, self.band_mhz)
        delays_ms, shares = np.array([(0.0, 1.0), *self.components]).T[:, :, None]
        spectra = shares * (freqs / freqs.mean()) ** self.spectral_index * in_band
        if self.scintles:
            band_position = (freqs - freqs.min()) / (np.ptp(freqs) + header.channel_width_mhz)
            spectra *= np.cos(np.pi * (self.scintles * band_position + self.scintle_phase)) ** 2
        if self.envelope_mhz:
            centre_mhz, fwhm_mhz = self.envelope_mhz
            offsets_mhz = freqs - centre_mhz - self.drift_mhz_per_ms * delays_ms
            spectra *= np.exp(-0.5 * (FWHM_PER_SIGMA * offsets_mhz / fwhm_mhz) ** 2)
        spectra *= in_band.sum() / (spectra.sum() or 1.0)
        if self.position_deg:
            spectra *= compute_channel_responses(
                header, self.position_deg, self.time_s, self.beam_pattern
            )
        return spectra

    def compute_spectrum(self, header: Header) -> np.ndarray:
        """The same for all components together, with channels in the order stored."""
        return self.compute_component_spectra(header).sum(axis=0)

    def get_band_freqs_mhz(self, header: Header) -> np.ndarray:
        """The frequencies of the channels within `band_mhz`."""
        return header.freqs_mhz[get_band_mask(header, self.band_mhz)]

    def compute_arrival_s(self, header: Header) -> np.ndarray:
        centre_mhz = header.freqs_mhz.mean()
        # (x^index - 1) / index, whose slope at x = 1 is 1 for every index.
        curve = boxcox(header.freqs_mhz / centre_mhz, self.dispersion_index)
        scale_s = 2 * DISPERSION_CONSTANT * self.dm / centre_mhz**2
        return self.time_s + scale_s * (curve.max() - curve)

    def compute_smearing_s(self, header: Header) -> np.ndarray:
        """The sweep across each channel, less what the backend has removed coherently."""
        freqs = header.freqs_mhz
        local_dm = self.dm * (freqs / freqs.mean()) ** (self.dispersion_index + 2)
        residual_dm = (local_dm - (header.channel_dm or 0.0)) * self.is_smeared
        return np.abs(compute_smearing_s(residual_dm, freqs, header.channel_width_mhz))

    def compute_scattering_s(self, header: Header) -> np.ndarray:
        relative = header.freqs_mhz / header.freqs_mhz.mean()
        return self.scattering_ms * 1e-3 * relative**SCATTERING_INDEX

    def compute_recorded_width_s(self, header: Header) -> float:
        """Approximate width after dedispersion, including broadening and all components."""
        broadening = np.hypot(self.compute_smearing_s(header), self.compute_scattering_s(header))
        mean_broadening_s = np.average(broadening, weights=self.compute_spectrum(header) + 1e-30)
        spread_ms = np.ptp([0.0, *(offset for offset, _ in self.components)])
        width = np.linalg.norm([self.width_ms * 1e-3, mean_broadening_s, header.tsamp_s])
        return float(width + spread_ms * 1e-3)


def compute_sweep_s(header: Header, dm: float) -> float:
    """The dispersion delay across the band at `dm`."""
    return float(compute_delay_s(dm, header.freqs_mhz.min(), header.ref_freq_mhz))


def compute_dm_for_sweep(header: Header, seconds: float) -> float:
    """The DM whose delay across the band equals `seconds`."""
    return seconds / max(compute_sweep_s(header, 1.0), 1e-12)


def get_band_mask(header: Header, band_mhz: Range | None) -> np.ndarray:
    low, high = band_mhz or (0, np.inf)
    return (header.freqs_mhz >= low) & (header.freqs_mhz <= high)


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_band_edges(rng: np.random.Generator, header: Header, fraction: float) -> Range:
    """A sub-band that covers `fraction` of the recorded band, at a random offset."""
    bandwidth = np.ptp(header.freqs_mhz) + header.channel_width_mhz
    width = max(fraction * bandwidth, header.channel_width_mhz)
    low = header.freqs_mhz.min() - header.channel_width_mhz / 2
    low += rng.uniform(0, max(bandwidth - width, 0))
    # Include the nearest channel, in case the sub-band falls in a gap of the recorded band.
    nearest = header.freqs_mhz[np.abs(header.freqs_mhz - low - width / 2).argmin()]
    return float(min(low, nearest)), float(max(low + width, nearest))


def draw_burst(
    rng: np.random.Generator,
    header: Header,
    time_s: float | None = None,
    *,
    dm: Range = (15.0, 4000.0),
    width_ms: Range = (0.5, 40.0),
    snr: Range = (8.0, 40.0),
    kind: str | None = None,
) -> Burst:
    """Draw a burst with DM, width and S/N log-uniform in their ranges.

    `kind` is one of KINDS; if None, each trait has TRAIT_PROBABILITY. The DM is limited so that the
    sweep ends inside the observation. If `time_s` is None, the time is random.
    """
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    remaining_s = header.duration_s - (time_s or 0.0)
    dm_high = min(dm[1], compute_dm_for_sweep(header, MAX_SWEEP_FRACTION * remaining_s))
    burst = Burst(
        time_s=time_s or 0.0,
        dm=draw_log_uniform(rng, min(dm[0], dm_high), dm_high),
        width_ms=draw_log_uniform(rng, *width_ms),
        snr=draw_log_uniform(rng, *snr),
    )
    if time_s is None:
        burst = _randomize_time(rng, header, burst)
    if kind == "plain":
        return burst

    burst = replace(burst, spectral_index=rng.uniform(-4, 4))
    traits = {kind} if kind else {trait for trait in KINDS if rng.uniform() < TRAIT_PROBABILITY}
    if "scattered" in traits:
        scattering_ms = burst.width_ms * draw_log_uniform(rng, 0.5, 8)
        burst = replace(burst, scattering_ms=min(scattering_ms, MAX_SCATTERING_MS))
    if "band_limited" in traits:
        burst = replace(burst, band_mhz=draw_band_edges(rng, header, rng.uniform(0.25, 0.7)))
    if "scintillating" in traits:
        burst = replace(burst, scintles=draw_log_uniform(rng, 1.5, 10), scintle_phase=rng.uniform())
    if "multi_component" in traits:
        offsets = np.cumsum(burst.width_ms * rng.uniform(1.2, 3.0, rng.integers(1, 3)))
        peaks = tuple((float(offset), rng.uniform(0.3, 1.0)) for offset in offsets)
        burst = replace(burst, components=peaks)
    return burst


def draw_zhang_burst(
    rng: np.random.Generator, header: Header, time_s: float | None = None, dm_max: float = 5000.0
) -> Burst:
    """Draw from Zhang et al.'s model: DM 20 to 5000, 3 to 50 samples wide, 75 to 100% filled.

    If `time_s` is None, the time is random and the DM is limited so that the sweep fits.
    """
    if time_s is None:
        dm_max = min(dm_max, compute_dm_for_sweep(header, MAX_SWEEP_FRACTION * header.duration_s))
    burst = Burst(
        time_s=time_s or 0.0,
        dm=rng.uniform(min(20.0, dm_max), dm_max),
        width_ms=int(rng.integers(3, 51)) * header.tsamp_s * 1e3,
        snr=np.nan,
        fill=rng.uniform(0.75, 1.0),
    )
    return _randomize_time(rng, header, burst) if time_s is None else burst


def _randomize_time(rng: np.random.Generator, header: Header, burst: Burst) -> Burst:
    available_s = header.duration_s - compute_sweep_s(header, burst.dm)
    margin_s = min(3 * burst.compute_recorded_width_s(header), available_s / 2)
    return replace(burst, time_s=margin_s + rng.uniform() * (available_s - 2 * margin_s))
