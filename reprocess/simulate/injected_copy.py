"""Copies of a file with bursts in them, for testing other tools."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reprocess.core.atomic import write_atomically
from reprocess.formats.psrfits.header import SubintTable, read_table
from reprocess.formats.psrfits_writer import copy_as_simulated, write_psrfits
from reprocess.formats.reading.rawfile import LocalFile
from reprocess.formats.reading.recording import Recording
from reprocess.formats.samples import to_stream
from reprocess.formats.sigproc import write_sigproc
from reprocess.simulate.burst import Burst
from reprocess.simulate.inject import InjectedObservation


def write_injected_copy(
    source: Path, recording: Recording, bursts: Sequence[Burst], seed: int, output: Path
) -> InjectedObservation:
    """Write `recording`, which was opened from `source`, with `bursts`, marked as simulated."""
    injected = InjectedObservation(recording, bursts, seed)
    with write_atomically(output) as staged:
        if recording.rows is None:
            write_sigproc(staged, injected)
        elif _read_patchable_table(source):
            copy_as_simulated(source, staged)
            _overwrite_samples(staged, injected)
        else:
            write_psrfits(staged, injected, recording.rows.samples, recording.header.msb_first)
    return injected


def _read_patchable_table(source: Path) -> SubintTable | None:
    """None for a store, a gzipped file, and 32-bit integers, which are read as floats."""
    if source.is_dir():
        return None
    with source.open("rb") as file:
        local = LocalFile(file)
    if local.read_at(0, 6) != b"SIMPLE":
        return None
    table = read_table(local.read_at, local.size)
    return None if table.columns["DATA"].code == "J" else table


def _overwrite_samples(path: Path, injected: InjectedObservation) -> None:
    """Overwrite only the DATA column, so that all other tables, keys and scales are preserved."""
    header, table = injected.header, _read_patchable_table(path)
    assert table is not None  # `path` is a copy of a patchable file
    row = 0
    with path.open("r+b") as file:
        for start in range(0, header.n_samples, table.row_samples):
            block = injected.read(start, min(table.row_samples, header.n_samples - start))
            if block.present[0]:
                stream = to_stream(block.packed, header)
                if header.nbits > 8:  # FITS is big-endian
                    stream = stream.view(f"u{header.nbits // 8}").byteswap().view(np.uint8)
                file.seek(table.get_offset(row, "DATA"))
                file.write(stream.data)
                row += 1
