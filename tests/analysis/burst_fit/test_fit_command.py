import json
import math
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from reprocess.analysis.burst_fit.barycentre import convert_to_barycentre
from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.records.burst_fits import read_fit_rows
from reprocess.catalog.tables import TABLES
from reprocess.cli.main import main
from reprocess.core.dispersion import compute_delay_s
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate.backends import survey
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from tests.pipeline.inline import run_inline

HEADER = survey(4.0, start_s=3600.0)
BURST = Burst(2.0, 300, 2, 30, components=((8, 0.6),))
IMPULSE = Burst(2.1, 0, 8, 60)  # RFI that crosses the burst's sweep, and is not a component
# Prints the modules that one fit imports, and fails on any use of the network.
AUDITED_FIT = """
import sys
from reprocess.cli.main import main
def refuse_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(event)
sys.addaudithook(refuse_network)
assert main(sys.argv[1:]) == 0
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    (directory / "data").mkdir()
    write_psrfits(directory / "data" / "burst.sf", simulate(HEADER, 1, bursts=[BURST, IMPULSE]))
    run_inline(str(directory / "data"), catalog=directory / "catalog")
    return directory


@pytest.fixture
def command(original, tmp_path, monkeypatch):
    """Fits the burst, in a copy of the catalogue in the current directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(original / "catalog", "catalog")
    (row,) = query_records("catalog", "FROM candidates WHERE NOT low_dm ORDER BY snr DESC LIMIT 1")
    return ["fit", row["candidate_id"], "--catalog", "catalog"]


def test_fit_is_stored_drawn_and_exported_offline(command, tmp_path):
    arguments = [sys.executable, "-c", AUDITED_FIT, *command, "--tim", "burst.tim"]
    output = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    assert "dm_structure" in output
    assert "tensorflow" not in output.split()
    Image.open(f"{command[1]}-fit.png").verify()

    (stored,) = read_fit_rows(tmp_path / "catalog")
    assert set(stored) == {column.name for column in TABLES["burst_fits"]}
    (row,) = query_records("catalog", "FROM burst_fits")
    time_s = BURST.time_s + compute_delay_s(BURST.dm, math.inf, HEADER.ref_freq_mhz)
    expected = convert_to_barycentre(HEADER, time_s, (row["toa_ra_deg"], row["toa_dec_deg"]))
    assert row["toa_mjd"] == pytest.approx(expected.mjd, abs=3 * row["toa_mjd_err"])
    assert row["toa_mjd_err"] * 86400 < 2e-3
    assert 0.1 < row["toa_position_err_s"] < 2
    times_s = [component["time_s"] for component in json.loads(row["components"])]
    assert times_s == pytest.approx([2.0, 2.008], abs=1e-3)
    assert float((tmp_path / "burst.tim").read_text().splitlines()[-1].split()[2]) == row["toa_mjd"]


def test_latest_fit_applies_and_a_damaged_one_is_ignored(command, tmp_path, caplog):
    assert main(command) == 0
    (first,) = (tmp_path / "catalog" / "burst_fits").iterdir()
    assert main([*command, "--position", "01:20:12", "-60:30:00", "-o", "burst.pdf"]) == 0
    (row,) = query_records("catalog", "FROM burst_fits")
    assert (row["toa_ra_deg"], row["toa_dec_deg"]) == pytest.approx((20.05, -60.5))
    assert row["toa_position_err_s"] is None

    first.write_bytes(first.read_bytes().replace(b'"n_components": 2', b'"n_components": 3'))
    assert query_records("catalog", "FROM burst_fits") == [row]
    assert f"{first} is damaged" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--position", "25:00:00", "0"], "an RA of 0 to 360"),
        (["--position", "north", "0"], "cannot read the position"),
        (["-o", "burst.doc"], "end its name in .png"),
        (["--tim", "catalog/catalog.json"], "part of the storage"),
        (["--topocentric"], "needs --tim"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(command, capsys, options, message):
    assert main([*command, *options]) == 1
    assert message in capsys.readouterr().err
    assert not query_records("catalog", "FROM burst_fits")
