import gzip
import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits

from reprocess.cli.main import main
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.samples import intensity
from reprocess.formats.sigproc import write_sigproc
from reprocess.selection.geometry import build_layout
from reprocess.simulate import backends, demo
from reprocess.simulate.noise import simulate

BURST = "time=0.5,dm=300,width=4,snr=20"


def read_intensity(path):
    observation = open_observation(path)
    return intensity(observation.read(0, observation.header.n_samples), observation.header)


@pytest.fixture
def clean(tmp_path):
    write_psrfits(tmp_path / "clean.sf", simulate(backends.survey(2.0), 0))
    return tmp_path / "clean.sf"


@pytest.mark.parametrize("nbits", [1, 2, 16])
@pytest.mark.parametrize("name", ["a.sf", "a.fil", "a.sf.gz"])
def test_a_copy_differs_only_along_the_sweep(tmp_path, capsys, name, nbits):
    source, copy = tmp_path / name, tmp_path / ("copy_" + name.removesuffix(".gz"))
    write = write_sigproc if name.endswith(".fil") else write_psrfits
    noise = simulate(backends.survey(2.0, nbits=nbits, backend=""), 0)
    unmarked = replace(noise.header, source="G5", is_simulated=False)
    write(source, InMemoryObservation(unmarked, noise.read(0, unmarked.n_samples).packed))
    if name.endswith(".gz"):
        source.write_bytes(gzip.compress(source.read_bytes(), 1))
    assert main(["inject", str(source), str(copy), "--burst", BURST]) == 0
    truth = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert truth[["time_s", "dm", "snr_ideal"]].to_numpy()[0] == pytest.approx([0.5, 300, 20], 0.01)
    headers = [open_observation(path).header for path in (source, copy)]
    assert [(h.is_simulated, h.source) for h in headers] == [(False, "G5"), (True, "G5")]
    sample, channel = np.nonzero(read_intensity(copy) != read_intensity(source))
    arrival_s = 0.5 + 4148.808 * 300 * ((1516.5 - 3 * channel) ** -2 - 1516.5**-2)
    assert len(sample) > 100 and np.abs(sample * 250e-6 - arrival_s).max() < 0.012


def test_a_fluence_gives_the_snr_of_the_radiometer_equation(clean, capsys):
    copy = str(clean.with_name("copy.sf"))
    assert main(["inject", str(clean), copy, "--burst", "time=1 dm=0 width=4 fluence=1"]) == 0
    width_s = 4e-3 * np.sqrt(np.pi / 2 / np.log(2))  # of the boxcar with the same fluence and S/N
    noise_jy = 28 / 0.735 * np.sqrt(np.pi / 2 * (1 + 2 * 0.12) / (2 * 288e6 * width_s))
    truth = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert truth.snr_ideal[0] == pytest.approx(1e-3 / width_s / noise_jy, rel=0.05)


def test_a_fluence_is_refused_for_an_unknown_receiver(tmp_path, capsys):
    source, burst = tmp_path / "a.fil", "time=0.5 dm=9 width=4 fluence=1"
    write_sigproc(source, simulate(backends.askap(1.0), 0))
    assert main(["inject", str(source), str(tmp_path / "b.fil"), "--burst", burst]) == 1
    assert "snr instead" in capsys.readouterr().err and list(tmp_path.iterdir()) == [source]


def test_dropped_rows_and_lsb_order_are_preserved(tmp_path):
    noise = simulate(backends.survey(4.0, backend=""), 0)

    class DroppedRowObservation:
        header = noise.header

        def read(self, start, count):
            block = noise.read(start, count)
            block.present[:] = start != 4096
            return block

    source, copy = tmp_path / "a.sf", tmp_path / "b.sf"
    write_psrfits(source, DroppedRowObservation(), msb_first=False)
    assert main(["inject", str(source), str(copy), "--burst", "time=2.5 dm=0 width=2 fill=1"]) == 0
    assert not open_observation(copy).header.msb_first
    assert np.flatnonzero(
        (read_intensity(copy) != read_intensity(source)).any(axis=1)
    ).tolist() == [*range(9996, 10004)]


def test_a_real_file_keeps_every_header(real_data, tmp_path):
    source, copy = real_data / "parkes-uwl/parkes_4bit.sf", tmp_path / "copy.sf"
    assert main(["inject", str(source), str(copy), "--random", "2"]) == 0
    assert open_observation(copy).header.is_simulated
    with fits.open(source) as original, fits.open(copy) as marked:
        assert marked[0].header.pop("SIMULATE") is True
        for expected, actual in zip(original, marked, strict=True):
            assert actual.header == expected.header
    assert (read_intensity(copy) - read_intensity(source)).sum() > 0


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "specify a burst"),
        (["--random", "-1"], "random must lie between"),
        (["--burst", "time=1,dm=300"], "needs width, snr"),
        (["--burst", BURST + ",colour=3"], "'colour' is not one of"),
        (["--burst", BURST + ",dm=3"], "given twice"),
        (["--burst", BURST + ",index=nan"], "must lie between"),
        (["--burst", BURST + ",scattering=2ms"], "plain number"),
        (["--burst", BURST + ",low=1.2,high=1.4"], "none of the file's channels"),
        (["--burst", BURST + ",fluence=3"], "not both"),
        (["--burst", BURST + ",fill=1"], "fill combines only with"),
        (["--burst", "time=9,dm=1,width=1,snr=9"], "between 0 and 2"),
    ],
)
def test_invalid_arguments_are_reported_and_nothing_is_written(clean, capsys, arguments, message):
    assert main(["inject", str(clean), str(clean.with_name("copy.sf")), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert list(clean.parent.iterdir()) == [clean]


@pytest.mark.parametrize(("name", "write"), [("a.sf", write_psrfits), ("a.fil", write_sigproc)])
def test_simulated_files_are_marked_whatever_their_source_name(tmp_path, name, write):
    write(tmp_path / name, simulate(backends.survey(0.1, source="J0437-4715"), 0))
    assert open_observation(tmp_path / name).header.is_simulated


def test_no_file_is_overwritten(clean, capsys):
    before = clean.read_bytes()
    assert main(["inject", str(clean), str(clean), "--burst", BURST]) == 1
    assert "input of this command" in capsys.readouterr().err and clean.read_bytes() == before


def test_demo_rewrites_only_missing_files(tmp_path, capsys):
    assert main(["simulate", str(tmp_path), "--truth"]) == 0
    truth = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert set(truth.what) == {"FRB", "repeater", "pulsar", "peryton"}
    assert len(list(tmp_path.iterdir())) == 39
    frb = [open_observation(tmp_path / file).header for file in truth.file[truth.what == "FRB"]]
    assert [(header.beam, header.nbits) for header in frb] == [(6, 1), (7, 1), (13, 1)]
    assert build_layout(frb).find_neighbours().all()

    deleted = tmp_path / truth.file[0]
    before = deleted.read_bytes()
    deleted.unlink()
    assert demo.write_demo(tmp_path) == [deleted] and deleted.read_bytes() == before
