"""Identify an observation by its content, whatever its path, format or compression.

Files with different fingerprints are different. Files with equal fingerprints start alike, and
are duplicates only if their digests, which cover every sample, are equal too.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.formats.reading.recording import READ_BYTES, Recording, is_unit_scaling
from reprocess.formats.samples import repack

_SAMPLE_BYTES = 4096  # hashed for a fingerprint: usually in the same request as the header
_MAX_SAMPLE_READS = 64  # of that size, to pass constant values at the start of a recording
# Formats store times and frequencies with different precision. Both are floored after adding
# this offset, which keeps round values away from a step.
_ROUNDING_OFFSET = 1 / math.pi
_HEX_DIGITS = 32
_TRANSLATE_BYTES = 2**16  # stays in the processor's cache


def compute_fingerprint(header: Header, read_packed: Callable[[int, int], np.ndarray]) -> str:
    """Hash the start time, the channels and the first samples that vary.

    `read_packed(start, count)` counts recorded samples only, and returns fewer at the end.
    The length is left out, because a header does not give it for a gzipped or padded file.
    """
    count = max(_SAMPLE_BYTES // header.sample_bytes, 1)
    sample = b""
    for start in range(0, _MAX_SAMPLE_READS * count, count):
        packed = read_packed(start, count)
        sample += packed[(packed != packed[:, :1]).any(axis=1)].tobytes()
        if len(sample) >= _SAMPLE_BYTES // 2 or len(packed) < count:
            break
    start_s = header.start_day * SECONDS_PER_DAY + header.start_s
    rounded = [math.floor(x + _ROUNDING_OFFSET) for x in (start_s, *header.freqs_mhz[[0, -1]])]
    fields = [*rounded, header.nchan, header.npol, header.nbits, header.is_simulated]
    if not sample:  # only the header can distinguish two beams of constant values
        fields += [header.beam or 0, round(60 * (header.ra_deg or 0))]
        fields += [round(60 * (header.dec_deg or 0))]
    sample = min(sample, sample.translate(_build_reversal_table(header)))
    return hashlib.sha256(repr(fields).encode() + sample).hexdigest()[:_HEX_DIGITS]


class ContentDigest:
    """An incremental hash of all samples, scales and weights, independent of the read size."""

    def __init__(self, header: Header) -> None:
        self._samples = hashlib.sha256(f"{header.fingerprint} {header.tsamp_s:.6g}".encode())
        self._rows = {name: hashlib.sha256() for name in ("present", "scale", "offset", "weight")}
        self._reversal_table = _build_reversal_table(header)
        # Both bit orders hash alike: the order that sorts first is used, once the two differ.
        self._is_reversed: bool | None = None if header.nbits < 8 else False
        self.has_unit_scaling = True  # and no dropped row

    def add_samples(self, packed: np.ndarray) -> None:
        flat = packed.ravel()
        if self._is_reversed is False:
            self._samples.update(flat.data)
            return
        for start in range(0, len(flat), _TRANSLATE_BYTES):
            data = flat[start : start + _TRANSLATE_BYTES].tobytes()
            reversed_data = data.translate(self._reversal_table)
            if self._is_reversed is None and reversed_data != data:
                self._is_reversed = reversed_data < data
            self._samples.update(reversed_data if self._is_reversed else data)

    def add_rows(self, arrays: dict[str, np.ndarray]) -> None:
        self.has_unit_scaling &= bool(arrays["present"].all()) and is_unit_scaling(arrays)
        for name, row_hash in self._rows.items():
            row_hash.update(arrays[name].tobytes())

    def hexdigest(self) -> str:
        hashes = [self._samples, *([] if self.has_unit_scaling else self._rows.values())]
        return hashlib.sha256(b"".join(each.digest() for each in hashes)).hexdigest()[:_HEX_DIGITS]


def compute_digest(recording: Recording) -> str:
    """The `ContentDigest` of a recording. A store of format 2 holds it; others are read whole."""
    if recording.stored_digest:
        return recording.stored_digest
    header = recording.header
    digest = ContentDigest(header)
    step = max(READ_BYTES // header.sample_bytes, 1)
    for start in range(0, header.n_samples, step):
        digest.add_samples(recording.read_packed(start, min(step, header.n_samples - start)))
    if recording.rows:
        row_count = -(-header.n_samples // recording.rows.samples)
        step = max(READ_BYTES // recording.read_rows(0, 1)["scale"].nbytes, 1)
        for first in range(0, row_count, step):
            digest.add_rows(recording.read_rows(first, min(step, row_count - first)))
    return digest.hexdigest()


def _build_reversal_table(header: Header) -> bytes:
    """For `bytes.translate`: each byte with its channels in the opposite order."""
    one_byte = replace(header, freqs_mhz=np.zeros(8 // header.nbits), npol=1, msb_first=True)
    return repack(np.arange(256, dtype=np.uint8)[:, None], one_byte, msb_first=False).tobytes()
