"""Simulated files stay out of results on real data, unless the user asks for them."""

import json
import xml.etree.ElementTree as ET

import pytest

import reprocess
from tests.catalog.factories import make_pointing, open_writer


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """One burst, one injection and half an hour of data in each of two collections."""
    path = tmp_path_factory.mktemp("mixed")
    writer = open_writer(path)
    for number, collection in enumerate(["real", "simulated"]):
        name, (file,), rows, injections, _ = make_pointing(number, beams=(1,), per_beam=1)
        file |= {
            "is_simulated": collection == "simulated",
            "freq_lo_mhz": 1230,
            "freq_hi_mhz": 1518,
        }
        writer.commit(collection, name, [file], rows.assign(accepted=True, dm=900.0), injections)
    return path


@pytest.mark.parametrize(
    ("options", "expected_ra_deg"),
    [([], [0]), (["--include-simulated"], [0, 10]), (["--collection", "simulated"], [10])],
)
def test_saved_queries_sources_and_completeness(mixed, command, options, expected_ra_deg):
    for selection in (["--saved", "new-frbs"], ["--sql", "FROM sources"]):
        out = command("query", "--catalog", mixed, "--format", "json", *selection, *options)[1]
        assert sorted(row["ra_deg"] for row in json.loads(out)) == expected_ra_deg
    out, count = command("completeness", "--catalog", mixed, *options)[1], len(expected_ra_deg)
    assert f"Searched {count / 2:g} beam hours" in out and f"Recovered {count} of {count}" in out


def test_filters_and_saved_queries_apply_to_events(mixed, command, tmp_path):
    (saved := tmp_path / "mine.sql").write_text("SELECT collection FROM events")
    for options in (["--saved", saved], ["--sql", saved.read_text(), "--until", 52000]):
        out = command("query", "--catalog", mixed, "--format", "csv", *options)[1]
        assert out.split() == ["collection", "real"]


def test_the_python_api(mixed):
    assert reprocess.query(mixed, saved="new-frbs")["collection"].tolist() == ["real"]
    assert len(reprocess.query(mixed, saved="new-frbs", include_simulated=True)) == 2
    assert len(reprocess.query(mixed, "FROM candidates")) == 2
    assert "new-frbs" in reprocess.list_saved_queries()
    assert {"query", "run", "open_catalog"} <= set(dir(reprocess))


@pytest.mark.parametrize(("collection", "role"), [("real", "observation"), ("simulated", "test")])
def test_the_role_of_a_voevent(mixed, command, collection, role):
    out = command("query", "--catalog", mixed, "--collection", collection, "--format", "voevent")[1]
    assert ET.fromstring(out).get("role") == role


def test_a_simulated_burst_gets_no_tns_report(mixed, command):
    status, out, err = command("query", "--catalog", mixed, "--format", "tns")
    assert (status, out) == (1, "") and "is simulated" in err
