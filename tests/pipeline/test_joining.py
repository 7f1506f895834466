"""Beams and consecutive files are joined, whichever runs and collections they come in."""

import shutil

import pandas as pd
import pytest

import reprocess
from reprocess.formats.memory import ObservationSlice
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.settings import FormatSettings
from reprocess.pipeline import pointing
from reprocess.simulate.burst import Burst
from tests.archive.conftest import portal  # noqa: F401
from tests.pipeline import sample_collection
from tests.pipeline.inline import run_inline

# Equally bright in beams on opposite sides of the receiver, as a peryton is.
INTERFERENCE = Burst(time_s=1.0, dm=380.0, width_ms=8.0, snr=25)
ACROSS_FILES = Burst(time_s=sample_collection.SPLIT_S - 0.1, dm=300.0, width_ms=3.0, snr=30)
# Not `candidate_id`, which a burst keeps from the first, partial search of its beam.
COMPARED = """SELECT file, pointing, time_s, dm, snr, n_beams, is_primary, accepted, reject_reason,
    probability, has_pictures FROM candidates ORDER BY file, time_s"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("split")
    for name in "AB":
        (root / name).mkdir()
    for name, beam in [("A", 8), ("B", 10), ("B", 12)]:
        sample_collection.write_beam(root / name / f"{beam}.sf", 0, beam, [INTERFERENCE])
    observation = sample_collection.simulate_beam(1, 1, [ACROSS_FILES])
    half = observation.header.n_samples // 2
    write_psrfits(root / "A/first.sf", ObservationSlice(observation, 0, half))
    write_psrfits(root / "B/second.sf", ObservationSlice(observation, half, half))
    return root


@pytest.fixture(scope="module")
def expected(template, tmp_path_factory):
    """The candidates of one run on both collections."""
    catalog = tmp_path_factory.mktemp("expected")
    assert run_inline("all", archive=template, catalog=catalog).ok
    return reprocess.query(catalog, COMPARED)


@pytest.fixture
def archive(template, tmp_path):
    return shutil.copytree(template, tmp_path / "archive")


def assert_joined(catalog):
    rows = reprocess.query(catalog, "FROM candidates WHERE snr > 12")
    interference = rows[rows.beam > 1]
    assert interference.reject_reason.tolist() == ["multibeam"] * 3
    assert (interference.event_id.nunique(), interference.pointing.nunique()) == (1, 1)
    (burst,) = rows[rows.beam == 1].itertuples()
    assert burst.accepted
    assert burst.snr == pytest.approx(ACROSS_FILES.snr, rel=0.15)
    seconds = reprocess.query(catalog, "FROM files").seconds_searched.sum()
    assert seconds == pytest.approx(8 * sample_collection.SPLIT_S)


@pytest.mark.parametrize("order", ["AB", "BA"])
def test_collections_are_joined_in_either_order(archive, expected, tmp_path, order):
    for name in order:
        run_inline(name, archive=archive, catalog=tmp_path / "out")
    assert_joined(tmp_path / "out")
    pd.testing.assert_frame_equal(reprocess.query(tmp_path / "out", COMPARED), expected)
    assert run_inline("all", archive=archive, catalog=tmp_path / "out").n_earlier == 5


def test_the_portals_collections_are_joined_with_no_stores_left(portal, template, tmp_path):  # noqa: F811
    names = {"A": "P1-2001MAYT", "B": "P1-2001MAYT_02"}
    for directory, name in names.items():
        portal.add(
            name, {path.name: path.read_bytes() for path in (template / directory).iterdir()}
        )
    options = {"portal_url": portal.url, "catalog": tmp_path / "out", "scratch_limit": "0"}
    run_inline(names["B"], **options)
    run_inline("P1-2001MAY", **options)
    assert_joined(tmp_path / "out")

    # The first stamp, which format 1 lacks, is only recorded. A later one marks a replacement.
    portal.last_updated["8.sf"] = 1
    assert run_inline("P1-2001MAY", **options).n_done == 0
    sample_collection.write_beam(tmp_path / "new.sf", 0, 8, [INTERFERENCE, sample_collection.LATE])
    assert (tmp_path / "new.sf").stat().st_size == len(portal.files[1000]["8.sf"])
    portal.files[1000]["8.sf"], portal.last_updated["8.sf"] = (tmp_path / "new.sf").read_bytes(), 2
    summary = run_inline("P1-2001MAY", **options)
    assert (summary.n_done, summary.n_accepted) == (1, 1)


def test_searching_one_beam_again_uses_the_others_stored_results(archive, tmp_path):
    options = {"archive": archive, "catalog": tmp_path / "out", "scratch_limit": "0"}
    run_inline("all", **options)
    shutil.rmtree(archive / "B")
    sample_collection.write_beam(archive / "A/8.sf", 0, 8, [INTERFERENCE, sample_collection.LATE])
    summary = run_inline("A", **options)
    assert (summary.n_done, summary.n_accepted) == (1, 1)
    rows = reprocess.query(tmp_path / "out", "FROM candidates WHERE dm > 350 AND snr > 12")
    assert rows.reject_reason.tolist() == ["multibeam"] * 3


def test_selection_sees_every_beams_header_and_remaining_samples(archive, tmp_path, monkeypatch):
    options = {"archive": archive, "catalog": tmp_path / "out", "include": "8.sf,1?.sf"}
    run_inline("B", **options)
    (archive / "B/10.sf").unlink()  # its store remains
    (archive / "B/12.sf").unlink()
    shutil.rmtree(*(tmp_path / "out").glob("zarr/B/12*.zarr"))
    seen, selector_class = {}, pointing.PointingSelector

    def record_beams(beams, *arguments):
        for beam in beams:
            samples = beam.open_samples(FormatSettings())
            seen[beam.header.beam] = samples and samples.header.beam
        return selector_class(beams, *arguments)

    monkeypatch.setattr(pointing, "PointingSelector", record_beams)
    run_inline("A", **options)
    assert seen == {8: 8, 10: 10, 12: None}
