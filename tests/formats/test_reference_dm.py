import numpy as np
import pytest

from reprocess.errors import BadFile
from reprocess.formats.files import open_observation
from reprocess.formats.zarr_store.store import convert_to_store
from tests.formats.literal import build_sigproc, make_noise_rows
from tests.formats.reading import parse_header, read_intensity

(DATA,) = make_noise_rows(1, 800)


@pytest.mark.parametrize(("nbits", "foff"), [(8, -30.0), (8, 30.0), (2, -30.0), (16, -30.0)])
def test_each_channel_is_delayed_and_masked(save_file, open_bytes, tmp_path, nbits, foff):
    aligned = read_intensity(open_bytes(build_sigproc(DATA, nbits=nbits, foff=foff), "aligned.fil"))
    freqs_mhz = 1516.5 + foff * np.arange(8)
    delays = np.rint(4148.808 * 120 * (freqs_mhz**-2 - freqs_mhz.max() ** -2) / 0.001).astype(int)
    expected = np.full((len(aligned) + delays.max(), 8), np.nan)
    for channel, delay in enumerate(delays):
        expected[delay : delay + len(aligned), channel] = aligned[:, channel]
    data = build_sigproc(DATA, nbits=nbits, foff=foff, refdm=120.0)
    convert_to_store(path := save_file(data), tmp_path / "store")
    assert parse_header(data).n_samples == len(expected)
    assert "refdm 120" in parse_header(data).notes[0]
    rng = np.random.default_rng(0)
    for observation in map(open_observation, (path, tmp_path / "store")):
        for start, end in np.sort(rng.integers(len(expected) + 1, size=(30, 2))).tolist():
            found = read_intensity(observation, start, end - start)
            np.testing.assert_array_equal(found, np.nan_to_num(expected[start:end]))
        scaling = observation.read(0, len(expected)).scaling
        weights = scaling.weight.repeat(np.diff(scaling.edges), axis=0)
        np.testing.assert_array_equal(weights, ~np.isnan(expected))


@pytest.mark.parametrize("refdm", [0.0, -1.0, np.nan])
def test_unset_refdm_is_ignored(refdm):
    header = parse_header(build_sigproc(DATA, refdm=refdm))
    assert (header.n_samples, header.notes) == (100, ())


@pytest.mark.parametrize("refdm", [1e12, np.inf])
def test_excessive_refdm_is_refused(refdm):
    with pytest.raises(BadFile, match=r"refdm.*512 MiB"):
        parse_header(build_sigproc(DATA, refdm=refdm))
