"""Exports as the programs that consume them read them."""

import io
import json
import shutil
import subprocess
from importlib.resources import files as package_files

import numpy as np
import pandas as pd
import pytest
from astropy.io import votable
from astropy.table import Table
from lxml import etree
from your.candidate import Candidate

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.sigproc import write_sigproc
from tests.catalog.factories import make_pointing, open_writer

SPECIAL_TEXT = "[a_b] & 5% <c> \\d{#$^~}"
HEADER = Header(1516.5 - 3.0 * np.arange(96), 3.0, 1e-3, 4000, 8, start_day=52114)
FILE_COLUMNS = {
    **{"start_mjd": 52114.0, "duration_s": 4.0, "tsamp_s": 1e-3, "nchan": 96, "nbits": 8},
    **{"freq_lo_mhz": 1230.0, "freq_hi_mhz": 1518.0, "ra_deg": 19.5, "dec_deg": -40.0},
    **{"backend": SPECIAL_TEXT, "doi": "10.0000/example"},
}


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    """An FRB and a pulsar in a Parkes file, and a burst in an unknown telescope's, of one name."""
    directory = tmp_path_factory.mktemp("exports")
    samples = np.random.default_rng(0).integers(90, 110, (4000, 96), np.uint8)
    arrivals = np.rint((2 + compute_delay_s(375, HEADER.freqs_mhz, 1516.5)) / 1e-3).astype(int)
    samples[arrivals[:, None] + np.arange(-2, 2), np.arange(96)[:, None]] += 30
    write_sigproc(directory / "raw.fil", InMemoryObservation(HEADER, samples))
    writer = open_writer(directory)
    name, (file,), rows, *_ = make_pointing(0, beams=(6,), per_beam=2)
    rows = rows.assign(snr=[23.0, 15.0], dm=[375.0, 12.6], time_s=[2.0, 3.0], width_ms=[4.0, 0.5])
    rows = rows.assign(mjd=52114 + rows.time_s / 86400, accepted=True, probability=0.99)
    parkes = file | FILE_COLUMNS | {"telescope": "Parkes", "path": str(directory / "raw.fil")}
    known = rows.assign(known_source=[None, "J0437-4715"], pos_err_deg=0.12)
    known = known.assign(event_ra_deg=[None, 69.3], event_dec_deg=[None, -47.25])
    known["event_pos_err_deg"] = [None, 0.03]
    writer.commit("parkes", name, [parkes], known)
    writer.commit("unknown", "p1", [file | FILE_COLUMNS], rows[:1].assign(snr=9.0))
    return directory


@pytest.fixture
def export(catalog, command):
    def run_export(format_name, *options):
        status, out, err = command("query", "--catalog", catalog, "--format", format_name, *options)
        assert status == 0, err
        return out

    return run_export


def test_heimdall_rows_pass_the_default_cuts_of_candcsvmaker(export):
    rows = np.loadtxt(io.StringIO(export("cand", "--collection", "parkes")))
    assert rows[0].tolist() == [23, 2000, 2, 2, 0, 375, 5, 1998, 2002]
    assert len(rows) == 2 and rows[:, 6].min() >= 2


@pytest.mark.parametrize("output_name", ["", "all.cand"])
def test_lists_with_no_file_column_never_mix_files(export, catalog, command, tmp_path, output_name):
    export("cand", "--output", tmp_path / output_name)
    snrs = [np.loadtxt(path, ndmin=2)[:, 0].tolist() for path in tmp_path.glob("*p0_6*.cand")]
    assert sorted(snrs) == [[9], [23, 15]] and len(list(tmp_path.iterdir())) == 2
    status, out, err = command("query", "--catalog", catalog, "--format", "cand")
    assert (status, out) == (1, "") and "2 files" in err


def test_a_singlepulse_list_has_its_inf_file(export, catalog, command, tmp_path):
    path = tmp_path / "pulses.singlepulse"
    for _ in range(2):
        export("singlepulse", "--collection", "parkes", "--output", path)
    assert np.loadtxt(path).tolist() == [[375, 23, 2, 2000, 4], [12.6, 15, 3, 3000, 1]]
    lines = path.with_suffix(".inf").read_text().splitlines()
    assert {line[40] for line in lines[:20]} == {"="}  # where PRESTO expects it
    assert [line[41:].strip() for line in lines[4:19]] == [
        *("01:18:00.0000", "-40:00:00.0000", "Unknown", "52114.000000000000000", "0", "4000"),
        *("0.001", "0", "Radio", "846", "375.0", "1231.5", "288.0", "96", "3.0"),
    ]
    path.with_suffix(".inf").write_text("the user's own")
    assert command("query", "--catalog", catalog, "--known", "--output", path)[0] == 1
    assert path.with_suffix(".inf").read_text() == "the user's own"


def test_your_finds_the_burst_from_the_candmaker_csv(export):
    row = pd.read_csv(io.StringIO(export("candmaker", "--collection", "parkes"))).iloc[0]
    assert (row["label"], row["num_files"]) == (1, 1) and pd.isna(row["chan_mask_path"])
    candidate = Candidate(
        [row["file"]], dm=row["dm"], tcand=row["stime"], width=2 ** row["width"], snr=row["snr"]
    )
    candidate.get_chunk(for_preprocessing=True)
    candidate.dedisperse()
    profile = candidate.dedispersed.mean(axis=1)
    assert abs(profile.argmax() - len(profile) / 2) <= 4 and profile.max() > 120


@pytest.mark.parametrize(
    ("options", "importance", "error_deg"),
    [("--min-snr 20", 0.99, 0.12), ("--known", 0, 0.03), ("--collection unknown", 0.99, 180)],
)
def test_voevents_are_valid(export, options, importance, error_deg):
    text = export("voevent", *options.split())
    packet = etree.fromstring(text.encode())
    schema = etree.parse(package_files("comet") / "schema/VOEvent-v2.0.xsd")
    etree.XMLSchema(schema).assertValid(packet)
    assert float(packet.find("Why").get("importance")) == importance
    assert float(packet.findtext(".//Error2Radius")) == error_deg
    assert '"nan"' not in text.lower()


def test_voevent_values(export):
    packet = etree.fromstring(export("voevent", "--min-snr", 20).encode())
    values = {element.get("name"): element.get("value") for element in packet.iter("Param")}
    numbers = [float(values[name]) for name in ("beam_semi-major_axis", "gain", "tsys", "dm")]
    assert numbers == pytest.approx([7.05, 0.69, 28, 375], rel=0.01)
    assert (values["galactic_electron_model"], values["backend"]) == ("NE2001", SPECIAL_TEXT)
    assert packet.findtext(".//ISOTime").startswith("2001-07-24T00:00:02.0000")
    assert packet.findtext(".//Value2/C2") == "-40.0"


def test_a_votable_has_ucds_a_coordinate_system_and_provenance(export, tmp_path):
    export("votable", "--output", tmp_path / "out.vot")
    document = votable.parse(tmp_path / "out.vot", verify="exception")
    ra = document.get_field_by_id_or_name("ra_deg")
    assert ra.ucd == "pos.eq.ra;meta.main"
    assert document.get_coosys_by_id(ra.ref).equinox == "J2000"
    infos = {info.name: info for info in document.iter_info()}
    assert "weights abc" in infos["run"].content
    assert infos["catalogue_data_doi"].value == "10.0000/example"


def test_a_latex_table(export):
    table = Table.read(export("latex"), format="ascii.latex")
    assert table["DM"].tolist() == ["(pc cm$^{-3}$)", "$375.0$", "$12.6$", "$375.0$"]
    row = export("latex", "--sql", "SELECT 'a_b & 5%', -1e-12 AS chance").splitlines()[-3]
    assert row == r"a\_b \& 5\% & $-1 \times 10^{-12}$ \\"
    lines = export("latex", "--sql", "SELECT 1.5 AS deg2_hours").splitlines()
    assert lines[2:4] == [r"Exposure \\", r"(deg$^{2}$ h) \\"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(export, tmp_path):
    tables = export("latex") + export("latex", "--sql", "SELECT backend, doi FROM files")
    source = r"\documentclass{article}\begin{document}" + tables + r"\end{document}"
    (tmp_path / "paper.tex").write_text(source)
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, check=True)


def test_a_tns_report(export, catalog, command):
    entry = json.loads(export("tns", "--min-snr", 20))["frb_report"]["0"]
    assert entry["dec"] == {"value": "-40.0", "error": "0.12", "units": "deg"}
    assert entry["discovery_datetime"] == "2001-07-24 00:00:02.000"
    assert (entry["dm"], entry["at_type"], entry["reporter"]) == ("375.0", "5", "")
    photometry = entry["photometry"]["photometry_group"]["0"]
    assert (photometry["snr"], photometry["channels_no"]) == ("23.0", "96")
    assert "is J0437-4715" in command("query", "--catalog", catalog, "--format", "tns")[2]
