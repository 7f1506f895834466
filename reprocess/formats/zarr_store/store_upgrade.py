"""Read a store of format 1 as its source would be read today, without changing it on disk.

A store holds its source's original header and samples, so nothing else is needed.
"""

from dataclasses import replace

import numpy as np

from reprocess.formats import sigproc
from reprocess.formats.psrfits import header as psrfits_header
from reprocess.formats.psrfits.fits import Hdu
from reprocess.formats.psrfits.position import add_scan_positions
from reprocess.formats.reading.recording import Recording
from reprocess.formats.reading.sample_format import UNNAMED_POLARISATIONS_NOTE

_FORMAT_1_NOTE = "SIGPROC does not name polarisations: the first two are taken as AA and BB"


def reparse_original_header(store: Recording, logged: np.ndarray | None) -> None:
    """Update `store.header` and `store.rows`. Raises NotSearchData for a calibration scan."""
    header, rows = store.header, store.rows
    if rows is None or logged is None:
        notes = (UNNAMED_POLARISATIONS_NOTE if n == _FORMAT_1_NOTE else n for n in header.notes)
        metadata = sigproc.parse_metadata(store.original["keys"])
        store.header = replace(header, notes=tuple(notes), **metadata)
        return
    primary, *_, subint = map(Hdu, store.original["cards"])
    psrfits_header.check_observing_mode(primary)
    header = replace(header, **psrfits_header.parse_metadata(primary))
    if psrfits_header.has_unnamed_polarisations(subint):
        header = replace(header, notes=(*header.notes, UNNAMED_POLARISATIONS_NOTE))
    if set(rows.logged) >= set(psrfits_header.POSITION_COLUMNS):
        columns = [rows.logged.index(name) for name in psrfits_header.POSITION_COLUMNS]
        positions_deg = logged[:, columns].T
        row_s, slots = rows.samples * header.tsamp_s, np.arange(positions_deg.shape[1])
        header = add_scan_positions(header, primary, row_s, slots, positions_deg)
    store.header = header
    store.rows = replace(rows, zero_offset=psrfits_header.compute_zero_offset(subint))
