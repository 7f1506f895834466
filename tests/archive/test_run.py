"""The whole command against the loopback portal."""

import subprocess
import sys

import pytest

from reprocess.catalog.query.api import query_records
from reprocess.cli.main import main
from reprocess.formats.files import open_observation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate.backends import survey
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate


def test_a_collection_is_streamed_and_a_file_on_tape_comes_later(portal, tmp_path):
    files = {"notes.log": b"clear skies"}
    for beam, bursts in [(1, []), (10, [Burst(time_s=2.0, dm=745, width_ms=6, snr=20)])]:
        # FRB 010621's position and time, so that the summary must report it
        position = {"ra_deg": 283.02, "dec_deg": -8.493 if bursts else -7.65}
        header = survey(6, beam=beam, start_day=52081, start_s=46929.3, **position)
        write_psrfits(tmp_path / "beam.sf", simulate(header, beam, bursts=bursts))
        files[f"raw/{beam}.sf"] = (tmp_path / "beam.sf").read_bytes()
    portal.add("P268-2001MAYT", files)
    portal.on_tape.add("raw/10.sf")
    portal.faults = [None, 429, "truncate", "expire", "reset"]
    catalog = tmp_path / "catalog"
    command = [sys.executable, "-m", "reprocess", "run", "P268-2001MAY", "--workers", "1"]
    command += ["--portal-url", portal.url, "--catalog", catalog]

    def run():
        result = subprocess.run(command, capture_output=True, text=True, timeout=280)
        assert "Traceback" not in result.stderr, result.stderr
        rows = query_records(catalog, "SELECT status, doi FROM files ORDER BY file")
        assert {row["doi"] for row in rows} == {"10.0000/mock/1000"}
        return result.returncode, [row["status"] for row in rows], result.stdout

    assert run()[:2] == (1, ["skipped", "done", "failed"])
    portal.on_tape.clear()
    portal.bytes_sent = 0
    code, statuses, summary = run()
    assert (code, statuses) == (0, ["skipped", "done", "done"])
    assert "FRB 010621 (DM 745, S/N 16): recovered" in summary
    assert portal.bytes_sent < 1.7 * len(files["raw/10.sf"])  # the other beam was not downloaded
    assert not list(catalog.rglob("*.download"))
    (burst,) = query_records(catalog, "FROM candidates WHERE accepted")
    assert (burst["collection"], burst["known_source"]) == ("P268-2001MAYT", "FRB 010621")
    assert burst["dm_galactic"] == pytest.approx(533, rel=0.05)

    portal.requests.clear()
    assert run()[0] == 0
    assert portal.count_requests(".sf") == portal.count_requests(".log") == 0


def test_convert_from_the_portal(portal, tmp_path, capsys):
    observation = simulate(survey(8), 1)
    write_psrfits(tmp_path / "beam.sf", observation)
    beam = (tmp_path / "beam.sf").read_bytes()
    portal.add("P268-2001MAY", {"raw/1.sf": beam, "raw/2.sf": beam, "notes.log": b"clear skies"})
    portal.on_tape.add("raw/2.sf")
    output = tmp_path / "stores"
    command = ["convert", "P268-2001MAY", "--portal-url", portal.url, "--output", str(output)]
    stores = [output / "P268-2001MAY" / "raw" / f"{n}.sf.zarr" for n in (1, 2)]

    assert main(command) == 1
    out, err = capsys.readouterr()
    assert out.split() == [str(stores[0])] and "failed raw/2.sf" in err

    portal.on_tape.clear()
    portal.bytes_sent = 0
    assert main(command) == 0
    assert portal.bytes_sent < 1.5 * len(beam)  # the first store was reused
    assert sorted(stores[0].parent.iterdir()) == stores  # and no download is left
    for store in stores:
        stored = open_observation(store).read(0, 32000).packed
        assert (stored == observation.read(0, 32000).packed).all()
