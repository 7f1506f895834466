import numpy as np

from reprocess.search.matching import is_crossing, is_same_burst


def test_the_band_edges_give_the_result_of_comparing_every_channel():
    rng = np.random.default_rng(0)
    time_s, dm = rng.normal(0, 0.01, 500), rng.normal(0, 10, 500)
    delays_s = np.linspace(2e-4, 9e-4, 3000)
    is_near = abs(time_s + dm * delays_s[:, None]) <= 0.005
    arguments = time_s, dm, delays_s[[0, -1]], 0.005
    assert 0 < is_near.all(axis=0).sum() < is_near.any(axis=0).sum() < 500
    assert np.array_equal(is_same_burst(*arguments), is_near.all(axis=0))
    assert np.array_equal(is_crossing(*arguments), is_near.any(axis=0))
