"""Restore the dispersion delays of a file whose channels were aligned at a reference DM.

The search then finds a burst at its true DM. The observation grows by the longest delay, and
each channel has no data before its own delay or after its last sample.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.errors import BadFile
from reprocess.formats.observation import Scaling
from reprocess.formats.samples import pack, unpack

_MAX_SWEEP_BYTES = 2**29  # unpacked; every read holds one whole sweep in memory


def extend_by_sweep(header: Header) -> Header:
    """The header of the restored samples, from that of the aligned ones."""
    if not header.reference_dm:
        return header
    sweep_s = compute_delay_s(
        header.reference_dm, float(header.freqs_mhz.min()), header.ref_freq_mhz
    )
    sample_bytes = header.nchan * header.npol * max(header.nbits // 8, 1)
    if sweep_s / header.tsamp_s * sample_bytes > _MAX_SWEEP_BYTES:
        raise BadFile(
            f"refdm {header.reference_dm:g} sweeps the band in {sweep_s:.3g} s: "
            "the limit for restoring the delays is 512 MiB of samples"
        )
    note = f"the channels were aligned at refdm {header.reference_dm:g}: their delays are restored"
    n_samples = header.n_samples + int(_compute_delays(header).max())
    return replace(header, n_samples=n_samples, notes=(*header.notes, note))


def restore_delays(
    read_aligned: Callable[[int, int], np.ndarray], header: Header, start: int, count: int
) -> np.ndarray:
    """Packed samples `start` to `start + count`; zero where a channel has no data."""
    if not header.reference_dm:
        return read_aligned(start, count)
    delays = _compute_delays(header).tolist()
    first, end = max(start - max(delays), 0), min(start + count, header.n_samples - max(delays))
    aligned = unpack(read_aligned(first, end - first), header)
    restored = np.zeros((count, header.npol, header.nchan), aligned.dtype)
    for channel, delay in enumerate(delays):
        shift = first + delay - start
        low, high = max(shift, 0), min(shift + len(aligned), count)
        if low < high:
            restored[low:high, :, channel] = aligned[low - shift : high - shift, :, channel]
    return pack(restored, header)


def mask_missing_channels(header: Header, start: int, count: int) -> Scaling | None:
    """Zero weights where a channel has no data; None if all channels have."""
    delays = _compute_delays(header)
    begins, ends = delays - start, delays - start + header.n_samples - delays.max()
    edges = np.unique(np.concatenate([[0, count], begins, ends]).clip(0, count))
    weight = (edges[:-1, None] >= begins) & (edges[:-1, None] < ends)
    if weight.all():
        return None
    scale = np.ones((len(weight), header.npol, header.nchan), np.float32)
    return Scaling(edges, scale, np.zeros_like(scale), weight.astype(np.float32))


def _compute_delays(header: Header) -> np.ndarray:
    """In whole samples, for each channel."""
    delays_s = compute_delay_s(header.reference_dm, header.freqs_mhz, header.ref_freq_mhz)
    return np.rint(delays_s / header.tsamp_s).astype(np.int64)
