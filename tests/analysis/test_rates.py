"""Exposure and rates, against geometry and against simulated surveys."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.table import Table
from scipy.integrate import quad

from reprocess import measure_completeness, measure_exposure, measure_rate, query
from reprocess.analysis.rate import EventCounts, estimate_burst_count
from reprocess.analysis.sky_coverage import BeamIntervals, compute_coverage
from reprocess.catalog.query.flags import flag_files
from reprocess.core.projection import deproject_arcmin
from reprocess.telescope.beam_pattern import compute_airy_response
from reprocess.telescope.multibeam import compute_offset_arcmin
from tests.catalog.conftest import command  # noqa: F401
from tests.catalog.factories import SETTINGS, commit_beams, make_events, open_writer, set_label

FWHM_DEG = 14 / 60
HALF_POWER_DEG2 = np.pi * (FWHM_DEG / 2) ** 2
SKY_DEG2 = 41252.96


def get_exposure(path, fluence_jy_ms=2.0, **filters):
    (row,) = measure_exposure(path, [fluence_jy_ms], **filters).rows
    return row["hours"], row["beam_hours"], row["deg2_hours"] / HALF_POWER_DEG2


def test_one_beam(tmp_path):
    commit_beams(open_writer(tmp_path), "a", seconds_usable=1800)
    assert get_exposure(tmp_path) == pytest.approx((0.5, 0.5, 0.5), rel=1e-3)
    assert get_exposure(tmp_path, 0.99) == (0, 0, 0)
    rows = measure_exposure(tmp_path).rows
    assert (rows[0]["fluence_limit_jy_ms"], rows[0]["hours"]) == (1, 0.5)
    assert rows[-1]["deg2_hours"] == pytest.approx(0.5 * 4 * HALF_POWER_DEG2)
    whole_pattern = quad(lambda r: 8 * r * compute_airy_response(r) ** 1.5, 0, 10, limit=200)[0]
    rate = measure_rate(tmp_path, 1.0)
    assert rate.effective_deg2_hours == pytest.approx(0.5 * HALF_POWER_DEG2 * whole_pattern, 0.02)
    assert (rate.rate, rate.rate_lower) == (0, 0)
    expected_upper = -np.log(0.025) * SKY_DEG2 * 24 / rate.effective_deg2_hours
    assert rate.rate_upper == pytest.approx(expected_upper)


def test_a_cone_counts_the_sky_within_it(tmp_path):
    commit_beams(open_writer(tmp_path), "a")
    assert get_exposure(tmp_path, cone=(15, -40, 30)) == pytest.approx((1, 1, 1), rel=1e-3)
    assert get_exposure(tmp_path, cone=(10, 50, 90))[2] == pytest.approx(0.5, rel=0.01)
    half_power_point = (10, -40 + FWHM_DEG / 2, 1e-4)
    assert get_exposure(tmp_path, 1.95, cone=half_power_point) == (0, 0, 0)
    assert get_exposure(tmp_path, 2.05, cone=half_power_point)[:2] == (1, 1)
    assert not measure_exposure(tmp_path, cone=(10, -41, 0.5)).rows


def test_a_second_backend_counts_once_in_exposure_and_events(tmp_path):
    writer = open_writer(tmp_path)
    commit_beams(writer, "a", make_events(time_s=[100.0, 2000.0]))
    events = make_events(time_s=[200.1, 3000.0], dm=503.0)
    commit_beams(writer, "b", events, backend="BPSR", start_mjd=52000 + 0.5 / 24)
    commit_beams(writer, "copy", status="skipped", duplicate_of="C/a_1.sf")
    assert get_exposure(tmp_path) == pytest.approx((1.5, 1.5, 1.5), rel=1e-3)
    assert measure_rate(tmp_path).n_bursts == 3


@pytest.mark.parametrize("cone", [None, (0.1, 0.05, 0.15)])
def test_overlapping_beams_agree_with_a_grid(cone):
    rng = np.random.default_rng(1)
    ra_deg, dec_deg = rng.uniform(-0.2, 0.2, (2, 8))
    start_s, length_s = 600.0 * rng.integers([[0], [1]], 4, (2, 8))
    fwhm_deg, limits = rng.uniform(0.15, 0.3, 8), rng.uniform(1, 3, 8)
    beams = BeamIntervals(start_s, length_s, length_s, ra_deg, dec_deg, fwhm_deg, limits)
    coverage, step_deg = compute_coverage(beams, cone), 0.005
    x, y = np.mgrid[-0.5:0.5:step_deg, -0.5:0.5:step_deg].reshape(2, -1, 1)
    offsets = np.hypot(x - ra_deg, y - dec_deg) / fwhm_deg
    is_covered = (offsets < 1) & (np.hypot(x - cone[0], y - cone[1]) < cone[2] if cone else True)
    times_s = np.arange(300, 3600, 600)[:, None, None]
    is_covered = is_covered & (start_s < times_s) & (times_s < start_s + length_s)
    depths = np.where(is_covered, limits / compute_airy_response(offsets), np.inf).min(axis=-1)
    cell = step_deg**2 / 6
    for fluence in (3, 10, 1000):
        expected = cell * (depths <= fluence).sum()
        assert coverage.compute_deg2_hours(fluence) == pytest.approx(expected, rel=0.02)
        assert coverage.compute_hours(fluence) == pytest.approx(
            (depths <= fluence).any(1).sum() / 6
        )
    expected = cell * ((depths / 2) ** -1.5).sum()
    assert coverage.compute_effective_deg2_hours(2, -1.5) == pytest.approx(expected, rel=0.02)


def test_excluded_data_leaves_events_and_exposure_together(tmp_path, command):  # noqa: F811
    writer = open_writer(tmp_path)
    files = {
        "good": {},
        "unlocated": {"ra_deg": None, "dec_deg": None, "start_mjd": None},
        "unusable": {"quality": "unusable"},
        "old": {"quality": None, "fluence_limit_jy_ms": None, "seconds_background": None},
        "receiver": {"fluence_limit_jy_ms": None},
        "flagged": {},
        "simulated": {"is_simulated": True},
    }
    for index, (name, file) in enumerate(files.items()):
        events = make_events(time_s=[100.0, 1000.0, 3000.0])
        commit_beams(writer, name, events, **{"start_mjd": 52000.0 + index} | file)
    flag_files(tmp_path, "flagged_*", "all")
    flag_files(tmp_path, "good_*", "first", from_s=600, to_s=1800)
    flag_files(tmp_path, "good_*", "overlapping", from_s=1200, to_s=2400)
    rate = measure_rate(tmp_path)
    assert (rate.n_bursts, rate.hours, rate.n_files_omitted) == (5, pytest.approx(1.5), 4)
    assert get_exposure(tmp_path)[0] == pytest.approx(1.5)
    rate = measure_rate(tmp_path, since="2001-04-01T00:45")
    assert (rate.n_bursts, rate.hours) == (1, pytest.approx(0.25))
    assert measure_rate(tmp_path, cone=(10, -40, 0.01), collection="C").n_bursts == 2
    status, out, err = command("rate", "--catalog", tmp_path, "--file", "old_*")
    assert (status, out) == (1, "") and "format 1, with no limit or background: 1" in err


def test_which_events_count_and_what_labels_change(tmp_path):
    events = make_events(
        snr=[30, 25, 20, 15, 12, 10, 8],
        dm=[500.0] * 6 + [60.0],
        known_source=["FRB 010724", "J0045-7319", *[None] * 5],
    )
    background = make_events(snr=[8, 9, 9, 9], dm=[500.0] * 3 + [60.0], accepted=[1, 1, 0, 1])
    writer = open_writer(tmp_path, SETTINGS | {"snr_min": 7.0})
    commit_beams(writer, "a", events, background.astype({"accepted": bool}))
    rate, bright = measure_rate(tmp_path), measure_rate(tmp_path, min_snr=14)
    assert (rate.n_bursts, rate.false_events, bright.n_bursts, bright.false_events) == (5, 2, 3, 0)
    assert rate.effective_deg2_hours == pytest.approx(bright.effective_deg2_hours * 2**1.5)
    ids = query(tmp_path, "FROM events ORDER BY snr DESC")["candidate_id"]
    set_label(tmp_path, ids[5], "noise")
    assert measure_rate(tmp_path).rate == pytest.approx(rate.rate)
    for index in (0, 2, 3, 4):
        set_label(tmp_path, ids[index], "burst")
    reviewed = measure_rate(tmp_path)
    assert (reviewed.n_confirmed, reviewed.false_events) == (4, 0)
    limits = np.array([reviewed.rate_lower, reviewed.rate_upper]) * 4 / reviewed.rate
    assert limits == pytest.approx([1.090, 10.24], rel=1e-3)  # Gehrels 1986


@pytest.mark.parametrize("confidence", [0.68, 0.95])
@pytest.mark.parametrize(
    ("burst_mean", "false_mean", "scale"),
    [(2, 0, 10), (30, 0, 1), (5, 5, 1), (40, 30, 10), (0, 20, 10)],
)
def test_the_interval_covers_the_true_count(confidence, burst_mean, false_mean, scale):
    draws = np.random.default_rng(2).poisson(
        [burst_mean + false_mean, false_mean / scale], (2000, 2)
    )
    counts = (EventCounts(0, count, 0, [(scale, background)]) for count, background in draws)
    lower, upper = np.transpose([estimate_burst_count(each, confidence)[2:] for each in counts])
    coverage = np.mean((lower <= burst_mean) & (burst_mean <= upper))
    assert coverage > confidence - 0.02
    if burst_mean >= 30:  # with fewer, the discrete counts make any valid interval conservative
        assert coverage < confidence + 0.4 * (1 - confidence)


def commit_survey(writer, name, rng, rate):
    """An hour of 13 beams, two of them bad, with bursts drawn at random on the sky."""
    centres = np.array([compute_offset_arcmin(beam) for beam in range(1, 14)])
    widths = np.repeat([14.0, 14.1, 14.5], [1, 6, 6])
    limits, usable = rng.uniform(1, 1.6, 13), rng.uniform(0.7, 1, 13)
    degraded, unusable = rng.choice(13, 2, replace=False)
    limits[degraded] *= 4
    count = rng.poisson(rate * 2**1.5 * 9 / SKY_DEG2 / 24)  # above 1 Jy ms, in 9 square degrees
    positions = rng.uniform(-90, 90, (count, 2)) @ [[1], [1j]]
    fluences = rng.random((count, 1)) ** (-1 / 1.5)
    signals = fluences * compute_airy_response(abs(positions - centres) / widths) / limits
    signals *= (rng.random(signals.shape) < usable) & (np.arange(13) != unusable)
    detected = signals.argmax(axis=1)[signals.max(axis=1) > 1]

    def draw_events(false_mean, bursts=()):
        storm = [unusable] * rng.poisson(5 * false_mean)
        beams = np.array([*bursts, *rng.integers(13, size=rng.poisson(false_mean)), *storm], int)
        return make_events(beam=beams + 1, time_s=rng.uniform(0, 3600, len(beams)))

    files = pd.DataFrame({"fluence_limit_jy_ms": limits, "seconds_usable": 3600 * usable})
    files["ra_deg"], files["dec_deg"] = deproject_arcmin(centres, 10, -40)
    files["quality"] = np.where(files.index == unusable, "unusable", "good")
    events, background = draw_events(12, detected), draw_events(3)
    beams = files.to_dict("records")
    commit_beams(writer, name, events, background, beams, seconds_background=900)


@pytest.mark.parametrize("survey_count", [12, pytest.param(300, marks=pytest.mark.long)])
def test_simulated_surveys_recover_the_rate(tmp_path, survey_count):
    rng, true_rate, confidence, results = np.random.default_rng(3), 5e7, 0.68, []
    for index in range(survey_count):
        commit_survey(open_writer(tmp_path / str(index)), "a", rng, true_rate)
        results.append(measure_rate(tmp_path / str(index), confidence=confidence))
    ratios = np.array([result.rate for result in results]) / true_rate
    coverage = np.mean([result.rate_lower <= true_rate <= result.rate_upper for result in results])
    print(f"mean ratio {ratios.mean():.3f}, scatter {ratios.std():.3f}, coverage {coverage:.3f}")
    scatter = np.sqrt(38 + 11 + 4 * 11) / 38  # Poisson: bursts, false events, and the background
    assert ratios.mean() == pytest.approx(1, abs=0.01 + 3 * scatter / survey_count**0.5)
    assert coverage == pytest.approx(confidence, abs=3 * 0.47 / survey_count**0.5)


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """A small catalogue at the default path."""
    monkeypatch.chdir(tmp_path)
    writer = open_writer("catalogs/output", SETTINGS | {"snr_min": 7.0})
    commit_survey(writer, "PM0141", np.random.default_rng(4), 5e7)
    injections = pd.DataFrame(
        {"file": "i.sf", "time_s": [1, 2, 3, 4, 5], "dm": 500.0, "snr_ideal": [4, 20, 20, 9, 9]}
        | {"fluence_jy_ms": [4, 4, 4, None, 4], "beam_response": [0.1, 1, 0.9, None, 1]}
        | {"recovered": [False, True, True, True, None], "lost_at": ["search", *[None] * 4]}
    )
    writer.commit("P268-2001MAY", "i", [{"file": "i.sf", "status": "done"}], None, injections)
    return Path("catalogs/output")


def test_completeness_against_fluence(survey, command):  # noqa: F811
    curve = measure_completeness(survey).curves["fluence_jy_ms"]
    assert [(each.low, each.n, each.fraction) for each in curve] == [(0.3, 1, 0), (3, 2, 1)]
    flag_files(survey, "i.sf", "radar", to_s=1.5)
    _, out, err = command("completeness", "--format", "json")
    assert [row["n_injected"] for row in json.loads(out) if row["axis"] == "fluence_jy_ms"] == [2]
    assert "left out of that curve: 1" in err


def test_exports_have_values_and_units(survey, command):  # noqa: F811
    for name in ("exposure.fits", "rate.vot"):
        assert command(Path(name).stem, "--output", name)[0] == 0
    exposure, rate = Table.read("exposure.fits"), Table.read("rate.vot")
    assert exposure["deg2_hours"].unit == units.deg**2 * units.h
    assert exposure["hours"].tolist() == [row["hours"] for row in measure_exposure(survey).rows]
    assert rate["rate"].quantity[0].to_value("1/d") == pytest.approx(measure_rate(survey).rate)


def test_the_documented_commands(survey, command):  # noqa: F811
    page = (Path(__file__).parents[2] / "docs/rates.md").read_text()
    lines = re.findall(r"^reprocess (?!run |review)(.*)", page, re.MULTILINE)
    assert len(lines) > 8
    for line in lines:
        status, _, err = command(*shlex.split(line, comments=True))
        assert status == 0, (line, err)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    for name in re.findall(r"--(?:plot|output) (\w+\.\w+)", page):
        assert Path(name).stat().st_size


def test_format_1_has_no_exposure(tmp_path, command):  # noqa: F811
    catalog = shutil.copytree(Path(__file__).parents[1] / "catalog/format1", tmp_path / "old")
    status, out, _ = command("exposure", "--catalog", catalog)
    assert status == 0 and "No selected data" in out and "format 1" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("rate --slope 1.5", "Euclidean"),
        ("rate --confidence 95", "confidence"),
        ("rate --fluence 0", "positive"),
        ("rate --min-probability 0", "--min-probability"),
        ("rate --output rate.voevent", "lists bursts"),
        ("exposure --fluence nan", "positive"),
        ("exposure --plot figure.jpg", ".png"),
        ("completeness --plot catalogs/output/parts/a.png", "storage"),
    ],
)
def test_invalid_options(survey, command, options, message):  # noqa: F811
    status, _, err = command(*options.split())
    assert status == 1 and message in err
