import duckdb
import numpy as np
import pandas as pd
import pytest

from reprocess import query
from reprocess.analysis.period import find_period
from reprocess.analysis.sources import create_source_views
from tests.catalog.factories import open_writer
from tests.crossmatch.made_up import commit, pulses


def simulate_pulse_times(rng, period_s, n, outlier_count=0):
    """`n` pulses in 35 minutes, with a jitter of 0.5% of a turn."""
    turns = rng.choice(int(2100 / period_s), n, replace=False) + rng.normal(0, 0.005, n)
    return np.concatenate([3.21 + turns * period_s, rng.uniform(0, 2100, outlier_count)])


@pytest.mark.parametrize(
    ("period_s", "n", "outlier_count"),
    [(4.263, 6, 0), (0.7312, 8, 0), (1.4, 12, 3), (11.9, 7, 1), (0.08933, 5000, 50)],
)
def test_a_period_is_found_and_is_no_harmonic(period_s, n, outlier_count):
    found = find_period(
        simulate_pulse_times(np.random.default_rng(6), period_s, n, outlier_count), 0.002
    )
    assert abs(found.period_s - period_s) < 4 * found.err_s < 1e-3 * period_s


def test_random_times_and_clumps_have_no_period():
    rng = np.random.default_rng(7)
    trains = [rng.uniform(0, 200, rng.integers(1, 30)) for _ in range(100)]
    assert sum(find_period(times_s, 0.01) is not None for times_s in trains) <= 2
    assert find_period(np.array([10, 10.013, 10.045, 10.1, 500, 500.02, 500.09]), 0.002) is None
    assert find_period(5 + 1e-6 * np.arange(6), 0.002) is None


def test_sources_across_pointings_and_collections(tmp_path):
    writer = open_writer(tmp_path)
    assert query(tmp_path, "FROM sources").empty
    times_s = simulate_pulse_times(np.random.default_rng(8), 2.5, 9)
    commit(writer, "rrat1", 359.95, -20.0, times_s, dm=np.linspace(148, 152, 9))
    commit(writer, "rrat2", 0.1, -20.1, [5], 54000.0, "P2", dm=151.0, snr=30.0)
    commit(writer, "other dm", 0.1, -20.1, [5], dm=600.0)
    commit(writer, "other position", 0.1, -21.0, [5], dm=150.0)
    commit(writer, "rejected", 0.1, -20.1, [5], dm=150.0, accepted=False)
    commit(writer, "nowhere", None, None, [5], dm=150.0)
    commit(writer, "two rows", 50.0, 0.0, [5, 5.01], dm=900.0, event=0, is_primary=[True, False])
    for dec_deg in (-45.0, -44.0):
        commit(writer, f"vela{dec_deg}", 128.8, dec_deg, [5], dm=68.0, known_source="J0835-4510")
    sources = query(tmp_path, "FROM sources")
    assert sources.n_events.tolist() == [10, 2, 1, 1, 1, 1]
    rrat = sources.iloc[0]
    assert (rrat.n_pointings, rrat.n_collections, rrat.dm, rrat.snr_max) == (2, 2, 151, 30)
    assert rrat.period_s == pytest.approx(2.5, rel=1e-4)
    assert rrat.chance < rrat.chance_anywhere < 1e-9
    assert sources.known_source[1] == "J0835-4510"
    assert sources[["chance", "period_s"]][2:].isna().all(axis=None)
    members = query(tmp_path, "SELECT count(*) AS n FROM source_members GROUP BY source_id")
    assert sorted(members.n) == [1, 1, 1, 2, 2, 10]


def test_pulses_of_a_file_with_no_position_still_join(tmp_path):
    times_s = simulate_pulse_times(np.random.default_rng(9), 1.25, 12)
    writer = open_writer(tmp_path)
    commit(writer, "a.fil", None, None, times_s)
    commit(writer, "b.fil", None, None, [5])
    sources = query(tmp_path, "FROM sources")
    assert sources.n_events.tolist() == [12, 1]
    assert sources.period_s[0] == pytest.approx(1.25, rel=1e-4)


def simulate_unrelated_sources(rng, n):
    """The sources in a tiled survey of 10,000 beams whose `n` events have nothing in common."""
    ra_deg, dec_deg = np.mgrid[0:100, -50:50].reshape(2, -1) * 0.24
    files = pd.DataFrame({"ra_deg": ra_deg, "dec_deg": dec_deg, "seconds_searched": 2100.0})
    beam = rng.integers(len(files), size=n)
    names = {"candidate_id": np.arange(n).astype(str), "event_id": np.arange(n).astype(str)}
    candidates = pulses(
        **names,
        dm=np.exp(rng.uniform(np.log(20), np.log(5000), n)),
        snr=7 + rng.exponential(1, n),
        ra_deg=ra_deg[beam],
        dec_deg=dec_deg[beam],
    ).assign(collection="P1", file="", pointing=beam.astype(str), accepted=True, known_source=None)
    candidates[["gl_deg", "gb_deg", "dm_galactic", "pos_err_deg"]] = 7 / 60
    events = candidates.assign(
        selected=True,
        beam_ra_deg=candidates["ra_deg"],
        beam_dec_deg=candidates["dec_deg"],
        beam_radius_deg=7 / 60,
    )
    with duckdb.connect() as connection:
        connection.register("_files", files)
        connection.register("candidates", candidates)
        connection.register("_events", events)
        create_source_views(connection)
        return connection.execute("FROM sources").df()


@pytest.mark.parametrize("n_events", [5000, 100_000])
def test_the_chance_is_calibrated_among_unrelated_events(n_events):
    sources = simulate_unrelated_sources(np.random.default_rng(10), n_events)
    pairs = sources[sources.n_events == 2]
    assert (sources.n_events > 1).mean() == pytest.approx(pairs.chance.mean(), rel=0.5)
    assert (sources.chance < 0.01).mean() < 0.01
    assert sources.chance_anywhere.min() > 0.01


@pytest.mark.long
def test_how_often_a_period_is_found_correctly():
    rng = np.random.default_rng(11)
    for n, min_correct in [(5, 5), (6, 50), (8, 95), (20, 98)]:
        periods_s = np.exp(rng.uniform(np.log(0.3), np.log(8), 100))
        found = [
            find_period(simulate_pulse_times(rng, period_s, n), 0.005) for period_s in periods_s
        ]
        ratios = np.array([f.period_s / p for f, p in zip(found, periods_s, strict=True) if f])
        correct_count = np.sum(abs(ratios - 1) < 1e-3)
        false_count = sum(
            find_period(rng.uniform(0, 2100, n), 0.005) is not None for _ in range(100)
        )
        print(f"{n} pulses: {correct_count} of {len(ratios)} correct; {false_count} false")
        assert ratios == pytest.approx(np.rint(ratios), rel=1e-3)
        assert correct_count >= min_correct
        assert false_count <= 3
