"""The dedispersion tree as tables. The CPU and CUDA kernels only execute them.

A node is a range of channels, and a row is its sum along one sweep: up to four shifted rows of
its children. A narrow node has few distinct sweeps, which saves most sums. Rows are in
order of DM, and each uses only the latest row of a node, so the CPU keeps one row per node.
"""

import cmath
import math
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import numpy as np

from reprocess.core.dispersion import compute_delay_s
from reprocess.preprocess.rfi.normalization import get_quarter_edges

RADIX = 4  # sources of a row; the sum of four cleaned samples fits 8 bits
NONE = -1
# The bands searched, in quarters of the channels from the top: [first, last).
BANDS = ((0, 4), (0, 2), (1, 3), (2, 4), (0, 1), (1, 2), (2, 3), (3, 4))
MIDDLE = BANDS.index((1, 3))  # the only band that is no part of a wider one's sum

ROW = np.dtype(
    [
        ("node", "i4"),
        ("stage", "i4"),  # 0 sums channels; later stages sum rows of earlier stages
        ("source", "i4", RADIX),  # channels in stage 0, else rows; NONE where there are fewer
        ("shift", "i4", RADIX),  # row[t] is the sum of source[t + shift]
        ("first", "i4"),  # for tracks that start in [0, n), row[first : last + n] is needed
        ("last", "i4"),
        ("band", "i4"),  # index into BANDS, or NONE for a row that is not searched
        ("trial", "i4"),  # the first DM trial that needs this row
        ("sweep", "f8"),  # the row's DM, as samples of sweep across the whole band
        ("lag", "f8"),  # row[t] is a pulse that reaches the highest channel at t + lag
    ]
)


def get_band_channels(nchan: int) -> np.ndarray:
    """(bands, 2): the first channel of each of BANDS, and the one after its last."""
    return get_quarter_edges(nchan)[np.array(BANDS)]


@dataclass
class _Node:
    index: int
    channels: range
    children: list["_Node"]
    band: int = NONE
    stage: int = 0
    step: int = NONE  # of the latest row: its own sweep, its index, and its channels' mean shift
    row: int = NONE
    mean_shift: float = 0.0


@dataclass
class _TreeBuilder:
    delays: np.ndarray  # per channel, in samples, for one sample of sweep
    n_nodes: int = 0
    rows: list[list] = field(default_factory=list)
    _geometry: dict[int, tuple[float, float]] = field(default_factory=dict)

    def create_node(self, channels: range, children: list[_Node], band: int = NONE) -> _Node:
        stage = 1 + max((child.stage for child in children), default=-1)
        delays = self.delays[channels.start : channels.stop]
        self._geometry[self.n_nodes] = float(delays[-1] - delays[0]), float(delays.mean())
        self.n_nodes += 1
        return _Node(self.n_nodes - 1, channels, children, band, stage)

    def join_nodes(self, children: list[_Node], band: int = NONE) -> _Node:
        channels = range(children[0].channels.start, children[-1].channels.stop)
        return self.create_node(channels, children, band)

    def build_quarter(self, channels: range) -> _Node:
        nodes = [self.create_node(channels[part], []) for part in _partition(len(channels))]
        while len(nodes) > 1 or nodes[0].stage == 0:
            nodes = [self.join_nodes(nodes[part]) for part in _partition(len(nodes))]
        return nodes[0]

    def advance_node(self, node: _Node, sweep: float, trial: int, descend: bool = True) -> None:
        """Give `node` a row for the nearest of its own sweeps, unless it has that one."""
        span, center = self._geometry[node.index]
        step = round(sweep * span)
        if step == node.step:
            return
        if span > 0 and descend:
            sweep = step / span
        if node.children:
            for child in node.children if descend else ():
                self.advance_node(child, sweep, trial)
            sources = [child.row for child in node.children]
            child_shifts = [child.mean_shift for child in node.children]
            exact_shifts = [sweep * self._geometry[child.index][1] for child in node.children]
            sizes = [len(child.channels) for child in node.children]
        else:
            sources = list(node.channels)
            exact_shifts = [sweep * float(self.delays[channel]) for channel in sources]
            child_shifts, sizes = [0.0] * len(sources), [1] * len(sources)
        shifts = _round_shifts(
            [w - exact_shifts[0] - i for w, i in zip(exact_shifts, child_shifts, strict=True)]
        )
        terms = zip(shifts, child_shifts, sizes, strict=True)
        node.mean_shift = sum((shift + i) * size for shift, i, size in terms) / sum(sizes)
        node.step, node.row = step, len(self.rows)
        n_unused = RADIX - len(sources)
        lag = node.mean_shift - sweep * center
        sources, shifts = sources + [NONE] * n_unused, shifts + [0] * n_unused
        self.rows.append(
            [node.index, node.stage, sources, shifts, math.inf, 0, node.band, trial, sweep, lag]
        )


def _partition(count: int) -> list[slice]:
    """The fewest near-equal slices of at most RADIX items each."""
    n_parts = -(-count // RADIX)
    return [
        slice(a * count // n_parts, b * count // n_parts) for a, b in pairwise(range(n_parts + 1))
    ]


def _round_shifts(shifts: list[float]) -> list[int]:
    """Round with the common offset that best preserves the differences, which smear a pulse."""
    offset = cmath.phase(sum(cmath.exp(2j * math.pi * shift) for shift in shifts)) / (2 * math.pi)
    return [round(shift - offset) for shift in shifts]


@lru_cache(maxsize=8)
def build_tree(freqs_mhz: tuple[float, ...], n_trials: int, subbands: bool) -> np.ndarray:
    """The ROW table for descending frequencies. Any prefix by `trial` is a tree too."""
    delays = compute_delay_s(1.0, np.array(freqs_mhz), freqs_mhz[0])
    builder = _TreeBuilder(delays / delays[-1])
    quarters = [
        builder.build_quarter(range(a, b)) for a, b in pairwise(get_quarter_edges(len(freqs_mhz)))
    ]
    top, middle, bottom = (builder.join_nodes(quarters[first : first + 2]) for first in range(3))
    whole = builder.join_nodes([top, bottom], band=0)
    if subbands:
        for band, node in enumerate([top, middle, bottom, *quarters], start=1):
            node.band = band
    for trial in range(n_trials):
        builder.advance_node(whole, trial, trial)
        if subbands:  # it reuses the quarters' current rows
            builder.advance_node(middle, trial, trial, descend=False)

    rows = builder.rows
    for row in reversed(rows):  # each row covers the samples that its parent rows read
        _, stage, sources, shifts, first, last, *_, lag = row
        if first == math.inf:
            row[4] = row[5] = first = last = round(-lag)
        for source, shift in zip(sources, shifts, strict=True):
            if stage > 0 and source != NONE:
                child_row = rows[source]
                is_unset = child_row[4] == math.inf
                child_row[4] = min(child_row[4], first + shift)
                child_row[5] = last + shift if is_unset else max(child_row[5], last + shift)
    return np.array([tuple(row) for row in rows], ROW)
