"""The burst to which `fluence_limit_jy_ms` refers, and the radiometer equation for it."""

import math

import numpy as np

from reprocess.core.dispersion import FWHM_PER_SIGMA
from reprocess.core.header import Header
from reprocess.simulate.burst import Burst
from reprocess.telescope.radiometer import DIGITISER_LOSS, compute_sample_noise_jy

REFERENCE_BURST = Burst(time_s=0.0, dm=500.0, width_ms=4.0)  # with a flat spectrum, on the axis


def compute_reference_sigma_s(header: Header) -> float:
    """Its standard deviation in time, with smearing and sampling, which are boxcars."""
    boxcar_variance = (REFERENCE_BURST.compute_smearing_s(header) ** 2 + header.tsamp_s**2) / 12
    return float(
        np.sqrt((REFERENCE_BURST.width_ms / 1e3 / FWHM_PER_SIGMA) ** 2 + boxcar_variance).mean()
    )


def compute_nominal_amplitude(header: Header) -> float:
    """Its peak at an S/N of 1 in white noise over the whole band, in σ of one sample."""
    sample_count = math.sqrt(math.pi) * compute_reference_sigma_s(header) / header.tsamp_s
    return 1 / math.sqrt(header.nchan * sample_count)


def compute_fluence_jy_ms(header: Header, amplitude: float) -> float:
    """Its fluence if it peaks at `amplitude` σ before the digitiser; NaN for an unknown gain."""
    duration_ms = math.sqrt(2 * math.pi) * 1e3 * compute_reference_sigma_s(header)
    return amplitude * compute_sample_noise_jy(header) * duration_ms


def compute_nominal_limit_jy_ms(header: Header, snr: float) -> float:
    """The fluence at which it has `snr` in a faultless beam; NaN for an unknown gain."""
    amplitude = snr * compute_nominal_amplitude(header) * DIGITISER_LOSS.get(header.nbits, 1.0)
    return compute_fluence_jy_ms(header, amplitude)
