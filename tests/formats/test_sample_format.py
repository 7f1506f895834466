"""Signedness and polarisations, decided from the samples. Bit order is in test_files.py."""

import numpy as np
import pytest

from reprocess.cli.main import main
from reprocess.formats.files import is_continuation, open_observation
from reprocess.formats.memory import JoinedObservation
from reprocess.formats.settings import FormatSettings
from reprocess.formats.zarr_store.store import convert_to_store, open_store
from tests.formats.literal import build_psrfits, build_sigproc
from tests.formats.reading import read_intensity, read_values

SHAPE = (2048, 16)


def make_noise(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).standard_normal(shape)


def digitise(values, nbits, signed):
    lowest = -(2 ** (nbits - 1)) * signed
    return np.floor(values).clip(lowest, lowest + 2**nbits - 1).astype(np.int64)


def encode_sigproc(values, nbits, **keys):
    """Two's complement, lowest bit first."""
    bits = (values.reshape(-1, 1) >> np.arange(nbits)) & 1
    data = np.packbits(bits.astype(np.uint8), bitorder="little").tobytes()
    return build_sigproc(data, nchans=SHAPE[1], nbits=nbits, **keys)


@pytest.mark.parametrize("declared", [None, 1, -1])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("nbits", "sigma"), [(2, 1), (4, 2), (8, 2), (8, 30), (16, 500)])
def test_signedness_follows_the_samples(open_bytes, nbits, sigma, signed, declared):
    values = digitise(sigma * make_noise() + 2 ** (nbits - 1) * (not signed), nbits, signed)
    observation = open_bytes(encode_sigproc(values, nbits, signed=declared))
    np.testing.assert_array_equal(read_values(observation)[:, 0], values)
    assert observation.header.signed_from == ("format" if signed == (declared == -1) else "data")


def test_signedness_of_psrfits_follows_the_samples(open_bytes):
    values = digitise(20 * make_noise(), 8, signed=True)
    observation = open_bytes(
        build_psrfits([values.astype(np.int8).tobytes()], 16, subint={"SIGNINT": 0})
    )
    np.testing.assert_array_equal(read_intensity(observation), values)


def test_rare_negative_samples_show_the_sign(open_bytes):
    values = digitise(1000 * (make_noise(shape=(32768, 16)) + 3.5), 16, signed=True)
    assert 0 < (values < 0).mean() < 3e-4
    assert open_bytes(encode_sigproc(values, 16)).header.signed


IS_AFFECTED = make_noise(1, (SHAPE[0], 1)) > 1
UNSIGNED_CASES = {
    "zero fill": (8, np.where(IS_AFFECTED, 0, 240 + 5 * make_noise())),
    "saturating RFI": (8, np.where(IS_AFFECTED, 999, 10 + 4 * make_noise())),
    "bright RFI": (8, 10 + 4 * make_noise() + IS_AFFECTED * 200 * abs(make_noise(2))),
    "clipped": (8, 128 + 300 * make_noise()),
    "clipped 4-bit": (4, 8 + 30 * make_noise()),
    "two levels": (2, 3 * (make_noise() > 0)),
    "broadband RFI": (2, 2 + make_noise() + 3 * make_noise(1, (SHAPE[0], 1))),
    "drift": (2, 2 + make_noise() + np.linspace(-5, 5, SHAPE[0])[:, None]),
}


@pytest.mark.parametrize("case", UNSIGNED_CASES)
def test_extreme_unsigned_samples_stay_unsigned(open_bytes, case):
    nbits, values = UNSIGNED_CASES[case]
    assert not open_bytes(encode_sigproc(digitise(values, nbits, False), nbits)).header.signed


def test_only_the_undeclared_signed_file_is_reinterpreted(real_data):
    paths = [path for suffix in ("fil", "sf") for path in real_data.glob(f"*/*.{suffix}")]
    paths += [real_data / "askap/28.fits", real_data / "edge/test_4pol.fits"]
    signed = [path.name for path in paths if open_observation(path).header.signed]
    assert signed == ["int16-as-uint16.fil"]


def test_sign_found_in_one_part_applies_to_all(open_bytes):
    start_mjd = 52081.5 + SHAPE[0] * 0.001 / 86400
    first = open_bytes(encode_sigproc(digitise(60 + 9 * make_noise(), 8, True), 8), "a")
    second = open_bytes(
        encode_sigproc(digitise(9 * make_noise(), 8, True), 8, tstart=start_mjd), "b"
    )
    assert is_continuation(first.header, second.header)
    assert (first.header.signed, JoinedObservation([first, second]).header.signed) == (False, True)


def make_products(levels):
    return np.stack([level + 6 * make_noise(pol) for pol, level in enumerate(levels)], axis=1)


@pytest.mark.parametrize("nbits", [8, 32])
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((100, 0, 0, 0), "iquv"),  # at 8 bits, only Q, U and V are signed
        ((200, -10, 5, 0), "iquv"),
        ((60, 128, 128, 128), "iquv"),
        ((100, 70, 0, 0), "aabb"),
        ((200, 230, 0, 0), "aabb"),
        ((60, 50, 128, 128), "aabb"),
    ],
)
def test_polarisations_follow_the_levels(open_bytes, nbits, levels, expected):
    values = make_products(levels)
    data = (values.astype("<f4") if nbits == 32 else values.astype(int).astype("u1")).tobytes()
    files = [build_sigproc(data, nchans=16, nifs=4, nbits=nbits)]
    files += [build_psrfits([data], 16, npol=4, subint={"POL_TYPE": "*"})] * (nbits == 8)
    for file in files:
        header = open_bytes(file).header
        assert (header.polarisations, header.polarisations_from) == (expected, "data")
        assert header.notes == ()


def test_anticorrelated_products_are_stokes_parameters(open_bytes):
    values = make_products([128] * 4)
    values[:, 1] -= 0.2 * (values[:, 0] - 128)
    header = open_bytes(build_sigproc(values.astype("u1").tobytes(), nchans=16, nifs=4)).header
    assert header.polarisations == "iquv"


def test_real_stokes_and_coherency_products(real_data, open_bytes):
    stokes = read_values(open_observation(real_data / "edge/test_4pol.fits"))
    assert (
        open_bytes(
            build_sigproc(stokes.tobytes(), nchans=512, nifs=4, foff=-1.0)
        ).header.polarisations
        == "iquv"
    )
    coherency = read_values(open_observation(real_data / "parkes-uwl/parkes_4bit.sf"))
    assert (
        open_bytes(build_sigproc(coherency.tobytes(), nchans=416, nifs=4)).header.polarisations
        == "aabb"
    )


def test_inconclusive_products_are_noted_and_can_be_overridden(save_file, tmp_path, capsys):
    path = save_file(
        build_sigproc(make_products([128] * 4).astype("u1").tobytes(), nchans=16, nifs=4)
    )
    convert_to_store(path, store := tmp_path / "store")
    header = open_store(store).header
    assert (header.polarisations, header.polarisations_from) == ("aabb", "format")
    assert "--polarisations" in header.notes[0]
    settings = FormatSettings(signedness="signed", polarisations="iquv")
    for source in (path, store):
        header = open_observation(source, settings).header
        assert (header.intensity_pols, header.signed, header.notes) == ((0,), True, ())
    convert_to_store(path, store, settings)
    assert open_store(store).header.polarisations_from == "user"
    assert main(["info", str(path), "--polarisations", "iquv"]) == 0
    assert "intensity is number 1 (set by --polarisations)" in capsys.readouterr().out
