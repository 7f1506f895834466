"""From a row of `candidates` to a row of `burst_fits`."""

import json
import logging
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from reprocess.analysis.burst_fit.barycentre import convert_to_barycentre
from reprocess.analysis.burst_fit.components import fit_components
from reprocess.analysis.burst_fit.measure import Measurement, Posterior, estimate_posterior
from reprocess.analysis.burst_fit.model import BurstModel
from reprocess.analysis.burst_fit.window import cut_burst_window
from reprocess.analysis.raw_data.beam import open_beam
from reprocess.analysis.raw_data.locate import Row
from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import quote_literal
from reprocess.catalog.storage import layout
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.pulse_mask import TRACK, PulseMask, Track
from reprocess.telescope.radiometer import DIGITISER_LOSS, compute_sample_noise_jy

log = logging.getLogger(__name__)

MARGIN_WIDTHS = 128  # read on each side of the sweep; it holds the window and its flanks
MASKED_WIDTHS = 1.0  # on each side of an impulse of RFI: 98% of a Gaussian's fluence
LOWEST_FREQUENCY_FRACTION = 0.15  # of the highest: bounds the sweep of any receiver's band

type Position = tuple[float, float]


@dataclass(frozen=True, eq=False)
class BurstFit:
    row: Row  # of `burst_fits`
    components: list[Row]  # in order of time
    model: BurstModel

    def __repr__(self) -> str:
        return f"BurstFit({self.row})"


def fit_candidate(
    catalog: layout.PathLike,
    candidate: Row,
    archive: str = "",
    position_deg: Position | None = None,
) -> BurstFit:
    """Fit a row of `candidates`. `position_deg` replaces the event's, for the arrival time."""
    width_s, top_mhz = candidate["width_ms"] / 1e3, candidate["ref_freq_mhz"]
    sweep_s = compute_delay_s(candidate["dm"], LOWEST_FREQUENCY_FRACTION * top_mhz, top_mhz)
    margin_s = MARGIN_WIDTHS * width_s
    span_s = candidate["time_s"] - margin_s, candidate["time_s"] + sweep_s + margin_s
    beam = open_beam(catalog, candidate, span_s, archive=archive)
    pyramid, start_s = Pyramid(beam.observation, beam.zap_mhz), beam.get_start_s(candidate)
    mask = _mask_interference(catalog, candidate, pyramid, start_s)
    posterior = fit_burst(pyramid, start_s + candidate["time_s"], candidate["dm"], width_s, mask)

    model, header = posterior.model, pyramid.header
    indices = range(len(model.components))
    components = [_describe_component(posterior, header, index, start_s) for index in indices]
    brightest = max(indices, key=lambda i: posterior.measure_fluence(slice(i, i + 1)).value)
    position = (position_deg, None) if position_deg else get_event_position(candidate)
    row = {
        "candidate_id": candidate["candidate_id"],
        "n_components": len(components),
        **_to_columns(
            dm_structure=posterior.measure_dm(),
            width_intrinsic_ms=posterior.measure_width_ms(brightest),
            scattering_ms=posterior.measure_scattering_ms(),
            drift_mhz_per_ms=posterior.measure_drift_mhz_per_ms(),
            fluence_fit_jy_ms=measure_fluence_jy_ms(posterior, header),
        ),
        **_measure_arrival(posterior, header, brightest, *position),
        "is_smeared": model.is_smeared,
        "components": json.dumps(components),
        "fitted_at": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f}",
    }
    return BurstFit(row, components, model)


def fit_burst(
    pyramid: Pyramid, time_s: float, dm: float, width_s: float, mask: PulseMask | None = None
) -> Posterior:
    """Fit the burst that the search found with this time, DM and FWHM, outside `mask`."""
    window = cut_burst_window(pyramid, time_s, dm, width_s, mask or PulseMask(pyramid))
    return estimate_posterior(fit_components(window, width_s))


def measure_fluence_jy_ms(
    posterior: Posterior, header: Header, indices: slice = slice(None)
) -> Measurement:
    """As if on the beam's axis; NaN if the receiver's gain is not known."""
    # The model has already undone a 1-bit digitiser, whose σ is that of one polarisation.
    loss = DIGITISER_LOSS.get(header.nbits, 1.0)
    factor = math.sqrt(len(header.intensity_pols)) if header.nbits == 1 else loss
    noise_jy = factor * compute_sample_noise_jy(header)
    return Measurement(*(noise_jy * each for each in posterior.measure_fluence(indices)))


def _mask_interference(
    catalog: layout.PathLike, candidate: Row, pyramid: Pyramid, start_s: float
) -> PulseMask:
    """The file's other undispersed events, which would be fitted as components where they cross."""
    names = {
        name: quote_literal(candidate[name]) for name in ("collection", "file", "candidate_id")
    }
    sql = (
        "SELECT time_s, dm, width_ms, freq_lo_mhz, freq_hi_mhz FROM candidates WHERE low_dm "
        "AND collection = {collection} AND file = {file} AND candidate_id != {candidate_id}"
    )
    mask, tracks = PulseMask(pyramid), []
    sweep_s = candidate["dm"] * mask.delays_s[-1]
    for row in query_records(catalog, sql.format_map(names)):
        edges_mhz = -row["freq_hi_mhz"], -row["freq_lo_mhz"]
        channels = np.searchsorted(-pyramid.freqs_mhz, edges_mhz).tolist()
        extent_s, lag_s = MASKED_WIDTHS * row["width_ms"] / 1e3, row["time_s"] - candidate["time_s"]
        overlap_s = min(lag_s + extent_s, sweep_s) - max(lag_s - extent_s, 0)
        if overlap_s < sweep_s / 2:  # otherwise the mask would remove most of the burst
            time_s = start_s + row["time_s"]
            tracks.append(Track(time_s, row["dm"], 0.0, extent_s, extent_s, *channels))
    mask.add_tracks(np.array(tracks, TRACK))
    return mask


def _describe_component(posterior: Posterior, header: Header, index: int, start_s: float) -> Row:
    time_s, error_s = posterior.measure_time_s(index, header.ref_freq_mhz, header.ref_freq_mhz)
    return _to_columns(
        time_s=Measurement(time_s - start_s, error_s),
        width_intrinsic_ms=posterior.measure_width_ms(index),
        centre_mhz=posterior.measure_centre_mhz(index),
        fluence_fit_jy_ms=measure_fluence_jy_ms(posterior, header, slice(index, index + 1)),
    )


def get_event_position(candidate: Row) -> tuple[Position | None, float | None]:
    """The position fitted to all beams, or else the beam's centre, and its error in degrees."""
    prefix = "" if candidate["event_ra_deg"] is None else "event_"
    ra_deg, dec_deg, error_deg = (
        candidate[prefix + name] for name in ("ra_deg", "dec_deg", "pos_err_deg")
    )
    return None if ra_deg is None or dec_deg is None else (ra_deg, dec_deg), error_deg


def _measure_arrival(
    posterior: Posterior,
    header: Header,
    index: int,
    position_deg: Position | None,
    position_err_deg: float | None,
) -> Row:
    """The columns for the arrival time of component `index`."""
    model = posterior.model
    # At the component's own frequency, the time is nearly independent of the DM.
    spectrum = model.gains * model.compute_spectrum(model.components[index])
    freq_mhz = float(np.average(model.window.freqs_mhz, weights=spectrum**2))
    time_s, error_s = posterior.measure_time_s(index, freq_mhz, header.ref_freq_mhz)
    mjd = header.start_day + (header.start_s + time_s) / SECONDS_PER_DAY
    columns: dict[str, Any] = {"telescope": header.telescope, "toa_freq_mhz": freq_mhz}
    columns |= _to_columns(toa_topocentric_mjd=Measurement(mjd, error_s / SECONDS_PER_DAY))

    # The DM and the frequencies are both topocentric, so this needs no Doppler correction.
    time_s, error_s = posterior.measure_time_s(index, math.inf, header.ref_freq_mhz)
    arrival = convert_to_barycentre(header, time_s, position_deg) if position_deg else None
    if not (arrival and position_deg):
        log.warning(
            "No toa_mjd: it needs a position, a topocentric date and a known telescope, "
            "and the header has position %s, MJD %d and telescope %r",
            *(position_deg, header.start_day, header.telescope),
        )
        nulls = dict.fromkeys(("toa_ra_deg", "toa_dec_deg", "toa_position_err_s"))
        return columns | _to_columns(toa_mjd=Measurement()) | nulls
    return columns | {
        **_to_columns(toa_mjd=Measurement(arrival.mjd, error_s / SECONDS_PER_DAY)),
        "toa_ra_deg": position_deg[0],
        "toa_dec_deg": position_deg[1],
        "toa_position_err_s": position_err_deg and position_err_deg * arrival.error_s_per_deg,
    }


def _to_columns(**measurements: Measurement) -> Row:
    """NAME and NAME_err for each measurement, with None for one that could not be made."""
    return {
        name + suffix: float(number) if math.isfinite(number) else None
        for name, measurement in measurements.items()
        for suffix, number in zip(("", "_err"), measurement, strict=True)
    }
