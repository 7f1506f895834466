import numpy as np
import pytest

from reprocess.errors import ReprocessError
from reprocess.formats.observation import Block
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.dedisperse.cuda.memory import INITIAL_PEAKS, MAX_CONTEXTS, SearchLayout
from reprocess.search.dedisperse.cuda.tree import EXTRA, INDEX, N_SOURCES, SOURCES
from reprocess.search.dedisperse.triggers import get_tree
from reprocess.search.dm_plan import build_dm_plan
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends


class ZeroObservation:
    def __init__(self, header):
        self.header = header

    def read(self, start, count):
        return Block(np.zeros((count, self.header.sample_bytes), np.uint8), np.ones(count, bool))


def build_layout(header):
    pyramid, plan = Pyramid(ZeroObservation(header)), build_dm_plan(header, SearchSettings())
    return SearchLayout(pyramid, plan, get_tree(pyramid, plan, SearchSettings()))


def test_batches_shrink_with_the_free_memory_until_nothing_fits():
    layout = build_layout(backends.survey())
    free_sizes = 80e9, 8e9, 1e9
    batches = [layout.choose_batch(free, INITIAL_PEAKS) for free in free_sizes]
    assert batches[0] > batches[1] > batches[2] >= 2
    for free, batch in zip(free_sizes, batches, strict=True):
        assert MAX_CONTEXTS * layout.count_bytes(batch, INITIAL_PEAKS) <= free / 2
    with pytest.raises(ReprocessError, match="has 20 MB free"):
        layout.choose_batch(20e6, INITIAL_PEAKS)


def test_memory_hardly_grows_with_the_files_length():
    short, long = (build_layout(backends.survey(seconds)) for seconds in (2100, 86400))
    assert short.get_preferred_batch() == long.get_preferred_batch()
    assert long.count_bytes(256, INITIAL_PEAKS) < 1.5 * short.count_bytes(256, INITIAL_PEAKS)


@pytest.mark.parametrize("header", [backends.survey(), backends.htru(), backends.wideband()])
def test_no_row_of_a_real_tree_reads_outside_its_window(header):
    """A GPU checks no index, and the simulator is too slow for these trees."""
    layout = build_layout(header)
    stride = layout.get_shapes(2, 1)["tile"][0][1]
    operations = layout.schedule.build_operations(stride)
    rows = layout.rows[operations[:, INDEX]]
    assert (np.diff(rows["stage"]) >= 0).all()
    for k in range(4):
        is_used, is_leaf = operations[:, N_SOURCES] > k, rows["stage"] == 0
        start = operations[:, SOURCES + k] - is_leaf * rows["source"][:, k].astype(int) * stride
        stop = start + layout.n + operations[:, EXTRA]
        assert start[is_used].min() >= 0
        assert stop[is_used & ~is_leaf].max(initial=0) <= layout.schedule.window_size
        for n_rows, tail in zip(layout.n_rows, layout.tails, strict=True):
            assert (
                stop[is_used & is_leaf & (operations[:, INDEX] < n_rows)].max() <= tail + layout.n
            )
