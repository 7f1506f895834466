"""Conversions between packed bytes, the stored numbers and total intensity."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.observation import Block
from reprocess.formats.reading.rawfile import ReadAt


def get_sample_dtype(header: Header) -> np.dtype:
    """The type of the stored numbers, once unpacked."""
    if header.nbits == 32:
        return np.dtype("<f4")
    return np.dtype(f"<{'i' if header.signed else 'u'}{max(header.nbits // 8, 1)}")


def unpack(packed: np.ndarray, header: Header) -> np.ndarray:
    """The stored numbers, (samples, npol, nchan). From 8 bits up, a view of `packed`."""
    values: np.ndarray
    if header.nbits == 1 and not header.signed:
        values = np.unpackbits(packed, bitorder=_get_bitorder(header.msb_first))
    elif header.nbits < 8:
        values = _build_unpack_table(header.nbits, header.msb_first, header.signed).take(packed)
    else:
        values = np.ascontiguousarray(packed)
    width = header.sample_bytes * 8 // header.nbits
    values = values.view(get_sample_dtype(header)).reshape(len(packed), width)
    return values[:, : header.npol * header.nchan].reshape(len(packed), header.npol, header.nchan)


def pack(values: np.ndarray, header: Header) -> np.ndarray:
    """The inverse of `unpack`. `values` must fit the depth; with one polarisation it may be 2-D."""
    flat = np.ascontiguousarray(values, get_sample_dtype(header))
    flat = flat.reshape(len(values), header.npol * header.nchan).view(np.uint8)
    if header.nbits >= 8:
        return flat
    per_byte = 8 // header.nbits
    if padding := -flat.shape[1] % per_byte:
        flat = np.pad(flat, ((0, 0), (0, padding)))
    if header.nbits == 1:
        packed = np.packbits(flat, bitorder=_get_bitorder(header.msb_first))
        return packed.reshape(len(values), header.sample_bytes)
    packed = np.zeros((len(values), header.sample_bytes), np.uint8)
    for position, shift in enumerate(_get_shifts(header.nbits, header.msb_first)):
        packed |= (flat[:, position::per_byte] & (2**header.nbits - 1)) << shift
    return packed


def intensity(block: Block, header: Header) -> np.ndarray:
    """Total intensity, float32 (samples, nchan): scaled, weighted, and zero in dropped rows."""
    stored = unpack(block.packed, header)
    total = np.zeros((len(stored), header.nchan), np.float32)
    for pol in header.intensity_pols:
        if (scaling := block.scaling) is None:
            total += stored[:, pol]
            continue
        for row, (first, last) in enumerate(pairwise(scaling.edges)):
            weight = scaling.weight[row]
            total[first:last] += stored[first:last, pol] * (scaling.scale[row, pol] * weight)
            total[first:last] += scaling.offset[row, pol] * weight
    total[~block.present] = 0
    return total


def repack(packed: np.ndarray, header: Header, msb_first: bool) -> np.ndarray:
    """The same numbers, in the given bit order."""
    if header.nbits >= 8 or header.msb_first == msb_first:
        return packed
    return pack(unpack(packed, header), replace(header, msb_first=msb_first))


def from_stream(stream: np.ndarray, skip_bits: int, count: int, header: Header) -> np.ndarray:
    """Packed samples from a file's bytes, in which a sample may end in the middle of a byte."""
    if header.sample_bits % 8 == 0:
        return stream.reshape(count, header.sample_bytes)
    bits = np.unpackbits(stream, bitorder=_get_bitorder(header.msb_first))
    bits = bits[skip_bits : skip_bits + count * header.sample_bits]
    return np.packbits(bits.reshape(count, header.sample_bits), 1, _get_bitorder(header.msb_first))


def read_stream(read_at: ReadAt, header: Header, offset: int, start: int, count: int) -> np.ndarray:
    """Packed samples of the stream that begins at byte `offset`; fewer at the end of the file."""
    first, skip_bits = divmod(start * header.sample_bits, 8)
    data = read_at(offset + first, -(-(start + count) * header.sample_bits // 8) - first)
    count = max((len(data) * 8 - skip_bits) // header.sample_bits, 0)
    stream = np.frombuffer(data, np.uint8)[: -(-(skip_bits + count * header.sample_bits) // 8)]
    return from_stream(stream, skip_bits, count, header)


def to_stream(packed: np.ndarray, header: Header) -> np.ndarray:
    """The inverse of `from_stream`: samples end to end, with no padding bits between them."""
    if header.sample_bits % 8 == 0:
        return packed.ravel()
    bits = np.unpackbits(packed, 1, header.sample_bits, _get_bitorder(header.msb_first))
    return np.packbits(bits, bitorder=_get_bitorder(header.msb_first))


def _get_bitorder(msb_first: bool) -> Literal["big", "little"]:
    return "big" if msb_first else "little"


def _get_shifts(nbits: int, msb_first: bool) -> range:
    """The bit offsets of the numbers in a byte, in channel order."""
    return range(8 - nbits, -1, -nbits) if msb_first else range(0, 8, nbits)


@cache
def _build_unpack_table(nbits: int, msb_first: bool, signed: bool) -> np.ndarray:
    """Each byte's numbers as one machine word, so that a single look-up unpacks it."""
    numbers = (np.arange(256)[:, None] >> np.array(_get_shifts(nbits, msb_first))) % 2**nbits
    if signed:
        numbers -= (numbers >= 2 ** (nbits - 1)) * 2**nbits
    return numbers.astype(np.int8).view(f"u{8 // nbits}").ravel()
