"""A dedispersed burst as the input of FETCH and of fitburst."""

from pathlib import Path
from typing import Any

import numpy as np

from reprocess.analysis.raw_data.burst import BurstSamples
from reprocess.analysis.raw_data.waterfall import WaterfallOptions, read_waterfall
from reprocess.catalog.outputs import EXTRACT_MARK
from reprocess.core.dispersion import FWHM_PER_SIGMA, compute_delay_s
from reprocess.core.header import SECONDS_PER_DAY
from reprocess.errors import ReprocessError

FETCH_SIZE = 256  # pixels along both axes of both images
_SPACING_TOLERANCE = 0.01  # of a channel


def write_fetch(path: Path, burst: BurstSamples, name: str) -> None:
    """The images that `your_candmaker.py` makes: bins of half a width, and DMs from 0 to 2 DM."""
    import h5py

    header = burst.header
    width_samples = max(round(burst.width_ms / 1e3 / header.tsamp_s), 1)
    tscrunch, fscrunch = max(width_samples // 2, 1), max(header.nchan // FETCH_SIZE, 1)
    bin_s = tscrunch * header.tsamp_s
    margin = int(burst.compute_sweep_s(burst.dm) / bin_s) + 1
    window_s = (FETCH_SIZE + 2 * margin) * bin_s
    waterfall = read_waterfall(burst, WaterfallOptions(None, tscrunch, fscrunch, window_s))
    sigma = np.nan_to_num(waterfall.sigma)
    windows = np.lib.stride_tricks.sliding_window_view(sigma, FETCH_SIZE, axis=1)
    dm_offsets = np.linspace(-burst.dm, burst.dm, FETCH_SIZE)[:, None]
    shifts = compute_delay_s(dm_offsets, waterfall.freqs_mhz, header.ref_freq_mhz) / bin_s
    rows = np.arange(len(sigma))
    dm_time = [windows[rows, margin + shift].sum(axis=0) for shift in np.rint(shifts).astype(int)]
    resampled = np.linspace(len(sigma) - 1, 0, FETCH_SIZE)  # highest frequency first
    freq_time = [np.interp(resampled, rows, column) for column in windows[:, margin].T]
    images = {"data_freq_time": np.array(freq_time), "data_dm_time": np.array(dm_time)}
    with h5py.File(path, "w") as file:
        file.attrs["origin"] = np.bytes_(EXTRACT_MARK)
        file.attrs.update(
            _describe_burst(burst)
            | {"cand_id": name, "dm": burst.dm, "snr": burst.snr, "width": width_samples}
            | {"tstart": header.start_mjd, "tcand": burst.time_s, "tsamp": header.tsamp_s}
            | {"fch1": header.ref_freq_mhz, "foff": -header.channel_width_mhz}
            | {"nchans": header.nchan}
        )
        for key, image in images.items():
            file[key] = ((image - np.median(image)) / (image.std() or 1)).astype(np.float32)


def write_fitburst(path: Path, burst: BurstSamples, window_s: float | None) -> None:
    """fitburst's generic format, with the catalogue's values as the initial parameters."""
    header, waterfall = burst.header, read_waterfall(burst, WaterfallOptions(window_s=window_s))
    spacings_mhz = np.diff(waterfall.freqs_mhz)
    if np.ptp(spacings_mhz) > _SPACING_TOLERANCE * header.channel_width_mhz:
        raise ReprocessError("fitburst needs evenly spaced channels, and this file's are not")
    sigma, first_s = np.nan_to_num(waterfall.sigma), float(waterfall.times_s[0])
    width_s = max(burst.width_ms / 1e3, waterfall.bin_s)
    peak = sigma[:, abs(waterfall.times_s) <= width_s / 2 + waterfall.bin_s / 2].mean()
    metadata = {
        "bad_chans": np.flatnonzero(~sigma.any(axis=1)).tolist(),
        "freqs_bin0": float(waterfall.freq_edges_mhz[0]),  # its reader adds half a channel
        "res_freq": float(spacings_mhz.mean()),
        "num_freq": sigma.shape[0],
        "times_bin0": burst.mjd + first_s / SECONDS_PER_DAY,  # the centre of the first bin
        "res_time": waterfall.bin_s,
        "num_time": sigma.shape[1],
        "is_dedispersed": True,
    }
    parameters = {
        "amplitude": np.log10(max(peak, 0.01)),
        "arrival_time": -first_s,
        "burst_width": width_s / FWHM_PER_SIGMA,
        "dm": burst.dm,
        "dm_index": -2,
        "ref_freq": header.ref_freq_mhz,
        "scattering_index": -4,
        "scattering_timescale": 0,
        "spectral_index": 0,
        "spectral_running": 0,
    }
    entries: dict[str, Any] = {
        "origin": np.bytes_(EXTRACT_MARK),
        "metadata": metadata | _describe_burst(burst),
        "burst_parameters": {name: [float(value)] for name, value in parameters.items()},
        "data_full": sigma.astype(np.float64),
    }
    with path.open("wb") as file:  # given a path, NumPy would add a suffix
        np.savez(file, **entries)


def _describe_burst(burst: BurstSamples) -> dict[str, Any]:
    """What neither format has a field for. Their readers ignore other keys."""
    header = burst.header
    values = dict(zip(("ra_deg", "dec_deg"), header.get_position(burst.time_s), strict=True))
    values |= {"mjd": burst.mjd, "beam": header.beam, "is_simulated": header.is_simulated}
    return {name: value for name, value in values.items() if value is not None}
