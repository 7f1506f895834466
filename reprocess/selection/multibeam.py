"""Judge each event of a pointing from all its beams: sky or local, and where on the sky."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.core.projection import deproject_arcmin
from reprocess.preprocess.pyramid import Pyramid
from reprocess.selection.geometry import BeamLayout, build_layout
from reprocess.selection.grouping import Grouping, group_rows
from reprocess.selection.likelihood import BeamMeasurements, OriginFitter
from reprocess.selection.marginal_sweeps import find_marginal_sweeps
from reprocess.selection.photometry import Photometry, measure_tracks
from reprocess.telescope.radiometer import compute_sefd_jy

# An event is local only if a point source is this much less likely, since a lost burst costs more
# than a false one, which the other cuts may still reject.
MIN_LOG_RATIO = -4.5
# With fewer beams than this, none may be left to show that a source lies between the lit ones,
# and the limit falls by 1 for each that is missing.
FULL_TEST_BEAM_COUNT = 7
MAX_LOOSE_CHANCE = 0.1  # where rows agree roughly more often than this by chance, they do not count
MAX_MEASURED_EVENTS = 500  # per pointing, which bounds the cost of an RFI storm or a pulsar
DM_BINS_PER_E_FOLD = 10  # events of one beam in one such bin may be pulses of one source
DM_BIN_OFFSET = 20.0  # pc/cm³; keeps the bins near DM 0 wider than the errors
# An event that is not fitted is local if most beams reach this share of its S/N.
COMPARABLE_SNR_FRACTION = 1 / 3
SEEN_SNR = 3.5  # in one other beam, or in their sum: less says nothing about origin or position
NEIGHBOUR_COLUMNS = 6  # of `beam_snr`, for the adjacent beams and again for the others

# Opens the samples of the beam with this index; None if they are no longer at hand.
type OpenBeam = Callable[[int], Pyramid | None]


class Comparison(NamedTuple):
    candidates: pd.DataFrame
    beam_snr: np.ndarray  # (rows, 13), for the classifier: own beam, 6 adjacent, 6 others


def compare_beams(
    candidates: pd.DataFrame,
    headers: Sequence[Header],
    snr_min: float,
    open_beam: OpenBeam = lambda _: None,
) -> Comparison:
    """Add the columns that describe each row's event across the beams.

    `candidates` has the columns of EVENT, and `beam_index`, an index into `headers`. A beam whose
    samples cannot be opened contributes its rows, and otherwise `snr_min` as an upper limit.
    """
    candidates = candidates.astype({"beam_index": int})
    grouping = group_rows(candidates, headers)
    primaries, event_index = grouping.primaries, grouping.event_index
    events = candidates.iloc[primaries].reset_index(drop=True)
    by_priority = _rank_swept_events(events, headers)
    photometry = _measure_events(
        events, np.sort(by_priority[:MAX_MEASURED_EVENTS]), headers, open_beam
    )
    measurements = _combine_evidence(events, headers, snr_min, grouping, photometry)
    layout = build_layout(headers)
    columns = _fit_origins(events, by_priority, headers, layout, measurements)

    snr = np.where(measurements.is_limit, 0, measurements.snr)[event_index]
    own_beam = np.arange(len(headers)) == candidates["beam_index"].to_numpy()[:, None]
    other_snr = np.where(own_beam, np.nan, snr)
    compared = candidates.assign(
        event=event_index,
        is_primary=primaries[event_index] == np.arange(len(candidates)),
        n_beams=np.bincount(event_index)[event_index],
        n_beams_searched=np.isfinite(snr).sum(axis=1),
        snr_other_beams=np.fmax.reduce(other_snr, axis=1, initial=np.nan),
        **{name: values[event_index] for name, values in columns.items()},
    )
    is_neighbour = layout.find_neighbours()[candidates["beam_index"].to_numpy()]
    return Comparison(
        compared, arrange_beam_snr(candidates["snr"].to_numpy(), other_snr, is_neighbour)
    )


def arrange_beam_snr(own: np.ndarray, others: np.ndarray, is_neighbour: np.ndarray) -> np.ndarray:
    """The classifier's view of the beams. Both sixes are sorted, so beam numbers do not matter."""
    others = np.pad(np.fmax(others, 0), ((0, 0), (0, 2 * NEIGHBOUR_COLUMNS)))
    is_neighbour = np.pad(is_neighbour, ((0, 0), (0, 2 * NEIGHBOUR_COLUMNS)))
    near = -np.sort(-others * is_neighbour)
    far = -np.sort(-np.hstack([near[:, NEIGHBOUR_COLUMNS:], others * ~is_neighbour]))
    columns = [own, near[:, :NEIGHBOUR_COLUMNS], far[:, :NEIGHBOUR_COLUMNS]]
    return np.column_stack(columns).astype(np.float32)


def _measure_events(
    events: pd.DataFrame, chosen: np.ndarray, headers: Sequence[Header], open_beam: OpenBeam
) -> Photometry:
    """Arrays of (events, beams). `noise` is 0 where no measurement was tried."""
    shape = (len(events), len(headers))
    result = Photometry(np.full(shape, np.nan), np.zeros(shape), np.zeros(shape))
    for beam, header in enumerate(headers if len(chosen) and len(headers) > 1 else ()):
        if pyramid := open_beam(beam):
            tracks = events.iloc[chosen]
            tracks = tracks.assign(time_s=_convert_times_s(tracks, headers, header))
            for column, values in zip(result, measure_tracks(pyramid, tracks), strict=True):
                column[chosen, beam] = values
    return result


def _rank_swept_events(events: pd.DataFrame, headers: Sequence[Header]) -> np.ndarray:
    """Their indices by priority. Beams and DMs take turns, so a pulsar cannot crowd out a burst."""
    swept = events[~events["low_dm"].to_numpy(bool) | find_marginal_sweeps(events, headers)]
    dm_bin = (DM_BINS_PER_E_FOLD * np.log(swept["dm"] + DM_BIN_OFFSET)).round()
    turn = swept.groupby([swept["beam_index"], dm_bin])["snr"].rank("first", ascending=False)
    return np.asarray(swept.index[np.lexsort((-swept["snr"], turn))])


def _convert_times_s(events: pd.DataFrame, headers: Sequence[Header], target: Header) -> np.ndarray:
    """Each event's arrival in the highest channel of `target`, from the start of `target`."""
    by_beam = np.array([(header.seconds_after(target), header.ref_freq_mhz) for header in headers])
    start_s, ref_freq_mhz = by_beam[events["beam_index"].to_numpy()].T
    sweep_s = compute_delay_s(events["dm"].to_numpy(), target.ref_freq_mhz, ref_freq_mhz)
    return np.asarray(events["time_s"].to_numpy() + start_s + sweep_s)


def _combine_evidence(
    events: pd.DataFrame,
    headers: Sequence[Header],
    snr_min: float,
    grouping: Grouping,
    photometry: Photometry,
) -> BeamMeasurements:
    """Arrays of (events, beams), from forced photometry where there is any, else from the rows."""
    is_forced = photometry.noise != 0
    # A fit can reach a higher S/N than a fixed filter does, as for RFI in a few channels.
    forced = np.where(
        grouping.matched_snr > 0, np.fmax(photometry.snr, grouping.matched_snr), photometry.snr
    )
    is_loose = ~is_forced & (grouping.loose_chance[:, None] < MAX_LOOSE_CHANCE)
    snr = np.select([is_forced, is_loose], [forced, grouping.loose_snr], grouping.matched_snr)
    is_limit = ~is_forced & (snr == 0)
    snr[is_limit] = snr_min
    for beam, header in enumerate(headers):
        times_s = _convert_times_s(events, headers, header)
        end_s = times_s + compute_delay_s(
            events["dm"].to_numpy(), header.freqs_mhz.min(), header.ref_freq_mhz
        )
        snr[is_limit[:, beam] & ((end_s < 0) | (times_s > header.duration_s)), beam] = np.nan

    # A beam that was not measured is taken to have the noise of the least noisy one that was.
    noise = np.where(photometry.noise > 0, photometry.noise, np.inf)
    noise = np.where(np.isfinite(noise), noise, np.nan_to_num(noise.min(axis=1), posinf=1)[:, None])
    sefd_jy = np.array([compute_sefd_jy(header) for header in headers])
    if np.isfinite(sefd_jy).all():
        noise = noise * sefd_jy
    is_own = np.arange(len(headers)) == events[["beam_index"]].to_numpy()
    row_width_s = (events["width_ms"] / 1e3 * events["saturated"]).to_numpy(float)[:, None]
    saturated_width = np.where(is_own & ~is_forced, row_width_s, photometry.saturated_width)
    chance = np.where(is_loose, grouping.loose_chance[:, None], grouping.chance[:, None])
    return BeamMeasurements(snr, noise, is_limit & np.isfinite(snr), saturated_width, chance)


def _fit_origins(
    events: pd.DataFrame,
    by_priority: np.ndarray,
    headers: Sequence[Header],
    layout: BeamLayout,
    beams: BeamMeasurements,
) -> dict[str, np.ndarray]:
    """Per event: `multibeam`; and its position and its beam's response there, NaN if not fitted."""
    own_beam = events["beam_index"].to_numpy()
    others = np.where(beams.is_limit, 0, np.nan_to_num(beams.snr))
    others[np.arange(len(events)), own_beam] = 0
    is_seen = np.maximum(others.max(axis=1), others.sum(axis=1) / np.sqrt(len(headers))) > SEEN_SNR
    bands_mhz = events[["freq_lo_mhz", "freq_hi_mhz"]].to_numpy(float)

    fitter, is_local = OriginFitter(layout), _is_in_most_beams(events, others)
    offsets, errors, responses = (
        np.full(len(events), np.nan, complex),
        *np.full((2, len(events)), np.nan),
    )
    for index in by_priority[is_seen[by_priority]][:MAX_MEASURED_EVENTS]:
        measured = BeamMeasurements(*(values[index] for values in beams))
        origin = fitter.fit_origin(measured, *bands_mhz[index])
        missing_count = max(FULL_TEST_BEAM_COUNT - np.isfinite(measured.snr).sum(), 0)
        is_local[index] = origin.log_ratio < MIN_LOG_RATIO - missing_count
        if not (is_local[index] or layout.is_ranked):
            offsets[index] = origin.offset_arcmin - layout.offsets_arcmin[own_beam[index]]
            errors[index], responses[index] = origin.error_arcmin, origin.responses[own_beam[index]]

    # In a scan the whole layout moves, so the offset is from where the beam was at the time.
    positions = [
        headers[beam].get_position(t) for beam, t in zip(own_beam, events["time_s"], strict=True)
    ]
    centre_deg = np.array(positions, float).reshape(-1, 2).T
    ra_deg, dec_deg = deproject_arcmin(
        offsets if layout.is_on_sky else offsets * np.nan, *centre_deg
    )
    return {
        "multibeam": is_local,
        "event_ra_deg": ra_deg,
        "event_dec_deg": dec_deg,
        "event_pos_err_deg": np.where(np.isnan(ra_deg), np.nan, errors / 60),
        "beam_response": responses,
    }


def _is_in_most_beams(events: pd.DataFrame, other_snr: np.ndarray) -> np.ndarray:
    is_comparable = other_snr > COMPARABLE_SNR_FRACTION * events[["snr"]].to_numpy(float)
    return np.asarray(is_comparable.sum(axis=1) > max(other_snr.shape[1] // 2, 3))
