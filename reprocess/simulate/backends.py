"""Headers of the backends that the simulator models."""

from dataclasses import replace
from typing import Any

import numpy as np

from reprocess.core.header import SIMULATED_SOURCE, Header
from reprocess.telescope.high_pass import ANALOGUE_BACKEND
from reprocess.telescope.multibeam import BEAM_COUNT, compute_offset_arcmin

type Fields = dict[str, Any]


def filterbank(
    duration_s: float,
    first_mhz: float,
    step_mhz: float,
    nchan: int,
    tsamp_s: float,
    nbits: int,
    **fields: Any,
) -> Header:
    """A header with evenly spaced channels from `first_mhz`. `fields` override its defaults."""
    header = Header(
        freqs_mhz=first_mhz + step_mhz * np.arange(nchan, dtype=np.float64),
        channel_width_mhz=abs(step_mhz),
        tsamp_s=tsamp_s,
        n_samples=round(duration_s / tsamp_s),
        nbits=nbits,
        start_day=52050,
        ra_deg=20.0,
        dec_deg=-60.0,
        telescope="Parkes",
        source=SIMULATED_SOURCE,
        is_simulated=True,
    )
    return replace(header, **fields)


def survey(duration_s: float = 2100.0, tsamp_s: float = 250e-6, **fields: Any) -> Header:
    """The Parkes analogue filterbank: 96 × 3 MHz, 1 bit."""
    defaults: Fields = {"backend": ANALOGUE_BACKEND, "receiver": "MULTI", "beam": 1}
    return filterbank(duration_s, 1516.5, -3.0, 96, tsamp_s, **defaults | {"nbits": 1} | fields)


def multibeam(centre: Header) -> list[Header]:
    """The 13 beams of a pointing, in order, each with its number and position."""
    ra_deg, dec_deg = centre.ra_deg or 0.0, centre.dec_deg or 0.0
    offsets_deg = [compute_offset_arcmin(beam) / 60 for beam in range(1, BEAM_COUNT + 1)]
    return [
        replace(
            centre,
            beam=beam,
            ra_deg=float(ra_deg + offset.real / np.cos(np.radians(dec_deg + offset.imag))) % 360,
            dec_deg=float(dec_deg + offset.imag),
        )
        for beam, offset in enumerate(offsets_deg, 1)
    ]


def htru(duration_s: float = 60.0, **fields: Any) -> Header:
    """The High Time Resolution Universe survey: 1024 × 0.39 MHz, 2 bits, 64 µs."""
    defaults: Fields = {"backend": "HIPSR_SRCH", "receiver": "MULTI", "beam": 1}
    defaults |= {"nchan": 1024, "tsamp_s": 64e-6, "nbits": 2}
    return filterbank(duration_s, 1581.8046875, -0.390625, **defaults | fields)


def askap(duration_s: float = 300.0, **fields: Any) -> Header:
    """Like ASKAP's fly's-eye survey: 336 × 1 MHz, 8 bits, 1.27 ms."""
    defaults: Fields = {"nchan": 336, "tsamp_s": 1.26646875e-3, "nbits": 8, "telescope": "ASKAP"}
    return filterbank(duration_s, 1465.0, -1.0, **defaults | fields)


def wideband(duration_s: float = 60.0, **fields: Any) -> Header:
    """The Parkes ultra-wide-band receiver: 3328 × 1 MHz from 704 MHz up, four polarisations."""
    defaults: Fields = {"backend": "Medusa", "receiver": "UWL", "npol": 4, "intensity_pols": (0, 1)}
    defaults |= {"nchan": 3328, "tsamp_s": 256e-6, "nbits": 2}
    return filterbank(duration_s, 704.5, 1.0, **defaults | fields)
