"""Our writers' output, read by the `your` package."""

import numpy as np
import pytest
from your import Your

from reprocess.core.header import Header
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.samples import pack
from reprocess.formats.sigproc import write_sigproc

WRITERS = {"fil": write_sigproc, "fits": write_psrfits}


@pytest.mark.parametrize("is_simulated", [False, True])
@pytest.mark.parametrize(
    ("suffix", "nbits"),
    [("fil", 8), ("fil", 16), ("fil", 32), ("fits", 2), ("fits", 4), ("fits", 8), ("fits", 32)],
)
def test_your_reads_the_header_and_samples(tmp_path, suffix, nbits, is_simulated):
    header = Header(
        freqs_mhz=1516.5 - 3 * np.arange(16),
        channel_width_mhz=3,
        tsamp_s=250e-6,
        n_samples=8192,
        nbits=nbits,
        start_day=52081,
        start_s=46652.25,
        ra_deg=283.02,
        dec_deg=-8.49,
        telescope="Parkes",
        source="G5",
        is_simulated=is_simulated,
    )
    values = np.random.default_rng(nbits).integers(2 ** min(nbits, 16), size=(8192, 16))
    WRITERS[suffix](
        path := tmp_path / f"file.{suffix}", InMemoryObservation(header, pack(values, header))
    )
    reader = Your(str(path))
    found = reader.your_header
    assert (found.nspectra, found.nchans, found.source_name) == (8192, 16, "G5")
    assert (found.tsamp, found.fch1, found.foff) == (250e-6, 1516.5, -3)
    assert found.tstart == pytest.approx(header.start_mjd, abs=1e-10)
    assert (found.ra_deg, found.dec_deg) == pytest.approx((283.02, -8.49), abs=1e-6)
    np.testing.assert_array_equal(reader.get_data(0, 8192), values)
