import random
from dataclasses import replace

from reprocess.archive.pointings import group_pointings
from reprocess.archive.settings import ArchiveSettings
from reprocess.archive.sources import resolve_sources
from reprocess.simulate.backends import survey

BASE = replace(survey(10), telescope="Parkes", backend="FB_1BIT", start_day=52081)


def make_header(beam, start_s=0.0, **changes):
    return replace(BASE, beam=beam, start_s=start_s, **changes)


def group_beams(headers):
    return [pointing.beams for pointing in group_pointings(headers)]


def test_beams_are_grouped_by_headers_not_names():
    headers = {"x1": make_header(2, 100.6), "z": make_header(1, 100.0), "x2": make_header(1, 300.0)}
    headers["x3"] = make_header(3, 100.0, backend="BPSR")
    assert {p.name: p.files for p in group_pointings(headers)} == {
        "2001-06-21T00:01:40_PARKES_FB_1BIT": ["z", "x1"],
        "2001-06-21T00:01:40_PARKES_BPSR": ["x3"],
        "2001-06-21T00:05:00_PARKES_FB_1BIT": ["x2"],
    }


def test_a_pointing_can_span_midnight():
    headers = {"a": make_header(1, 86399.8), "b": make_header(2, 0.2, start_day=52082)}
    assert group_beams(headers) == [(("a",), ("b",))]


def test_a_split_observation_is_one_beam_and_a_gap_ends_it():
    headers = {f"{b}-{9 - i}": make_header(b, 10.0 * i) for b in (1, 2) for i in (0, 1, 2)}
    headers["later"] = make_header(1, 30.5)
    assert group_beams(headers) == [(("1-9", "1-8", "1-7"), ("2-9", "2-8", "2-7")), (("later",),)]


def test_a_copy_is_not_a_second_beam():
    names = [(f"{directory}/{b}-{i}", b, i) for directory in "xy" for b in (1, 2) for i in (0, 1)]
    pointings = group_pointings({name: make_header(b, 10.0 * i) for name, b, i in names})
    assert sorted(p.files for p in pointings) == [
        [f"{directory}/{name}" for name in ("1-0", "1-1", "2-0", "2-1")] for directory in "xy"
    ]


def test_a_modified_copy_does_not_split_beams_in_two_directories():
    headers = {"x/1": make_header(1), "y/2": make_header(2), "copy/1": make_header(1)}
    pointings = group_pointings(headers, preferred={"x/1", "y/2"})
    assert sorted(p.files for p in pointings) == [["copy/1"], ["x/1", "y/2"]]


def test_files_with_no_date_are_not_taken_as_simultaneous():
    headers = {"a": make_header(1, start_day=0), "b": make_header(2, start_day=0)}
    assert len(group_pointings(headers)) == 2


def test_any_files_in_any_order_fall_into_the_same_distinct_pointings():
    rng = random.Random(3)
    for _ in range(40):
        items = [
            (
                f"{rng.choice('xy')}/{i}",
                make_header(rng.randint(1, 4), rng.choice([0, 0.7, 1.4, 10, 20])),
            )
            for i in range(rng.randint(1, 25))
        ]
        headers = dict(items)
        pointings = group_pointings(headers)
        assert pointings == group_pointings(dict(rng.sample(items, len(items))))
        assert sorted(name for p in pointings for name in p.files) == sorted(headers)
        assert len({p.name for p in pointings}) == len(pointings)
        assert all(len({headers[b[0]].beam for b in p.beams}) == len(p.beams) for p in pointings)


def test_real_beams_with_no_number(real_data):
    askap, uwl = resolve_sources([real_data / "askap", real_data / "parkes-uwl"], ArchiveSettings())
    assert (("28.fil",), ("29.fil",)) in group_beams(
        {e.name: askap.read_header(e) for e in askap.list_entries()}
    )
    assert all(
        len(b) == 1 for b in group_beams({e.name: uwl.read_header(e) for e in uwl.list_entries()})
    )
