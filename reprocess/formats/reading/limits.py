"""Limits on header values, checked before any allocation depends on them."""

import numpy as np

from reprocess.core.header import Header
from reprocess.errors import BadFile

MIN_CHANNELS, MAX_CHANNELS = 4, 8192
DEPTHS = (1, 2, 4, 8, 16, 32)
POLARISATIONS = (1, 2, 4)
MIN_TSAMP_S, MAX_TSAMP_S = 1e-7, 10.0
MIN_FREQ_MHZ, MAX_FREQ_MHZ = 10.0, 1e6
MAX_DURATION_S = 7 * 86400
MAX_BYTES = 2**43
MAX_MJD = 100_000
MAX_BEAM = 2**15 - 1  # fits a signed 16-bit column
MIN_PADDING_BITS = 64  # fewer consecutive zeros than this could be noise


def check_shape(nchan: int, npol: int, nbits: int, tsamp_s: float) -> None:
    if not MIN_CHANNELS <= nchan <= MAX_CHANNELS:
        raise BadFile(f"{nchan} channels: the search takes {MIN_CHANNELS} to {MAX_CHANNELS}")
    if npol not in POLARISATIONS:
        raise BadFile(f"{npol} polarisations: only 1, 2 or 4 can be read")
    if nbits not in DEPTHS:
        raise BadFile(f"{nbits} bits a sample: only 1, 2, 4, 8, 16 or 32 can be read")
    if not MIN_TSAMP_S <= tsamp_s <= MAX_TSAMP_S:
        raise BadFile(f"a sample time of {tsamp_s:g} s: the limits are 0.1 µs and 10 s")


def check_size(duration_s: float, byte_count: int) -> None:
    if duration_s > MAX_DURATION_S or byte_count > MAX_BYTES:
        raise BadFile(
            f"an impossible size, {duration_s:.3g} s in {byte_count:.3g} bytes: "
            "the limits are 7 days and 8 TiB"
        )


def check_frequencies(freqs_mhz: np.ndarray) -> None:
    if not ((freqs_mhz >= MIN_FREQ_MHZ) & (freqs_mhz <= MAX_FREQ_MHZ)).all():
        raise BadFile(
            f"channel frequencies of {freqs_mhz.min():g} to {freqs_mhz.max():g} MHz: "
            "the limits are 10 MHz and 1 THz"
        )
    steps = np.diff(freqs_mhz)
    if not ((steps > 0).all() or (steps < 0).all()):
        raise BadFile("the channel frequencies are not strictly monotonic")


def check_start(day: float, seconds: float) -> None:
    if not (0 <= day <= MAX_MJD and abs(seconds) <= 2 * MAX_DURATION_S):
        raise BadFile(f"an impossible start, {seconds:g} s into MJD {day:g}")


def parse_beam(number: float | None) -> int | None:
    """None for a beam number that is missing or out of range, such as the placeholder 0."""
    return int(number) if number is not None and 1 <= number <= MAX_BEAM else None


def check_header(header: Header) -> None:
    """Check every limit, for a header that a reader did not validate while parsing it."""
    check_shape(header.nchan, header.npol, header.nbits, header.tsamp_s)
    check_size(header.duration_s, header.n_samples * header.sample_bytes)
    check_frequencies(header.freqs_mhz)
    check_start(header.start_day, header.start_s)
