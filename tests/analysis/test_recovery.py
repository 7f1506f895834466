import pytest

from reprocess.analysis.recovery import build_recovery_report
from tests.catalog.factories import open_writer
from tests.crossmatch.made_up import commit

POSITION = (283.021, -8.493)  # FRB 010621
START_MJD = 52081 + (13 * 3600 + 2 * 60 + 11.3 - 279.3) / 86400
REJECTED = {"accepted": False, "reject_reason": "classifier"}


@pytest.mark.parametrize(
    ("file", "position", "start_mjd", "time_s", "columns", "outcome"),
    [
        ("renamed.fil", POSITION, START_MJD, 279.9, {}, ": recovered at DM 748, S/N 10.0"),
        ("renamed.fil", (None, None), START_MJD, 279.9, {"beam": 10}, ": recovered"),
        ("raw/pm0141_017a1.sf.gz", POSITION, 50000.0, 279.9, {}, ": recovered"),
        ("PM0141_017A1.sf", POSITION, START_MJD, 279.9, REJECTED, "but rejected (classifier)"),
        ("PM0141_017A1.sf", POSITION, START_MJD, 900.0, {}, "NOT recovered in PM0141_017A1.sf"),
        ("PM0141_017A1.sf", POSITION, START_MJD, 279.9, {"dm": 300.0}, "NOT recovered"),
        ("PM0141_01711.sf", (283.0, -7.7), START_MJD, 279.9, {}, None),  # another beam
        ("later.sf", POSITION, START_MJD + 1, 279.9, {}, None),
    ],
)
def test_the_summary_line(tmp_path, file, position, start_mjd, time_s, columns, outcome):
    commit(open_writer(tmp_path), file, *position, [time_s], start_mjd, **{"dm": 748.0} | columns)
    lines = build_recovery_report(tmp_path)
    assert len(lines) == (outcome is not None)
    assert all(line.startswith("FRB 010621") and outcome in line for line in lines)


def test_a_file_with_no_candidates_and_a_burst_with_no_time(tmp_path):
    writer = open_writer(tmp_path)
    commit(writer, "SMC021_00861.sf", None, None, [])
    commit(writer, "PM0143_012D1.sf", 288.68, 2.437, [500], dm=43.0)
    lorimer, zhang = build_recovery_report(tmp_path)
    assert lorimer.startswith("FRB 010724") and "NOT recovered" in lorimer
    assert zhang.startswith("Zhang") and ": recovered" in zhang
