import numpy as np
import pytest
from astropy.io import fits

from reprocess.core.dispersion import compute_delay_s
from reprocess.errors import NotSearchData
from reprocess.formats.files import open_observation
from reprocess.formats.zarr_store.store import convert_to_store, open_store
from tests.formats.reading import read_intensity


def test_both_formats_hold_frb_180417(real_data):
    psrfits, sigproc = (open_observation(real_data / "askap" / n) for n in ("28.fits", "28.fil"))
    header, data = psrfits.header, read_intensity(psrfits)
    np.testing.assert_array_equal(data, read_intensity(sigproc))  # so the 403 zeros are gone
    assert abs(header.seconds_after(sigproc.header)) < 1e-6
    shifts = np.rint(compute_delay_s(475, header.freqs_mhz, header.ref_freq_mhz) / header.tsamp_s)
    series = sum(np.roll(channel, -int(n)) for channel, n in zip(data.T, shifts, strict=True))
    assert series.argmax() * header.tsamp_s == pytest.approx(2.028, abs=0.002)


@pytest.mark.parametrize(("nbits", "expected"), [(1, 0.79), (2, 0.93), (4, 0.98)])
def test_each_bit_depth_correlates_with_the_eight_bit_file(real_data, nbits, expected):
    shallow = read_intensity(open_observation(real_data / f"parkes-uwl/parkes_{nbits}bit.fil"))
    deep = read_intensity(open_observation(real_data / "parkes-uwl/parkes_8bit_1.fil"))
    assert np.corrcoef(shallow.ravel(), deep.ravel())[0, 1] == pytest.approx(expected, abs=0.01)


def test_four_polarisations_with_scales_agree_with_astropy(real_data, tmp_path):
    path = real_data / "parkes-uwl/parkes_4bit.sf"
    rows = fits.getdata(path, "SUBINT")
    raw = np.stack([rows["DATA"] >> 4, rows["DATA"] & 15], axis=-1).reshape(2, 2048, 4, 416)
    scale, offset = (rows[name].reshape(2, 1, 4, 416) for name in ("DAT_SCL", "DAT_OFFS"))
    expected = ((raw - 7.5) * scale + offset)[:, :, :2].sum(axis=2).reshape(4096, 416)
    convert_to_store(path, tmp_path / "store")
    found = read_intensity(open_store(tmp_path / "store"))
    assert (abs(found - expected) < 1e-3 * expected.std(axis=0)).all()


def test_wide_frequency_column_reads_as_the_original(real_data):
    wide, original = (
        open_observation(real_data / "parkes-uwl" / name)
        for name in ("wide_dat_freq.sf", "parkes_4bit.sf")
    )
    np.testing.assert_equal(vars(wide.header), vars(original.header))
    np.testing.assert_array_equal(read_intensity(wide), read_intensity(original))
    assert wide.header.channel_dm == 56.712


def test_edge_files(real_data):
    with pytest.raises(NotSearchData, match="no rows"):
        open_observation(real_data / "edge/empty.fits")
    assert read_intensity(open_observation(real_data / "edge/small.fil")).shape == (10, 336)
    stokes = fits.getdata(real_data / "edge/test_4pol.fits", "SUBINT")["DATA"][0]
    found = read_intensity(open_observation(real_data / "edge/test_4pol.fits"))
    np.testing.assert_array_equal(found, stokes[:, 0])
