"""From a source's flux density and sky position to the signal at one beam's digitiser."""

import math
from collections.abc import Callable

import numpy as np

from reprocess.core.header import Header
from reprocess.core.projection import project_arcmin
from reprocess.errors import ReprocessError
from reprocess.telescope.radiometer import compute_sample_noise_jy
from reprocess.telescope.receivers import get_receiver_beam

# The response, 1 on the axis, at offsets of east + 1j * north in half-power widths.
type BeamPattern = Callable[[np.ndarray], np.ndarray]


def compute_channel_responses(
    header: Header, position_deg: tuple[float, float], time_s: float, pattern: BeamPattern
) -> np.ndarray:
    """Each channel's response to a source at (ra_deg, dec_deg), `time_s` into the recording."""
    ra_deg, dec_deg = header.get_position(time_s)
    fwhm_arcmin_mhz = get_receiver_beam(header).fwhm_arcmin_mhz
    if ra_deg is None or dec_deg is None or math.isnan(fwhm_arcmin_mhz):
        raise ReprocessError("a sky position needs a header with a position and a known telescope")
    offset_arcmin = project_arcmin(*position_deg, ra_deg, dec_deg)
    return pattern(offset_arcmin * header.freqs_mhz / fwhm_arcmin_mhz)


def compute_sigma_per_jy(header: Header) -> float:
    """The signal of 1 Jy on the axis, in σ of one channel of one recorded polarisation."""
    noise_jy = compute_sample_noise_jy(header) * math.sqrt(len(header.intensity_pols))
    if math.isnan(noise_jy):
        raise ReprocessError(
            "a fluence needs the receiver's gain and system temperature, which are known only for "
            "the Parkes multibeam receiver; give the burst's snr instead"
        )
    return 1 / noise_jy
