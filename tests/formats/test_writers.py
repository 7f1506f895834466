import numpy as np
import pytest
from astropy.io import fits

from reprocess.core.header import Header
from reprocess.errors import ReprocessError
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.samples import pack
from reprocess.formats.sigproc import write_sigproc
from tests.formats.literal import build_psrfits, make_noise_rows
from tests.formats.reading import read_intensity, read_values


def make_random_observation(rng, nbits, nchan=None):
    nchan, npol = nchan or int(rng.integers(4, 40)), int(rng.choice([1, 2, 4]))
    header = Header(
        freqs_mhz=1400 + rng.choice([-0.5, 0.5]) * np.arange(nchan),
        channel_width_mhz=0.5,
        tsamp_s=6.4e-5,
        n_samples=8 * int(rng.integers(1, 1200)),
        nbits=nbits,
        npol=npol,
        intensity_pols=(0, 1)[:npol],
        signed=bool(1 < nbits < 32 and rng.integers(2)),
        msb_first=bool(rng.integers(2)),
        start_day=52081,
        start_s=rng.uniform(0, 86400),
        beam=3,
        ra_deg=rng.uniform(0, 360),
        dec_deg=rng.uniform(-1, 1),
        telescope="Parkes",
        source="it's G5",
    )
    levels = 2 ** min(nbits, 16)
    values = (
        rng.integers(levels, size=(header.n_samples, npol, nchan)) - header.signed * levels // 2
    )
    return InMemoryObservation(header, pack(values, header)), values


@pytest.mark.parametrize("write", [write_psrfits, write_sigproc])
@pytest.mark.parametrize("nbits", [1, 2, 4, 8, 16, 32])
def test_write_read_round_trip(tmp_path, write, nbits):
    rng = np.random.default_rng(nbits)
    for _ in range(5):
        observation, values = make_random_observation(rng, nbits)
        write(tmp_path / "file", observation)
        back = open_observation(tmp_path / "file")
        np.testing.assert_array_equal(read_values(back), values)
        start = int(rng.integers(len(values)))
        np.testing.assert_array_equal(
            read_intensity(back, start), read_intensity(observation, start)
        )
        for name in ("freqs_mhz", "tsamp_s", "start_s", "ra_deg", "dec_deg", "beam", "source"):
            assert getattr(back.header, name) == pytest.approx(
                getattr(observation.header, name), abs=1e-6
            )


@pytest.mark.parametrize("nbits", [8, 32])
def test_astropy_reads_the_same_samples(tmp_path, nbits):
    observation, values = make_random_observation(np.random.default_rng(3), nbits)
    write_psrfits(tmp_path / "file.sf", observation)
    with fits.open(tmp_path / "file.sf") as file:
        file.verify("exception")
        data = file["SUBINT"].data["DATA"].reshape(-1, *values.shape[1:])
        np.testing.assert_array_equal(data[: len(values)], values % 2**nbits)


def test_one_bit_data_is_written_as_a_bit_column(tmp_path):
    observation, _ = make_random_observation(np.random.default_rng(3), 1, nchan=96)
    write_psrfits(tmp_path / "file.sf", observation, row_samples=8)
    cards, npol = fits.getheader(tmp_path / "file.sf", "SUBINT"), observation.header.npol
    assert (cards["TFORM7"], cards["TDIM7"]) == (f"{768 * npol}X", f"(96,{npol},8)")


def test_scales_and_gaps_are_preserved_or_rejected(open_bytes, tmp_path):
    file = build_psrfits(
        make_noise_rows(3, 80), OFFS_SUB=[0.005, 0.015, 0.045], DAT_SCL=np.arange(1, 25)
    )
    write_psrfits(tmp_path / "copy.sf", original := open_bytes(file), row_samples=10)
    copy = open_observation(tmp_path / "copy.sf")
    np.testing.assert_array_equal(read_intensity(copy), read_intensity(original))
    assert copy.read(0, 50).present.sum() == 30
    for write in (write_psrfits, write_sigproc):
        with pytest.raises(ReprocessError):
            write(tmp_path / "lossy", original)
