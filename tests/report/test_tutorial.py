import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from astropy.table import Table
from PIL import Image

from reprocess import query
from reprocess.catalog.query.api import query_records

ROOT = Path(__file__).parents[2]


def create_checkout(directory):
    """A directory in which `make setup` has nothing left to do: it borrows this environment."""
    scripts = Path(sys.executable).parent
    if not shutil.which("make") or not (scripts / "activate").exists():
        pytest.skip("the tutorial needs make and a virtual environment")
    shutil.copy(ROOT / "Makefile", directory)
    for name in ("pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, directory)
    (directory / ".venv").mkdir()
    (directory / ".venv" / "bin").symlink_to(scripts)
    (directory / ".venv" / "installed").touch()


def label_all_as_bursts(url):
    sync_url, actions = httpx.URL(url).copy_with(path="/sync"), []
    with httpx.Client(trust_env=False, timeout=60) as client:
        while True:
            body = {"page_id": "1", "actions": actions, "held": [], "passed": [], "watched": []}
            keys = client.post(sync_url, json=body).raise_for_status().json()["assigned"]
            if not keys:
                return
            actions = [{"record_id": key, "key": key, "label": "burst"} for key in keys]


def run_script(script, directory):
    """Type the commands into one shell, as a reader with no pulsar catalogue would."""
    overrides = ("PSRCAT_FILE", "MAKEFLAGS", "ARGS", "ARCHIVE", "CATALOG", "CLUSTER", "COLLECTION")
    env = {name: value for name, value in os.environ.items() if name not in overrides}
    with subprocess.Popen(
        ["bash", "-e", "-o", "pipefail", "-c", f"trap : INT\n{script}"],
        cwd=directory,
        env=env | {"XDG_CACHE_HOME": str(directory)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            for line in shell.stdout:
                print(line, end="")
                if line.startswith("http://127.0.0.1"):
                    label_all_as_bursts(line.strip())
                    os.killpg(shell.pid, signal.SIGINT)
            return shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.usefixtures("ctrl_c")
def test_tutorial_leads_to_a_figure_and_a_table(tmp_path, capsys):
    create_checkout(tmp_path)
    blocks = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text("utf-8"), re.S
    )
    assert run_script("".join(blocks), tmp_path) == 0

    catalog = tmp_path / "catalogs" / "output"
    assert [file["status"] for file in query_records(catalog, "FROM files")] == ["done"] * 39
    assert len(query_records(catalog, "FROM candidates WHERE reject_reason = 'multibeam'")) == 13
    repeater, pulsar, frb = query(catalog, "FROM sources ORDER BY dm").to_dict("records")
    assert [s["dm"] for s in (repeater, pulsar, frb)] == pytest.approx([311, 480, 743], abs=5)
    assert (repeater["n_events"], repeater["n_pointings"], frb["n_events"]) == (3, 2, 1)
    assert repeater["chance_anywhere"] < 1e-3

    (fitted,) = Table.read(tmp_path / "frb.vot")
    assert (fitted["label"], fitted["n_components"]) == ("burst", 1)
    assert fitted["dm_structure"] == pytest.approx(742, abs=3 * fitted["dm_structure_err"])
    assert fitted["fluence_jy_ms"] == pytest.approx(280, rel=0.3)
    assert fitted["fluence_fit_jy_ms"] == pytest.approx(8, rel=0.2)
    assert fitted.table["width_intrinsic_ms"].unit == "ms"
    assert f"${fitted['dm_structure']:.1f}$" in (tmp_path / "frb.tex").read_text()
    assert f"{fitted['toa_mjd']:.13f}" in (tmp_path / "frb.tim").read_text()
    assert (tmp_path / "frb-fit.pdf").read_bytes().startswith(b"%PDF")
    for name in ("frb", "frb-beams"):
        Image.open(tmp_path / f"{name}.png").verify()

    repeats, pulses = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        for name in ("frb-repeats.csv", "pulsar.csv")
    )
    assert [row["candidate_id"] for row in repeats] == [fitted["candidate_id"]]
    assert len(pulses) >= 1.5 * pulsar["n_events"]
    assert re.search(r"Period in .*: 0\.455", capsys.readouterr().out)
    assert (catalog / "report" / "index.html").exists()
