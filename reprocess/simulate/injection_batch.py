"""The bursts that are injected into a pointing, and what each of its beams receives of them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reprocess.core.coordinates import compute_separation_deg
from reprocess.core.header import Header
from reprocess.core.projection import deproject_arcmin
from reprocess.formats.observation import Observation
from reprocess.search.settings import SearchSettings
from reprocess.simulate.burst import (
    Burst,
    compute_dm_for_sweep,
    compute_sweep_s,
    draw_burst,
    draw_log_uniform,
    draw_zhang_burst,
)
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.reference_burst import compute_nominal_limit_jy_ms
from reprocess.simulate.settings import InjectionSettings
from reprocess.telescope.beam_pattern import compute_airy_response, compute_expected_response
from reprocess.telescope.radiometer import compute_beam_radius_deg
from reprocess.telescope.receivers import get_receiver_beam

SECONDS_PER_BURST = 15.0  # in each beam; sparse, so that classification costs less than the search
MIN_BURST_COUNT = 3  # in each beam, so that short files also contribute
MAX_SWEEP_FRACTION = 0.55  # of the stretch; the remainder separates the bursts
MARGIN_FRACTION = 0.03  # of the stretch at each end, to avoid edge effects
MIN_DM = 20.0  # pc/cm³; the same lower limit as Zhang et al.'s
MIN_SPACING_WIDTHS = 15  # so that one burst does not bias the noise estimate of the next
# Brightness is in units of the beam's nominal limit. Most bursts sample the fall in completeness.
FAINT_RANGE, FAINT_SHARE = (0.3, 10.0), 0.8
# The others reach the Lorimer burst's, if the next burst is far enough from their undershoot.
MAX_BRIGHTNESS, MIN_TOP_BRIGHTNESS = 1000.0, 30.0
MAX_OFFSET_FWHM = 1.0  # half-way to the next beam of the multibeam receiver
NEGLIGIBLE_BRIGHTNESS = 0.07  # an S/N of 0.5: another beam's burst below it is not worth adding


@dataclass(frozen=True, eq=False)
class InjectionBatch:
    stretch: Header  # the bursts' times count from its start
    headers: Sequence[Header]  # of the beams
    bursts: tuple[Burst, ...]
    targets: np.ndarray  # for each burst, the index in `headers` of the beam that is nearest
    negligible_jy_ms: float
    seed: int

    def inject_bursts(
        self, observation: Observation, beam_index: int | None
    ) -> tuple[InjectedObservation, np.ndarray]:
        """A beam with the bursts that reach it, and their indices. It need not be in `headers`."""
        header = observation.header
        shift_s = self.stretch.seconds_after(header)
        bursts = [replace(burst, time_s=burst.time_s + shift_s) for burst in self.bursts]
        indices = np.flatnonzero((self.targets == beam_index) | self._find_received(bursts, header))
        seed = self.seed + (header.beam or 0)
        return InjectedObservation(observation, [bursts[i] for i in indices], seed), indices

    def _find_received(self, bursts: list[Burst], header: Header) -> np.ndarray:
        """Which bursts may be measurable in this beam, if it is not their own."""
        if not _is_on_sky(header):
            return np.zeros(len(bursts), bool)
        # Some backends write the central beam's position into every header.
        position_deg = (header.ra_deg, header.dec_deg)
        is_elsewhere = np.array([(h.ra_deg, h.dec_deg) != position_deg for h in self.headers])
        sources_deg = np.array([burst.position_deg or (np.nan, np.nan) for burst in bursts])
        centres_deg = np.array([header.get_position(burst.time_s) for burst in bursts])
        offsets_deg = compute_separation_deg(*sources_deg.T, *centres_deg.T)
        response = compute_expected_response(offsets_deg / (2 * compute_beam_radius_deg(header)))
        received_jy_ms = response * np.array([burst.fluence_jy_ms for burst in bursts], float)
        return np.asarray(is_elsewhere[self.targets] & (received_jy_ms > self.negligible_jy_ms))


def draw_injection_batch(
    stretch: Header, headers: Sequence[Header], settings: InjectionSettings, limits: SearchSettings
) -> InjectionBatch:
    """Bursts near each of the beams, within `limits`. Only the arguments seed the draws."""
    identity = [(h.start_day, h.start_s, h.beam, h.fingerprint) for h in headers]
    rng = np.random.default_rng([settings.inject_seed, zlib.crc32(str(identity).encode())])
    burst_count = max(round(stretch.duration_s / SECONDS_PER_BURST), MIN_BURST_COUNT)
    spacing_fraction = stretch.duration_s / burst_count / SECONDS_PER_BURST
    top_brightness = max(MAX_BRIGHTNESS * min(spacing_fraction, 1), MIN_TOP_BRIGHTNESS)
    bursts = []
    for header in headers:
        beam = replace(header, start_day=stretch.start_day, start_s=stretch.start_s)
        beam = replace(beam, n_samples=round(stretch.duration_s / header.tsamp_s))
        limit_jy_ms = compute_nominal_limit_jy_ms(header, limits.snr_min)
        for burst in _draw_shapes(rng, beam, burst_count, settings.inject_recipe, limits):
            is_faint = rng.uniform() < FAINT_SHARE
            bounds = FAINT_RANGE if is_faint else (FAINT_RANGE[1], top_brightness)
            brightness = draw_log_uniform(rng, *bounds)
            if burst.fill is not None:
                bursts.append(burst)
            elif math.isnan(limit_jy_ms):
                bursts.append(replace(burst, snr=brightness * limits.snr_min))
            else:
                bursts.append(_draw_source(rng, beam, burst, brightness * limit_jy_ms))
    return InjectionBatch(
        stretch,
        headers,
        tuple(bursts),
        np.repeat(np.arange(len(headers)), burst_count),
        NEGLIGIBLE_BRIGHTNESS * compute_nominal_limit_jy_ms(stretch, limits.snr_min),
        int(rng.integers(2**62)),
    )


def _draw_shapes(
    rng: np.random.Generator, header: Header, count: int, recipe: str, limits: SearchSettings
) -> list[Burst]:
    """`count` bursts, spread over the recording. Their brightness is still to be set."""
    dm_for_stretch = compute_dm_for_sweep(header, MAX_SWEEP_FRACTION * header.duration_s)
    dm_high = min(limits.dm_max, dm_for_stretch)
    available_s = (1 - 2 * MARGIN_FRACTION) * header.duration_s - compute_sweep_s(header, dm_high)
    max_width_ms = min(limits.width_max_ms, 1e3 * available_s / count / MIN_SPACING_WIDTHS)
    if recipe == "zhang":
        bursts = [draw_zhang_burst(rng, header, 0.0, min(dm_high, 5000)) for _ in range(count)]
    else:
        dm = (min(MIN_DM, dm_high / 4), dm_high)
        width_ms = (min(1e3 * header.tsamp_s, max_width_ms), max_width_ms)
        bursts = [draw_burst(rng, header, 0.0, dm=dm, width_ms=width_ms) for _ in range(count)]
    # With DM increasing in time, sweeps can overlap but never cross.
    bursts.sort(key=lambda burst: burst.dm)
    slots = (np.arange(count) + rng.uniform(0.3, 0.7, count)) / count
    times_s = MARGIN_FRACTION * header.duration_s + slots * available_s
    return [replace(burst, time_s=float(t)) for burst, t in zip(bursts, times_s, strict=True)]


def _draw_source(
    rng: np.random.Generator, header: Header, burst: Burst, received_jy_ms: float
) -> Burst:
    """`burst` at a position near the beam, which gets about `received_jy_ms` over its band."""
    fluence_jy_ms = received_jy_ms * header.nchan / len(burst.get_band_freqs_mhz(header))
    if not _is_on_sky(header):
        return replace(burst, fluence_jy_ms=fluence_jy_ms)
    offset_fwhm = rng.uniform(0, MAX_OFFSET_FWHM) * np.exp(2j * np.pi * rng.uniform())
    fwhm_arcmin = 2 * 60 * compute_beam_radius_deg(header)
    centre_deg = np.array(header.get_position(burst.time_s))
    ra_deg, dec_deg = deproject_arcmin(offset_fwhm * fwhm_arcmin, *centre_deg)
    return replace(
        burst,
        fluence_jy_ms=fluence_jy_ms / float(compute_airy_response(offset_fwhm)),
        position_deg=(float(ra_deg), float(dec_deg)),
    )


def _is_on_sky(header: Header) -> bool:
    """Whether the telescope model knows the beam's position, width and gain."""
    values = [header.ra_deg, header.dec_deg, get_receiver_beam(header).gain_k_per_jy]
    return bool(np.isfinite(np.array(values, float)).all())
