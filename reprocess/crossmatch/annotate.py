"""Add position, Galactic DM, flux and known sources to a beam's candidates."""

import erfa
import numpy as np
import pandas as pd

from reprocess.core.header import Header
from reprocess.crossmatch.galactic_dm import dm_galactic
from reprocess.crossmatch.psrcat import Psrcat
from reprocess.crossmatch.published_bursts import load_published_bursts
from reprocess.crossmatch.pulsars import PULSE_COLUMNS, match_pulsars
from reprocess.telescope.radiometer import compute_beam_radius_deg, compute_flux_jy

MATCH_COLUMNS = ("known_source", "possible_source", "separation_arcmin")
_BEAM_COLUMNS = ["ra_deg", "dec_deg", "pos_err_deg"]


def annotate_candidates(
    candidates: pd.DataFrame, header: Header, psrcat: Psrcat | None = None
) -> pd.DataFrame:
    """Return one beam's candidates with position, Galactic DM, flux and MATCH_COLUMNS.

    `candidates` needs time_s (from the start of `header`), mjd, dm, dm_err, snr, width_ms,
    fluence_jy_ms, freq_lo_mhz and freq_hi_mhz. A value that `header` does not determine is null.
    """
    positions = [header.get_position(time_s) for time_s in candidates["time_s"]]
    ra_deg, dec_deg = np.array(positions, float).reshape(-1, 2).T
    has_position = np.isfinite(ra_deg) & (np.abs(dec_deg) <= 90)
    with np.errstate(invalid="ignore"):
        galactic_deg = np.degrees(erfa.icrs2g(np.radians(ra_deg), np.radians(dec_deg)))
    ra_deg, dec_deg, gl_deg, gb_deg = np.where(
        has_position, [ra_deg % 360, dec_deg, *galactic_deg], np.nan
    )
    snr, width_ms, low_mhz, high_mhz = (
        candidates[name].to_numpy(float)
        for name in ("snr", "width_ms", "freq_lo_mhz", "freq_hi_mhz")
    )
    peak_jy = compute_flux_jy(header, snr, width_ms, high_mhz - low_mhz)
    annotated = candidates.assign(
        ra_deg=ra_deg,
        dec_deg=dec_deg,
        gl_deg=gl_deg,
        gb_deg=gb_deg,
        pos_err_deg=np.where(has_position, compute_beam_radius_deg(header), np.nan),
        dm_galactic=dm_galactic(gl_deg, gb_deg),
        flux_jy=peak_jy,
    )
    return annotated.assign(**match_sources(annotated, psrcat))


def match_sources(candidates: pd.DataFrame, psrcat: Psrcat | None) -> pd.DataFrame:
    """MATCH_COLUMNS for the candidates of one pointing.

    It reads only stored columns, so that `reprocess crossmatch` reproduces a run's result.
    """
    names = np.full(len(candidates), None, object)
    is_probable, separation_deg = np.zeros(len(names), bool), np.full(len(names), np.nan)
    if psrcat is not None:
        columns = {name: candidates[name].to_numpy(float) for name in PULSE_COLUMNS}
        beams = candidates[_BEAM_COLUMNS].astype(float).fillna({"pos_err_deg": 0})
        for (ra_deg, dec_deg, radius_deg), rows in beams.groupby(_BEAM_COLUMNS).indices.items():
            pulses = {name: values[rows] for name, values in columns.items()}
            matches = match_pulsars(psrcat, ra_deg, dec_deg, radius_deg, pulses)
            names[rows], is_probable[rows], separation_deg[rows] = matches
    for burst in load_published_bursts():
        if (is_burst := burst.match_candidates(candidates)).any():
            names[is_burst], is_probable[is_burst] = burst.name, True
            separation_deg[is_burst] = burst.compute_separation_deg(candidates[is_burst])
    series = pd.Series(names, candidates.index, "string")
    values = series.where(is_probable), series.mask(is_probable), 60 * separation_deg
    return pd.DataFrame(dict(zip(MATCH_COLUMNS, values, strict=True)))
