"""Background, injections and quality through the driver, on seven beams of one pointing."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import reprocess
from reprocess.catalog.storage import layout, provenance
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.errors import ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.inference.model import Model, load_model
from reprocess.pipeline.rescore import rescore_catalog
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.noise import simulate
from tests.pipeline.inline import run_inline

OPTIONS = {"background_fraction": 1, "inject_fraction": 1, "dm_max": 1000, "width_max_ms": 30}
BRIGHT = Burst(time_s=1.0, dm=200.0, width_ms=4.0, fluence_jy_ms=30.0)
# These rise in frequency, so that only the reversed search can find them.
RISING = Burst(time_s=4.0, dm=150.0, width_ms=4.0, snr=25.0)
RISING_IN_ALL_BEAMS = replace(RISING, time_s=6.5, snr=14.0)


def write_beam(path, header, falling, rising):
    mirrored = replace(header, freqs_mhz=header.freqs_mhz[::-1])
    packed = simulate(mirrored, header.beam, bursts=rising).read(0, header.n_samples).packed
    write_psrfits(path, InjectedObservation(InMemoryObservation(header, packed), falling))


@pytest.fixture(scope="module")
def beams(tmp_path_factory):
    directory = tmp_path_factory.mktemp("beams")
    for header in backends.multibeam(backends.survey(8.192, tsamp_s=1e-3))[:7]:
        falling, rising = ([BRIGHT], [RISING]) if header.beam == 1 else ([], [])
        write_beam(directory / f"{header.beam}.sf", header, falling, [*rising, RISING_IN_ALL_BEAMS])
    return directory


@pytest.fixture(scope="module")
def searched(beams, tmp_path_factory):
    catalog = tmp_path_factory.mktemp("catalog")
    assert run_inline(beams, catalog=catalog, **OPTIONS).ok
    return catalog


@pytest.fixture
def catalog(searched, tmp_path):
    return shutil.copytree(searched, tmp_path / "catalog")


def test_reversed_events_pass_through_selection_into_background_alone(searched):
    background = reprocess.query(searched, "FROM background WHERE snr > 9 ORDER BY time_s")
    assert background.time_s.tolist() == pytest.approx([4.0, 6.5], abs=0.01)  # BRIGHT is masked
    assert background.reject_reason.fillna("").tolist() == ["", "multibeam"]
    assert background.snr_other_beams[0] < 4 and background.has_pictures[0]
    accepted = reprocess.query(searched, "FROM candidates WHERE accepted")
    assert accepted.time_s.tolist() == pytest.approx([1.0], abs=0.01)


def test_files_say_how_much_was_searched_and_how_deep(searched):
    files = reprocess.query(searched, "FROM files ORDER BY beam")
    assert 7 < files.seconds_background[0] < 7.9  # less the time of BRIGHT
    assert files.seconds_background[1:].to_numpy() == pytest.approx(8.192, rel=0.01)
    assert (files.quality == "good").all()
    # The radiometer equation gives 1.22 for beam 1, before the correlation between channels.
    assert files.fluence_limit_jy_ms.between(1.2, 1.7).all()


def test_injections_have_a_fluence_a_position_and_pictures(searched):
    rows = reprocess.query(searched, "FROM injections")
    assert rows.groupby("beam").size().tolist() == [3] * 7
    assert rows[["fluence_jy_ms", "ra_deg", "dec_deg"]].notna().all(axis=None)
    assert rows.recovered[rows.snr_ideal > 15].mean() > 0.7
    assert not rows.recovered[rows.snr_ideal < 4].any()
    found = rows[rows.recovered]
    assert (found.found_time_s - found.time_s).abs().max() < 0.1
    pictures = load_pictures(searched, found.to_dict("records"), "injection_id")
    assert len(pictures) == len(found) and all("beam_snr" in each for each in pictures.values())


def test_a_late_beam_keeps_the_others_background_and_injections(beams, searched, tmp_path):
    run_inline(beams, catalog=tmp_path, include="[1-6].sf", **OPTIONS)
    injections_sql = "SELECT * EXCLUDE (run_id) FROM injections WHERE beam < 7 ORDER BY ALL"
    injections = reprocess.query(tmp_path, injections_sql)
    assert run_inline(beams, catalog=tmp_path, **OPTIONS).n_done == 1
    pd.testing.assert_frame_equal(reprocess.query(tmp_path, injections_sql), injections)
    assert len(reprocess.query(tmp_path, "FROM injections WHERE beam = 7")) == 3
    sql = "SELECT * EXCLUDE (run_id) FROM background ORDER BY candidate_id"
    pd.testing.assert_frame_equal(reprocess.query(tmp_path, sql), reprocess.query(searched, sql))


def test_the_summary_gives_depth_and_false_alarms(beams, catalog):
    summary = run_inline(beams, catalog=catalog, **OPTIONS)
    assert [event["file"] for event in summary.best] == ["1.sf"]
    assert "Usable data: 57.3 s, to a median fluence limit of 1." in str(summary)
    assert "expected_false_alarms" in str(summary) and "poor quality" not in str(summary)


def test_rescoring_reaches_background_and_injections(catalog, monkeypatch):
    sql = """SELECT (SELECT count(*) FROM background WHERE accepted),
        (SELECT count(*) FROM injections WHERE recovered)"""
    before = reprocess.query(catalog, sql).iloc[0].tolist()
    with monkeypatch.context() as patch:
        patch.setattr(Model, "compute_probability", lambda _, rows, __: np.zeros(len(rows)))
        rescore_catalog(catalog, load_model())
    assert min(before) > 0 and reprocess.query(catalog, sql).iloc[0].tolist() == [0, 0]
    rescore_catalog(catalog, load_model())
    assert reprocess.query(catalog, sql).iloc[0].tolist() == before


def test_new_shipped_weights_resume_a_catalogue_and_outdate_its_results(
    beams, catalog, monkeypatch
):
    for digest in ("second", "third"):
        monkeypatch.setattr(load_model(), "digest", digest)
        summary = run_inline(beams, catalog=catalog, **OPTIONS)
        assert (summary.n_done, summary.n_earlier, summary.n_outdated) == (0, 7, 7)


def test_a_users_model_stays_binding(beams, catalog):
    settings = layout.read_description(catalog)["settings"] | {"weights": "mine"}
    layout.update_description(catalog, settings=settings)
    provenance.record_run(catalog, settings | {"model": "mine.npz"}, weights="mine")
    with pytest.raises(ReprocessError, match='weights was "mine"'):
        run_inline(beams, catalog=catalog, **OPTIONS)
