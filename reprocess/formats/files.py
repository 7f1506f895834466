"""Open a file according to its content, whatever its name."""

import gzip
import math
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from reprocess.core.coordinates import compute_separation_deg
from reprocess.core.header import Header
from reprocess.errors import BadFile, NotSearchData
from reprocess.formats import sigproc
from reprocess.formats.reading.rawfile import (
    GZIP_MAGIC,
    LocalFile,
    PagedFile,
    ReadAt,
    decompress_file,
    estimate_decompressed_size,
)
from reprocess.formats.reading.recording import Recording
from reprocess.formats.reading.sample_format import apply_overrides, infer_sample_format
from reprocess.formats.settings import FormatSettings
from reprocess.telescope.sites import is_parkes

_DEFAULTS = FormatSettings()
_DATA_NAME = re.compile(r"(.*)\.(sf|fits|fil)(\.gz)?", re.IGNORECASE)
_FILTERBANK_STEM = re.compile(r"[A-Z0-9]+_[A-Z0-9]{3}([1-9A-D])\d", re.IGNORECASE)  # PM0143_012D1
_NUMBERED_STEM = re.compile(r".*[_-]beam0?([1-9]\d?)", re.IGNORECASE)  # bpsr111206_072835_beam10
_SAME_POSITION_DEG = 1 / 60  # above tracking errors, and below the spacing of beams
_MAX_QUICK_GZIP_BYTES = 20e6  # decompressed in a fraction of a second


def read_header(file: IO[bytes], name: str, size: int) -> Header:
    """A file's header and fingerprint, from a few small reads.

    Only `open_observation` tests the sample format, removes zero padding that NSTOT does not
    declare, and finds the exact length of a gzipped file.
    """
    read_at = PagedFile(file, size).read_at
    if is_gzipped := read_at(0, 2) == GZIP_MAGIC:
        size = estimate_decompressed_size(read_at, size)
        file.seek(0)
        read_at = PagedFile(gzip.GzipFile(fileobj=file), size).read_at
    if _is_sigproc(read_at, name, is_gzipped):
        return _complete_header(sigproc.read_header(read_at, size), name)
    from reprocess.formats.psrfits import header as psrfits_header

    return _complete_header(psrfits_header.read_header(read_at, None if is_gzipped else size), name)


def open_observation(
    path: Path | str, settings: FormatSettings = _DEFAULTS, scratch: Path | None = None
) -> Recording:
    """Open PSRFITS, SIGPROC or a Zarr store. A gzipped file is decompressed under `scratch`."""
    path = Path(path)
    if path.is_dir():
        from reprocess.formats.zarr_store.store_reader import Store  # zarr is slow to import

        return Store(path, settings)
    if path.exists() and not path.is_file():  # reading a pipe would block indefinitely
        raise NotSearchData("not a regular file")
    with path.open("rb") as file:
        local = LocalFile(file)
        if is_gzipped := local.read_at(0, 2) == GZIP_MAGIC:
            read_header(file, path.name, local.size)  # validates before decompressing
            local = decompress_file(file, scratch)
    return _open_recording(local, path.name, is_gzipped, settings)


def open_remote_observation(
    file: IO[bytes], name: str, size: int, settings: FormatSettings
) -> Recording | None:
    """Open a file that transfers only what is read. None if it is gzipped, and cannot seek."""
    remote = PagedFile(file, size)
    is_gzipped = remote.read_at(0, 2) == GZIP_MAGIC
    return None if is_gzipped else _open_recording(remote, name, is_gzipped, settings)


def _open_recording(
    file: LocalFile | PagedFile, name: str, is_gzipped: bool, settings: FormatSettings
) -> Recording:
    recording: Recording
    if _is_sigproc(file.read_at, name, is_gzipped):
        recording = sigproc.SigprocReader(file)
    else:
        from reprocess.formats.psrfits.reader import PsrfitsReader

        recording = PsrfitsReader(file)
    header = _complete_header(infer_sample_format(recording), name)
    if file.is_truncated and not any(note.startswith("truncated") for note in header.notes):
        header = replace(header, notes=(*header.notes, "truncated: the gzip stream has no end"))
    recording.header = apply_overrides(header, settings)
    return recording


def preview_header(path: Path, settings: FormatSettings = _DEFAULTS) -> Header:
    """The header from `open_observation`, or from `read_header` for a large gzipped file."""
    if path.is_file() and (size := path.stat().st_size) > _MAX_QUICK_GZIP_BYTES:
        with path.open("rb") as file:
            if file.read(2) == GZIP_MAGIC:
                header = apply_overrides(read_header(file, path.name, size), settings)
                note = "gzipped: its exact length and sample format are determined at conversion"
                return replace(header, notes=(*header.notes, note))
    return open_observation(path, settings).header


def is_continuation(first: Header, second: Header) -> bool:
    """Whether `second` is the next file of the observation that `first` is a part of."""
    fields = ["telescope", "backend", "source", "beam", "nbits", "npol"]
    # `Joined` applies what the samples of one part show to all parts.
    fields += ["signed"] * (first.signed_from == second.signed_from)
    fields += ["intensity_pols"] * (first.polarisations_from == second.polarisations_from)
    return (
        abs(second.seconds_after(first) - first.duration_s) < first.tsamp_s
        and all(getattr(first, name) == getattr(second, name) for name in fields)
        and math.isclose(first.tsamp_s, second.tsamp_s)
        and np.array_equal(first.freqs_mhz, second.freqs_mhz)
        # Beams that have no number differ only in position.
        and (first.beam is not None or _positions_match(first, second))
    )


def _positions_match(first: Header, second: Header) -> bool:
    angles_deg = (*first.get_position(first.duration_s), *second.get_position(0))
    return bool(compute_separation_deg(*(each or 0 for each in angles_deg)) < _SAME_POSITION_DEG)


def _is_sigproc(read_at: ReadAt, name: str, is_gzipped: bool) -> bool:
    """True for SIGPROC and False for FITS. Raises an error for any other content."""
    magic = read_at(0, len(sigproc.MAGIC))
    if magic == sigproc.MAGIC or magic.startswith(b"SIMPLE  "):
        return magic == sigproc.MAGIC
    if not magic and not is_gzipped:
        raise NotSearchData("the file is empty")
    # Collections also hold logs, so this is a failure only if the name promises data.
    error = BadFile if _DATA_NAME.fullmatch(name) else NotSearchData
    raise error("neither a FITS file nor a SIGPROC filterbank")


def _complete_header(header: Header, name: str) -> Header:
    """Note a missing date, and parse the beam number from the name of an old Parkes file."""
    if not header.start_day:
        header = replace(header, notes=(*header.notes, "no start time: MJDs count from zero"))
    parts = _DATA_NAME.fullmatch(PurePosixPath(name).name)
    if header.beam is not None or not parts or not is_parkes(header.telescope):
        return header
    if match := _NUMBERED_STEM.fullmatch(parts[1]):
        return replace(header, beam=int(match[1]))
    if header.nbits == 1 and (match := _FILTERBANK_STEM.fullmatch(parts[1])):
        return replace(header, beam=int(match[1], 16))
    return header
