"""The cold-plasma dispersion law, and the width of a pulse."""

from typing import Any

DISPERSION_CONSTANT = 4148.808  # s MHz² cm³ / pc
FWHM_PER_SIGMA = 2.354820045  # of a Gaussian


def compute_delay_s(dm: Any, freq_mhz: Any, ref_freq_mhz: Any) -> Any:
    """How much later a pulse arrives at `freq_mhz` than at `ref_freq_mhz`. Broadcasts."""
    return DISPERSION_CONSTANT * dm * (freq_mhz**-2.0 - ref_freq_mhz**-2.0)


def compute_smearing_s(dm: Any, freq_mhz: Any, channel_width_mhz: float) -> Any:
    """The sweep across one channel, which no dedispersion can undo. Broadcasts."""
    return 2 * DISPERSION_CONSTANT * dm * channel_width_mhz * freq_mhz**-3.0
