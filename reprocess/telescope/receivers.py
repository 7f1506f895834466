"""The width, gain and system temperature of the beam that recorded a file."""

import math
from dataclasses import dataclass

from reprocess.core.header import Header
from reprocess.telescope.sites import get_dish_diameter_m, is_parkes

SPEED_OF_LIGHT_M_MHZ = 299.792458
FWHM_PER_DIFFRACTION_LIMIT = 1.2  # in units of wavelength / diameter, for a tapered illumination

MULTIBEAM_CENTRE_MHZ = 1374.0  # the frequency at which the widths below hold
MULTIBEAM_CENTRE_RANGE_MHZ = (1330, 1420)  # of the backends that were used with it
MULTIBEAM_TEMPERATURE_K = 21.0


@dataclass(frozen=True)
class ReceiverBeam:
    """NaN stands for a value that is not known."""

    fwhm_arcmin_mhz: float  # half-power width times frequency, since the beam narrows with it
    gain_k_per_jy: float = math.nan  # on the axis
    temperature_k: float = math.nan  # of the receiver alone

    def compute_fwhm_arcmin(self, freq_mhz: float) -> float:
        return self.fwhm_arcmin_mhz / freq_mhz


_MULTIBEAM = {
    number: ReceiverBeam(fwhm_arcmin * MULTIBEAM_CENTRE_MHZ, gain_k_per_jy, MULTIBEAM_TEMPERATURE_K)
    for numbers, fwhm_arcmin, gain_k_per_jy in (
        (range(1, 2), 14.0, 0.735),
        (range(2, 8), 14.1, 0.690),
        (range(8, 14), 14.5, 0.581),
    )
    for number in numbers
}


def identify_beam(
    telescope: str, receiver: str, beam: int | None, centre_mhz: float
) -> ReceiverBeam:
    """The beam that these values of a header, or of the table `files`, describe."""
    if is_multibeam(telescope, receiver, beam, centre_mhz):
        # With no beam number, the most sensitive beam keeps a fluence a lower limit.
        return _MULTIBEAM.get(beam or 1, _MULTIBEAM[1])
    radians_mhz = FWHM_PER_DIFFRACTION_LIMIT * SPEED_OF_LIGHT_M_MHZ / get_dish_diameter_m(telescope)
    return ReceiverBeam(60 * math.degrees(radians_mhz))


def get_receiver_beam(header: Header) -> ReceiverBeam:
    return identify_beam(header.telescope, header.receiver, header.beam, header.freqs_mhz.mean())


def is_multibeam(telescope: str, receiver: str, beam: int | None, centre_mhz: float) -> bool:
    """Whether this is the Parkes 21 cm multibeam receiver."""
    if not is_parkes(telescope):
        return False
    # SIGPROC names no receiver, but a numbered beam in this band can belong to no other.
    low_mhz, high_mhz = MULTIBEAM_CENTRE_RANGE_MHZ
    is_implied = not receiver and beam in _MULTIBEAM and low_mhz < centre_mhz < high_mhz
    return receiver.upper().startswith("MULT") or is_implied
