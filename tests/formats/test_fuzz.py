"""A mutated file is read consistently or rejected with a message, in bounded memory."""

import gzip
import re
import struct
import tracemalloc
from random import Random

import numpy as np
import pytest

from reprocess.errors import BadFile, NotSearchData
from reprocess.formats.describe import describe_header
from reprocess.formats.files import open_observation
from reprocess.formats.samples import intensity
from reprocess.formats.zarr_store.store import convert_to_store, open_store
from tests.formats.literal import build_psrfits, build_sigproc, make_noise_rows
from tests.formats.reading import parse_header

ROWS = make_noise_rows(5, 640)
CARDS = {"ZERO_OFF": 0.5, "SIGNINT": 0, "NSTOT": 399, "TZERO8": 0}
SEEDS = [
    build_psrfits(ROWS, 16, 1),
    build_psrfits(ROWS, 8, 4, 2, subint=CARDS),
    build_psrfits(ROWS, 8, 16, form="320I", subint=CARDS),
    build_sigproc(b"".join(ROWS), nchans=16, nbits=1, src_raj=1.5, src_dej=2.5, ibeam=1),
    build_psrfits(ROWS, primary={"EQUINOX": 1950}, RA_SUB=range(1, 6), DEC_SUB=range(1, 6)),
    build_sigproc(b"".join(ROWS), nifs=4, refdm=50.0),
    build_sigproc(b"".join(ROWS), nchans=5, nbits=4, nifs=2, signed=1, nsamples=640),
]
TEXTS = "0 -1 1 2 3 8 32 0.5 1E-300 1E300 1E999 -1E30 2147483648 99999999999999999999 T (1,2) NaN"
TEXTS += " '*' '' ' 'x 'X' '0E' '1A' '1D' '1K' '1P' '640B' '5120X' '160J' 'DATA' 'OFFS_SUB' '9:9:9'"
INTEGERS = [struct.pack("<i", n) for n in (0, -1, 1, 2, 3, 4, 32, 8192, 2**31 - 1)]
REALS = (0, -1, 1e-300, 1e-30, 3e38, 1e300, np.inf, np.nan)
NUMBERS = INTEGERS + [struct.pack(code, x) for code in ("<d", ">d") for x in REALS]


def mutate_file(seed, random):
    data = bytearray(seed)
    cards = [match.end() for match in re.finditer(rb"= ", seed) if match.start() % 80 == 8]
    keys = [match.end() for match in re.finditer(rb"[a-z_]{4,}1?", seed[:300])]
    for _ in range(random.randint(1, 3)):
        kind = random.random()
        if kind < 0.6 and seed.startswith(b"SIMPLE"):
            at, new = (
                random.choice(cards),
                random.choice(TEXTS.split()).rjust(20).ljust(70).encode(),
            )
        elif kind < 0.6:
            at, new = random.choice(keys), random.choice(NUMBERS)
        elif kind < 0.8:
            at, new = (
                random.randrange(max(len(seed) - 5760, 0), len(seed)) // 4 * 4,
                random.choice(NUMBERS),
            )
        else:
            at, new = (
                random.choice(cards or keys) - random.randrange(11),
                random.randbytes(random.randint(1, 4)),
            )
        data[at : at + len(new)] = new
    if random.random() < 0.1:
        data = bytearray(gzip.compress(data, 1, mtime=0))
        data[random.randrange(len(data))] ^= random.choice([0, 0, 16])
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.15 else data)


def read_and_check(path, store):
    parse_header(path.read_bytes())
    observation = open_observation(path)
    header = observation.header
    assert header.n_samples > 0
    assert describe_header(header).replace("\n", "").isprintable()
    count = min(header.n_samples, 5000)
    block = observation.read(header.n_samples - count, count)
    assert block.packed.shape == (count, header.sample_bytes)
    assert block.scaling is None or all(np.isfinite(x).all() for x in vars(block.scaling).values())
    with np.errstate(all="ignore"):  # scales of 1e38 are finite, but their products are not
        assert intensity(block, header).shape == (count, header.nchan)
    if store:
        convert_to_store(path, store)
        copy = open_store(store).read(header.n_samples - count, count)
        np.testing.assert_array_equal(copy.packed, block.packed)


@pytest.mark.filterwarnings("error", "ignore:Consolidated metadata")
@pytest.mark.parametrize("cases", [600, pytest.param(20_000, marks=pytest.mark.long)])
def test_mutated_files(save_file, tmp_path, cases):
    read = 0
    read_and_check(save_file(SEEDS[0]), tmp_path / "store")  # imports, before memory is measured
    tracemalloc.start()
    for case in range(cases):
        path = save_file(mutate_file(SEEDS[case % len(SEEDS)], Random(case)))
        try:
            read_and_check(path, tmp_path / "store" if case % 37 == 0 else None)
            read += 1
        except BadFile, NotSearchData:
            pass
        except Exception as error:
            error.add_note(f"case {case}")
            raise
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.15 * cases < read < 0.85 * cases  # the mutations reach both outcomes
    assert peak < 30e6
