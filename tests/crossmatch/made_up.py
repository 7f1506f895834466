"""Headers, candidates and catalogues with known answers."""

import numpy as np
import pandas as pd

from reprocess.core.header import Header
from reprocess.telescope.radiometer import compute_flux_jy

PSRCAT = """# CATALOGUE 9.9
PSRJ     J0835-4510
RAJ      08:35:20.61149           2    dlrm03
DECJ     -45:10:34.8751           3    dlrm03
F0       11.1946499395
DM       67.97
S1400    1050
W50      1.4
@------
PSRJ     J0100-0030
RAJ      01:00:00
DECJ     -00:30:00
DM       100
@------
PSRJ     J0101-0030
RAJ      01:00:30
DECJ     -00:30:00
DM       104
S1400    *
@------
PSRJ     J0002+6216
RAJ      00:02:58.17
DECJ     +62:16:09.4
@------
PSRJ     J9999+9999
RAJ      99:99
DECJ     +10
DM       5
@------
PSRJ     J1111+1111
DM       nan
@------
"""


def parkes(ra_deg=10.0, dec_deg=-40.0, **overrides):
    fields = {"telescope": "Parkes", "receiver": "MULTI", "beam": 1} | overrides
    freqs_mhz = 1516.5 - 3 * np.arange(96)
    return Header(freqs_mhz, 3.0, 250e-6, 8_400_000, 1, ra_deg=ra_deg, dec_deg=dec_deg, **fields)


def pulses(header=None, **columns):
    defaults = {"dm": 100.0, "dm_err": 1.0, "snr": 10.0, "width_ms": 4.0, "mjd": 53000.0}
    defaults |= {"time_s": 0.0}
    rows = pd.DataFrame(defaults | {"freq_lo_mhz": 1230.0, "freq_hi_mhz": 1518.0} | columns)
    flux_jy = compute_flux_jy(header or parkes(), rows["snr"], rows["width_ms"], 288.0)
    return rows.assign(fluence_jy_ms=rows.get("fluence_jy_ms", flux_jy * rows["width_ms"]))


def commit(writer, file, ra_deg, dec_deg, times_s, start_mjd=53000.0, collection="P1", **columns):
    """A pointing of one beam, with a pulse at each time."""
    times_s = np.array(times_s, float)
    beam = {"file": file, "ra_deg": ra_deg, "dec_deg": dec_deg, "beam": columns.pop("beam", 1)}
    defaults = {"accepted": True, "is_primary": True, "event": np.arange(len(times_s))}
    defaults |= {"time_s": times_s, "mjd": start_mjd + times_s / 86400, "pos_err_deg": 7 / 60}
    span = {"start_mjd": start_mjd, "duration_s": 2100.0, "seconds_searched": 2100.0}
    files = [beam | span | {"status": "done"}]
    writer.commit(collection, file, files, pulses(**beam | defaults | columns))
