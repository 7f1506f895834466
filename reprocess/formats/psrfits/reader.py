"""The samples of a search-mode PSRFITS file, read by byte offset."""

from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np

from reprocess.core.header import Header
from reprocess.errors import BadFile
from reprocess.formats.psrfits.fits import NUMBER_TYPES
from reprocess.formats.psrfits.header import (
    CHANNEL_COLUMNS,
    HEADER_COLUMNS,
    build_header,
    compute_zero_offset,
    read_header,
    read_table,
)
from reprocess.formats.reading.limits import MIN_PADDING_BITS
from reprocess.formats.reading.rawfile import LocalFile, PagedFile
from reprocess.formats.reading.recording import Recording, RowLayout
from reprocess.formats.samples import from_stream

_PADDING_READ_BYTES = 2**18


class PsrfitsReader(Recording):
    """Each row of the file fills one slot in time; a dropped row leaves its slot empty."""

    has_unit_scaling = False

    def __init__(self, file: LocalFile | PagedFile) -> None:
        self._file = file
        self._table = table = read_table(file.read_at, file.size)
        self.original = {"format": "PSRFITS", "cards": [hdu.cards for hdu in table.hdus]}
        self._scalar_columns = tuple(
            name for name, column in table.columns.items() if column.repeat == 1 and name != "DATA"
        )
        zero_offset = compute_zero_offset(table.hdus[-1])
        self.rows = RowLayout(table.row_samples, zero_offset, self._scalar_columns)
        self.header, self._slots = self._locate_rows()
        if self.header.n_samples % table.row_samples == 0:  # NSTOT declares no padding
            self.header = replace(self.header, n_samples=self._find_padding_start())

    def read_packed(self, start: int, count: int) -> np.ndarray:
        segments = list(self._read_segments(start, start + count))
        if len(segments) == 1 and len(segments[0][1]) == count:
            return segments[0][1]
        packed = np.zeros((count, self.header.sample_bytes), np.uint8)
        for first, segment in segments:
            packed[first - start : first - start + len(segment)] = segment
        return packed

    @np.errstate(all="ignore")  # the cells may hold any bit pattern
    def read_rows(self, first: int, count: int) -> dict[str, np.ndarray]:
        table, nchan, npol = self._table, self.header.nchan, self.header.npol
        low, high = self._slots.searchsorted([first, first + count]).tolist()
        cells = self._read_cells(self._scalar_columns + CHANNEL_COLUMNS, low, high - low)
        filled = self._slots[low:high] - first
        freqs_mhz = cells["DAT_FREQ"][:, :nchan]
        differs = abs(freqs_mhz - self.header.freqs_mhz) > self.header.channel_width_mhz
        if (differs & (freqs_mhz > 0)).any():  # later rows may leave them at zero
            raise BadFile("the channel frequencies change from row to row")

        def expand_column(name: str, default: float) -> np.ndarray:
            values = np.full((count, npol, nchan), default, np.float32)
            if name in table.columns:  # some writers give one set for all polarisations
                values[filled] = cells[name].reshape(-1, table.columns[name].repeat // nchan, nchan)
            return values

        present = np.zeros(count, bool)
        present[filled] = True
        logged = np.full((count, len(self._scalar_columns)), np.nan)
        for index, name in enumerate(self._scalar_columns):
            logged[filled, index] = cells[name][:, 0]
        return {
            "present": present,
            "scale": expand_column("DAT_SCL", 1),
            "offset": expand_column("DAT_OFFS", 0),
            "weight": expand_column("DAT_WTS", 1)[:, 0],
            "logged": logged,
        }

    def _locate_rows(self) -> tuple[Header, np.ndarray]:
        """The complete header, and the slot of each row."""
        table, file = self._table, self._file
        rows = np.arange(table.row_count)
        if isinstance(file, PagedFile):
            # The first and last rows show whether the others need reading, at a request each.
            header = read_header(file.read_at, file.size)
            if header.notes == table.header.notes and not header.scan_positions:
                return header, rows
        names = set(HEADER_COLUMNS) & set(self._scalar_columns)
        with np.errstate(invalid="ignore"):
            cells = self._read_cells(names, 0, table.row_count)
            cells = {name: values[:, 0].astype(np.float64) for name, values in cells.items()}
        return build_header(table, file.read_at, rows, cells)

    def _read_segments(self, start: int, end: int) -> Iterator[tuple[int, np.ndarray]]:
        """(first sample, samples) for each partial row, or run of complete rows, in the range."""
        size = self._table.row_samples
        row, stop = self._slots.searchsorted([start // size, -(-end // size)]).tolist()
        while row < stop:
            slot = int(self._slots[row])
            first, last = max(start - slot * size, 0), min(end - slot * size, size)
            row_count = 1
            if last - first == size and size * self.header.sample_bits % 8 == 0:
                slots = self._slots[row : min(stop, row + end // size - slot)]
                row_count = int((slots == np.arange(slot, slot + len(slots))).sum())
            yield slot * size + first, self._read_samples(row, row_count, first, last)
            row += row_count

    def _read_samples(self, row: int, row_count: int, first: int, last: int) -> np.ndarray:
        table, header = self._table, self.header
        skip_bytes, skip_bits = divmod(first * header.sample_bits, 8)
        width = -(-last * header.sample_bits // 8) - skip_bytes
        offset = table.get_offset(row, "DATA") + skip_bytes
        stream = self._file.read_strided(offset, table.row_bytes, row_count, width).ravel()
        count = row_count * (last - first)
        return from_stream(table.convert_byte_order(stream), skip_bits, count, header)

    def _read_cells(self, names: Container[str], row: int, row_count: int) -> dict[str, np.ndarray]:
        """Columns as (row_count, repeat) arrays. Adjacent columns are read together."""
        table, cells = self._table, {}
        columns = {name: column for name, column in table.columns.items() if name in names}
        runs: list[list[str]] = []
        for name, column in columns.items():
            if not runs or columns[runs[-1][-1]].end != column.offset:
                runs.append([])
            runs[-1].append(name)
        for run in runs:
            first, end = columns[run[0]].offset, columns[run[-1]].end
            offset = table.get_offset(row, run[0])
            data = self._file.read_strided(offset, table.row_bytes, row_count, end - first)
            for name in run:
                part = data[:, columns[name].offset - first : columns[name].end - first]
                cells[name] = part.view(NUMBER_TYPES[columns[name].code])
        return cells

    def _find_padding_start(self) -> int:
        """The index of the first sample of the zeros that pad the file; else its length."""
        n_samples = self.header.n_samples
        step = max(_PADDING_READ_BYTES // self.header.sample_bytes, 1)
        for end in range(n_samples, 0, -step):
            start = max(end - step, 0)
            packed = self.read_packed(start, end - start)
            if packed[-1].any() and end == n_samples:
                break
            if packed.any():
                last = start + int(np.flatnonzero(packed.any(axis=1))[-1]) + 1
                is_padded = (n_samples - last) * self.header.sample_bits >= MIN_PADDING_BITS
                return last if is_padded else n_samples
        return n_samples
