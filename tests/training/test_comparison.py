import numpy as np
import pytest

from reprocess.training.comparison import OperatingCurve, format_comparison

INJECTIONS = np.array([0.99, 0.9, 0.8, 0.6, 0.2])
OLD = OperatingCurve(INJECTIONS, np.array([0.95, 0.7, 0.55, 0.1]))


def test_false_events_are_counted_at_the_cut_that_gives_each_recall():
    assert (OLD.recall, OLD.false_count) == (0.8, 3)
    recalls = (0, 0.2, 0.3, 0.6, 0.8, 1)
    assert [OLD.count_false_at(recall) for recall in recalls] == [0, 0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("injections", "background", "is_worse"),
    [
        (INJECTIONS, OLD.background, False),
        (INJECTIONS, [0.95, 0.1, 0.1, 0.1], False),
        (INJECTIONS, [0.95, 0.7, 0.55, 0.51], True),
        ([0.99, 0.9, 0.8, 0.4, 0.2], OLD.background, True),
        ([0.99, 0.9, 0.8, 0.4, 0.2], [0.3, 0.1, 0.1, 0.1], False),  # a trade along a better curve
        (INJECTIONS / 100, [0.4, 0.4, 0.4, 0.4], True),  # rejects everything
    ],
)
def test_a_worse_model_is_reported(injections, background, is_worse):
    new = OperatingCurve(np.array(injections), np.array(background))
    report = format_comparison(OLD, new, 0.5)
    assert ("WORSE" in report) == is_worse and "6 (3)" in report


def test_no_rate_is_given_without_a_background_search():
    assert "cannot be compared" in format_comparison(OLD, OLD, 0.0)
