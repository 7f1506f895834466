"""Waterfalls put a known burst where their axes say, in Python and through `plot`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import reprocess
from reprocess.analysis.raw_data.burst import BurstSamples
from reprocess.analysis.raw_data.waterfall import WaterfallOptions, read_waterfall
from reprocess.catalog.query.api import query_records
from reprocess.cli.main import main
from reprocess.core.dispersion import compute_delay_s
from reprocess.errors import ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.samples import pack
from reprocess.simulate import backends


def open_accepted(catalog, file):
    (row,) = query_records(catalog, "FROM candidates WHERE accepted AND file = ?", [file])
    return reprocess.open_candidate(catalog, row["candidate_id"])


@pytest.mark.parametrize("seed", range(8))
def test_impulse_appears_at_its_residual_delay(seed):
    rng = np.random.default_rng(seed)
    header = backends.survey(4, nbits=32)
    header = replace(header, freqs_mhz=header.freqs_mhz[:: rng.choice([-1, 1])])
    time_s, dm = rng.uniform(1, 2), rng.uniform(0, 500)
    power = rng.normal(100, 1, (header.n_samples, header.nchan))
    arrivals_s = time_s + compute_delay_s(dm, header.freqs_mhz, header.ref_freq_mhz)
    power[(arrivals_s / header.tsamp_s).astype(int), np.arange(header.nchan)] += 100
    burst = BurstSamples(InMemoryObservation(header, pack(power, header)), time_s, dm, 1.0)
    options = WaterfallOptions(dm + rng.uniform(-200, 200), int(rng.integers(1, 8)))
    waterfall = read_waterfall(burst, options)
    expected_s = compute_delay_s(dm - options.dm, waterfall.freqs_mhz, header.ref_freq_mhz)
    errors_s = waterfall.times_s[waterfall.sigma.argmax(axis=1)] - expected_s
    assert abs(errors_s).max() <= waterfall.bin_s / 2 + header.tsamp_s


def test_noise_has_unit_variance_and_missing_data_is_nan():
    header = backends.survey(2)
    packed = np.random.default_rng(0).integers(0, 256, (header.n_samples, 12), "u1")
    burst = BurstSamples(InMemoryObservation(header, packed), 0.2, 0, 1, zap_mhz=((1230, 1244),))
    waterfall = read_waterfall(burst, WaterfallOptions(None, 3, 5, 1.0)).to_xarray()
    assert waterfall.shape == (20, 1333)
    assert float(waterfall.std()) == pytest.approx(1, abs=0.03)
    assert waterfall[0].isnull().all() and waterfall.sel(time=slice(None, -0.201)).isnull().all()
    assert waterfall[1:].sel(time=slice(-0.199, None)).notnull().all()


@pytest.mark.parametrize("file", ["a1.sf", "b second.sf"])
def test_candidate_is_at_time_zero(searched, file):
    candidate = open_accepted(searched, file)
    waterfall = candidate.read_waterfall(tscrunch=4, fscrunch=8, window_s=2)
    assert waterfall.sizes == {"frequency": 12, "time": 2000}
    assert (waterfall.time.units, waterfall.frequency.units) == ("s", "MHz")
    assert waterfall.mjd == pytest.approx(candidate.row["mjd"], abs=1e-10, rel=0)
    assert abs(waterfall.sum("frequency").idxmax()) < 0.0015
    assert waterfall.notnull().all()  # the window crosses into the first file of the split beam


def test_other_beams(searched):
    candidate = open_accepted(searched, "a1.sf")
    peaks = [
        float(candidate.read_waterfall(None, 16, 96, beam=beam).sel(time=0, method="nearest")[0])
        for beam in (1, 2, 9)
    ]
    assert peaks == pytest.approx([28, 14, 0], abs=4.5)
    with pytest.raises(ReprocessError, match="this pointing has 1, 2, 9"):
        candidate.read_waterfall(beam=3)


def test_fit_model(searched):
    row = open_accepted(searched, "b second.sf").fit_model().row
    assert row["n_components"] == 1
    assert row["dm_structure"] == pytest.approx(150, abs=4 * row["dm_structure_err"])


def test_notebook_display(searched, tmp_path):
    candidate = open_accepted(searched, "a1.sf")
    assert "data:image/png;base64,iVBOR" in candidate._repr_html_()
    assert candidate.row["candidate_id"] in repr(candidate)
    figure = candidate.plot(tmp_path / "a.pdf", dm=0)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.fixture
def plot(searched, monkeypatch, tmp_path):
    """Run the command, and return its figure."""
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))

    def run(*arguments):
        assert main(["plot", f"--catalog={searched}", f"-o{tmp_path}", *map(str, arguments)]) == 0
        return saved[-1]

    return run


def get_profiles(figure):
    return {axes.texts[0].get_text(): axes.patches[0].get_data() for axes in figure.axes[1::2]}


def test_all_beams_are_drawn_at_the_requested_resolution(searched, plot):
    name = open_accepted(searched, "a2.sf").row["candidate_id"]
    figure = plot(name, "--all-beams", "--tscrunch=16", "--fscrunch=12", "--window=0.4")
    assert figure.axes[0].collections[0].get_array().shape == (8, 100)
    peaks = {beam: stairs.values[50] for beam, stairs in get_profiles(figure).items()}
    # The noise is measured in 120 bins, so it is uncertain by 7%.
    assert peaks == pytest.approx({"Beam 1": 28, "Beam 2": 14, "Beam 9": 0}, rel=0.25, abs=3)


def test_any_time_in_a_file(searched, plot, tmp_path):
    path = searched.parent / "data" / "a1.sf"
    for source in (["--file=a1.sf"], [f"--file={path}", f"--catalog={tmp_path}/none"]):
        (stairs,) = get_profiles(plot(*source, "--time=1.45", "--dm=300")).values()
        assert stairs.edges[stairs.values.argmax()] == pytest.approx(50, abs=4)


def test_pointing_times_run_across_a_split_beam(searched, plot):
    row = open_accepted(searched, "b second.sf").row
    (axes,) = plot("--pointing", row["pointing"]).axes
    assert axes.collections[0].get_offsets()[0].tolist() == pytest.approx([2.6, 150], rel=0.02)
    assert axes.get_xlim() == pytest.approx((0, 4.096))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ID --tscrunch 0", "tscrunch must be an integer"),
        ("ID --window nan", "window must be positive"),
        ("ID --dm inf", "dm must be within"),
        ("ID --window 1e4 --tscrunch 1", "change the window or tscrunch"),
        ("ID --dm 0 --saliency", "--dm cannot be combined with --saliency"),
        ("--file a1.sf --dm 3", "needs --time and --dm"),
        ("--file a1.sf --dm 3 --time 9", "lasts 4.096 s"),
        ("--file 1.sf --dm 3 --time 1", "not the name or path of a file"),
        ("--pointing x'", "no searched pointing"),
    ],
)
def test_invalid_options_are_reported(searched, tmp_path, capsys, arguments, message):
    name = open_accepted(searched, "a1.sf").row["candidate_id"]
    options = [f"--catalog={searched}", f"-o{tmp_path}"]
    assert main(["plot", *arguments.replace("ID", name).split(), *options]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_waterfalls_and_extracts_import_nothing_slow(searched, tmp_path):
    arguments = [open_accepted(searched, "a1.sf").row["candidate_id"], f"--catalog={searched}"]
    script = (
        "import sys; from reprocess.cli.main import main\n"
        "assert not main(['plot', '--dm=1', *sys.argv[1:]]) + main(['extract', *sys.argv[1:]])\n"
        "assert not {'tensorflow', 'numba', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
