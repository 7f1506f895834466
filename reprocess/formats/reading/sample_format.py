"""Decide from the samples what headers omit or misstate: bit order, sign and polarisations."""

from dataclasses import replace

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.reading.recording import Recording
from reprocess.formats.samples import unpack
from reprocess.formats.settings import FormatSettings

# A reader adds this note to ask for the polarisation test. It stays if the test is inconclusive.
UNNAMED_POLARISATIONS_NOTE = (
    "the header does not name the polarisations: the first two are summed as AA + BB "
    "(see --polarisations)"
)

_SEGMENT_COUNT = 16  # spread evenly over the file
_SEGMENT_BYTES = 2**16
_SEGMENT_SAMPLES = 256  # at least, however many channels there are
_MIN_BIT_ORDER_SAMPLES = 16  # per segment
# Student's t over the segments: exceeded by one in a million files of uncorrelated channels.
_MIN_BIT_ORDER_T = 7.5
_SEAM_FRACTION = 1 / 32  # of the integer range, counted on each side of a possible wrap
_MIN_WRAPPED_COUNT = 8  # samples; fewer could be interference
_MIN_WRAP_RATIO = 4  # interference that reaches the end of the range also crosses its middle
# With thresholds at ±1σ, inner levels outnumber outer ones by 2.1. Beyond the upper limit,
# only two levels are in use.
_TWO_BIT_RATIO_RANGE = (1.8, 20)
_CORRELATION_MARGIN = 0.02  # well above the sampling error of 16 segments
_MAX_STOKES_Q_FRACTION = 0.4  # of the first product's level; BB is rarely under half of AA
_MAX_FLOAT_SAMPLE = 1e15  # so that sums of squares stay finite in float32


def infer_sample_format(recording: Recording) -> Header:
    """The recording's header, corrected wherever its samples are conclusive."""
    header = recording.header
    if header.nbits == 32 and UNNAMED_POLARISATIONS_NOTE not in header.notes:
        return header
    spacing = max(header.n_samples // _SEGMENT_COUNT, 1)
    count = min(spacing, max(_SEGMENT_BYTES // header.sample_bytes, _SEGMENT_SAMPLES))
    starts = range(0, header.n_samples, spacing)[:_SEGMENT_COUNT]
    segments = [recording.read_packed(start, count) for start in starts]
    if header.nbits == 1:
        if (msb_first := _infer_msb_first(segments, header)) is not None:
            header = replace(header, msb_first=msb_first, bit_order_from="data")
    elif _is_wrapped(segments, header, pol=0):  # the other products may differ in sign
        header = replace(header, signed=not header.signed, signed_from="data")
    is_unnamed = UNNAMED_POLARISATIONS_NOTE in header.notes
    if is_unnamed and (polarisations := _infer_polarisations(segments, header)):
        header = _set_polarisations(header, polarisations, "data")
    return header


def apply_overrides(header: Header, settings: FormatSettings) -> Header:
    if header.nbits == 1 and settings.bit_order != "auto":
        header = replace(header, msb_first=settings.bit_order == "msb", bit_order_from="user")
    if 1 < header.nbits < 32 and settings.signedness != "auto":
        header = replace(header, signed=settings.signedness == "signed", signed_from="user")
    if header.npol > 1 and settings.polarisations != "auto":
        header = _set_polarisations(header, settings.polarisations, "user")
    return header


def _set_polarisations(header: Header, polarisations: str, decided_by: str) -> Header:
    return replace(
        header,
        intensity_pols=(0, 1) if polarisations == "aabb" else (0,),
        polarisations_from=decided_by,
        notes=tuple(note for note in header.notes if note != UNNAMED_POLARISATIONS_NOTE),
    )


def _infer_msb_first(segments: list[np.ndarray], header: Header) -> bool | None:
    """Whether the first channel of 1-bit data is in the highest bit; None if inconclusive.

    Adjacent channels correlate. Within a byte both orders have the same neighbours, but a pair
    across a byte boundary is 15 channels apart in the wrong order.
    """
    too_short = len(segments[0]) < _MIN_BIT_ORDER_SAMPLES
    if header.sample_bits % 8 or header.sample_bytes < 2 or too_short:
        return None
    differences = []
    for segment in segments:
        packed = np.ascontiguousarray(segment.T)
        highest, lowest = packed >> 7, packed & 1
        difference = _correlate_bits(lowest[:-1], highest[1:])
        difference -= _correlate_bits(highest[:-1], lowest[1:])
        if len(difference := difference[np.isfinite(difference)]):
            differences.append(np.median(difference))  # robust to RFI in a few channels
    if len(differences) < _SEGMENT_COUNT // 2:
        return None
    mean, error = np.mean(differences), np.std(differences, ddof=1) / np.sqrt(len(differences))
    return bool(mean > 0) if abs(mean) > _MIN_BIT_ORDER_T * error else None


def _correlate_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The correlation coefficient of each pair of rows; NaN where one is constant."""
    p, q, both = (bits.mean(axis=1) for bits in (first, second, first & second))
    with np.errstate(invalid="ignore", divide="ignore"):
        return (both - p * q) / np.sqrt(p * (1 - p) * q * (1 - q))


def _is_wrapped(segments: list[np.ndarray], header: Header, pol: int) -> bool:
    """Whether product `pol` has the opposite signedness to `header.signed`.

    With the wrong sign, a channel's noise occupies both ends of the range but not its middle.
    """
    if header.nbits in (1, 32):
        return False
    level_count = 2**header.nbits
    # Clipping and zero fill also occupy the extreme levels, so skip those if there are others.
    skip = int(header.nbits > 2)
    width = max(int(level_count * _SEAM_FRACTION), 1 + skip)
    lowest = -level_count // 2 if header.signed else 0
    middle, end = lowest + level_count // 2, lowest + level_count
    firsts = (lowest + skip, end - skip - width, middle - skip - width, middle + skip)
    at_ends = at_middle = 0
    for segment in segments:
        values = unpack(segment, header)[:, pol]
        counts = [((values >= first) & (values < first + width)).sum(axis=0) for first in firsts]
        at_ends += int(np.minimum(*counts[:2]).sum())
        at_middle += int(np.minimum(*counts[2:]).sum())
    if header.nbits > 2:
        return at_ends >= _MIN_WRAP_RATIO * at_middle + _MIN_WRAPPED_COUNT
    lowest_ratio, highest_ratio = _TWO_BIT_RATIO_RANGE
    if not lowest_ratio * (at_middle + _MIN_WRAPPED_COUNT) < at_ends < highest_ratio * at_middle:
        return False
    # Broadband RFI also fills the outer levels, but then correlates best with the right sign.
    declared, opposite = (
        _unpack_product(segments, replace(header, signed=signed), pol)
        for signed in (header.signed, not header.signed)
    )
    return (
        _correlate(declared[:, 1:], declared[:, :-1])
        < _correlate(opposite[:, 1:], opposite[:, :-1]) + _CORRELATION_MARGIN
    )


def _infer_polarisations(segments: list[np.ndarray], header: Header) -> str:
    """`aabb` or `iquv` for four products; empty if inconclusive.

    The last two products have a mean near the format's zero level. So does Q, but BB does not.
    """
    first, second, *cross_terms = (
        _unpack_product(
            segments, replace(header, signed=header.signed != _is_wrapped(segments, header, p)), p
        )
        for p in range(4)
    )
    zero_level = np.median(np.concatenate(cross_terms), axis=0)
    first_level, second_level = (
        np.median(abs(np.median(product, axis=0) - zero_level)) for product in (first, second)
    )
    if first_level > np.median(first.std(axis=0)):  # unless each product was rescaled
        return "iquv" if second_level < _MAX_STOKES_Q_FRACTION * first_level else "aabb"
    # AA and BB cannot anticorrelate. The second term is five times the sampling error.
    return "iquv" if _correlate(first, second) < -_CORRELATION_MARGIN - 5 / first.size**0.5 else ""


def _unpack_product(segments: list[np.ndarray], header: Header, pol: int) -> np.ndarray:
    """One product of all segments, as finite float32 (samples, nchan)."""
    values = np.concatenate([unpack(segment, header)[:, pol] for segment in segments])
    with np.errstate(invalid="ignore"):
        return np.where(abs(values.astype(np.float32)) < _MAX_FLOAT_SAMPLE, values, np.float32(0))


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    """The mean correlation coefficient of corresponding columns; a constant one counts as 0."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    scale = first.std(axis=0) * second.std(axis=0)
    return float(((first * second).mean(axis=0) / np.where(scale > 0, scale, np.inf)).mean())
