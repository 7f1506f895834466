import numpy as np
import pytest

from reprocess.core.statistics import ClipRule, compute_clipped_rms, compute_clipped_statistics

RULE = ClipRule(clip_sigma=3.5, max_iterations=4, min_count=6, outlier_sigma=4.5)


def test_clean_data_gives_the_sample_statistics_and_zeros_are_missing():
    values = np.random.default_rng(0).normal(5, 2, 400).astype(np.float32)
    padded = np.concatenate([values, np.zeros(300, np.float32)])
    expected = values.mean(), values.std(ddof=1)
    assert compute_clipped_statistics(padded, RULE) == pytest.approx(expected, rel=1e-5)


def test_outliers_are_excluded():
    values = np.random.default_rng(1).normal(5, 2, 4000).astype(np.float32)
    values[::100] = 500
    assert compute_clipped_statistics(values, RULE) == pytest.approx((5, 2), abs=0.1)


@pytest.mark.parametrize("values", [[], [1, 2, 3], [7] * 50])
def test_too_few_or_constant_values_give_zero(values):
    assert compute_clipped_statistics(np.array(values, np.float32), RULE) == (0, 0)


@pytest.mark.parametrize("rms", [1, 3, 40])
def test_the_rms_excludes_a_fifth_of_the_values(rms):
    values = np.random.default_rng(2).normal(0, rms, 4000)
    values[::5] = 20 * rms
    assert compute_clipped_rms(values, 1.0) == pytest.approx(rms, rel=0.05)
