from dataclasses import replace

import pytest

from reprocess.catalog.query.sql import run_query
from reprocess.report.candidate import BeamSummary, load_candidates
from reprocess.report.figures.beam_map import build_beam_map


@pytest.mark.parametrize("headerless", [[], [BeamSummary(None, None, None, False, None, False)]])
def test_unreadable_beams_are_drawn_in_position(original, ids, headerless):
    (complete,) = run_query(original, lambda connection: load_candidates(connection, [ids["frb"]]))
    beams = headerless + [beam for beam in complete.beams if beam.number not in (1, 2, 9)]
    expected, actual = build_beam_map(complete), build_beam_map(replace(complete, beams=beams))
    assert [marker.number for marker in actual.markers if not marker.beam.is_searched] == [
        "1",
        "2",
        "9",
    ]
    for first, second in zip(expected.markers, actual.markers, strict=True):
        assert (second.x, second.y) == pytest.approx((first.x, first.y), abs=0.02)
