"""System temperatures, and the radiometer equation between flux density and a sample's noise."""

import math

import numpy as np

from reprocess.core.coordinates import to_unit_vectors
from reprocess.core.header import Header
from reprocess.telescope.receivers import get_receiver_beam

# The factor in S/N that digitising the detected power costs, with the best choice of levels.
DIGITISER_LOSS = {1: math.sqrt(math.pi / 2), 2: 1.065, 4: 1.006}
POLARISATION_COUNT = 2
# Spillover, atmosphere and the microwave background, which bring the multibeam receiver to 28 K.
SPILLOVER_K = 6.2

# A smooth approximation of the Galaxy's emission: a floor, and a ridge along the inner plane.
# It has no H II regions or supernova remnants, and can be wrong by a factor of two in the plane.
SKY_REFERENCE_MHZ, SKY_SPECTRAL_INDEX = 408.0, -2.6
SKY_FLOOR_K, SKY_RIDGE_K = 20.0, 550.0
RIDGE_LONGITUDE_DEG, RIDGE_LATITUDE_DEG = 40.0, 2.5  # half-widths at half maximum
_GALACTIC_POLE = to_unit_vectors(192.85948, 27.12825)
_GALACTIC_CENTRE = to_unit_vectors(266.40499, -28.93617)


def compute_sky_temperature_k(
    ra_deg: float | None, dec_deg: float | None, freq_mhz: float
) -> float:
    """The Galaxy's contribution; that of the coldest sky if the position is not known."""
    ridge_k = 0.0
    if ra_deg is not None and dec_deg is not None:
        direction = to_unit_vectors(ra_deg, dec_deg)
        towards_centre = direction @ _GALACTIC_CENTRE
        sideways = direction @ np.cross(_GALACTIC_POLE, _GALACTIC_CENTRE)
        longitude_deg = math.degrees(math.atan2(sideways, towards_centre))
        latitude_deg = math.degrees(math.asin(np.clip(direction @ _GALACTIC_POLE, -1, 1)))
        ridge_k = SKY_RIDGE_K / (1 + (longitude_deg / RIDGE_LONGITUDE_DEG) ** 2)
        ridge_k /= 1 + (latitude_deg / RIDGE_LATITUDE_DEG) ** 2
    return (SKY_FLOOR_K + ridge_k) * (freq_mhz / SKY_REFERENCE_MHZ) ** SKY_SPECTRAL_INDEX


def compute_system_temperature_k(header: Header) -> float:
    """Receiver, spillover and sky; NaN for a receiver that is not known."""
    sky_k = compute_sky_temperature_k(header.ra_deg, header.dec_deg, header.freqs_mhz.mean())
    return float(get_receiver_beam(header).temperature_k + SPILLOVER_K + sky_k)


def compute_sefd_jy(header: Header) -> float:
    """The flux density on the beam's axis that equals the system's noise power, or NaN."""
    return compute_system_temperature_k(header) / get_receiver_beam(header).gain_k_per_jy


def compute_sample_noise_jy(header: Header) -> float:
    """The standard deviation of one sample of one channel before it is digitised, or NaN."""
    independent_count = POLARISATION_COUNT * header.channel_width_mhz * 1e6 * header.tsamp_s
    return compute_sefd_jy(header) / math.sqrt(independent_count)


def compute_beam_radius_deg(header: Header) -> float:
    """Half the half-power width at the band's centre; NaN for a telescope that is not known."""
    return get_receiver_beam(header).compute_fwhm_arcmin(float(header.freqs_mhz.mean())) / 2 / 60


def compute_flux_jy(
    header: Header, snr: np.ndarray, width_ms: np.ndarray, bandwidth_mhz: np.ndarray
) -> np.ndarray:
    """Peak flux density as if on the beam's axis; NaN for a receiver that is not known."""
    independent_count = POLARISATION_COUNT * bandwidth_mhz * 1e6 * width_ms / 1e3
    independent_count = np.where(independent_count > 0, independent_count, np.nan)
    noise_jy = compute_sefd_jy(header) / np.sqrt(independent_count)
    return snr * DIGITISER_LOSS.get(header.nbits, 1.0) * noise_jy
