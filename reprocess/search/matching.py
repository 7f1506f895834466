"""Whether two detections are one burst: their dispersion tracks agree across a band.

The functions broadcast over arrays in Python, and kernels can call them. They take the difference
between two detections in arrival time at a reference frequency and in DM. `edge_delays_s` holds
the delays per unit of DM, from that frequency, at the two edges of the band that is compared.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.jit import compiled, inlined

# Dispersed pulses this close, at one DM, are components of one burst. The Crab's period is 33 ms.
COMPONENT_GAP_S = 0.03
MAX_COMPONENT_OFFSET_S = 0.1  # from the brightest, so that a fast pulsar is not one endless burst
SAME_DM_WIDTHS = 2  # the sweeps of components differ by at most this times the sum of their widths


@register_jitable
def compute_separation_s(time_difference_s: Any, dm_difference: Any, edge_delays_s: Any) -> Any:
    """The largest difference in arrival time within the band, which is at one of its edges."""
    return np.maximum(
        np.abs(time_difference_s + dm_difference * edge_delays_s[0]),
        np.abs(time_difference_s + dm_difference * edge_delays_s[1]),
    )


@register_jitable
def is_same_burst(
    time_difference_s: Any, dm_difference: Any, edge_delays_s: Any, tolerance_s: Any
) -> Any:
    """Whether the tracks are within `tolerance_s` of each other in every channel of the band."""
    return compute_separation_s(time_difference_s, dm_difference, edge_delays_s) <= tolerance_s


@register_jitable
def is_crossing(
    time_difference_s: Any, dm_difference: Any, edge_delays_s: Any, tolerance_s: Any
) -> Any:
    """Whether the tracks are within `tolerance_s` of each other in any channel of the band."""
    first_s = time_difference_s + dm_difference * edge_delays_s[0]
    last_s = time_difference_s + dm_difference * edge_delays_s[1]
    return (np.minimum(first_s, last_s) <= tolerance_s) & (
        np.maximum(first_s, last_s) >= -tolerance_s
    )


def merge_components(
    events: np.ndarray, white_snrs: np.ndarray, is_wing: np.ndarray, ref_freq_mhz: float
) -> np.ndarray:
    """One event per burst, by time: its brightest component, with the totals of all.

    An event that `is_wing` of a brighter pulse adds to a burst's fluence, and is never a burst.
    Relative fluences follow from `white_snrs`, each event's S/N in white noise.
    """
    order = np.argsort(events["time_s"], kind="stable")
    events, is_wing = events[order], is_wing[order]
    edges_mhz = np.column_stack([events["freq_hi_mhz"], events["freq_lo_mhz"]])
    fluences = white_snrs[order] * np.sqrt(events["width_ms"] * -np.diff(edges_mhz)[:, 0])
    by_snr, indices = np.argsort(-events["snr"], kind="stable"), np.arange(len(events))
    edge_delays_s = compute_delay_s(1.0, edges_mhz, ref_freq_mhz)
    mains = _find_main_components(events, by_snr[~is_wing[by_snr]], edge_delays_s)
    events["fluence_factor"] = np.bincount(mains, fluences, len(events)) / fluences
    events["n_pulses"] = np.bincount(mains, events["n_pulses"] * ~is_wing, len(events))
    return events[(mains == indices) & ~is_wing]


@compiled()
def _find_main_components(
    events: np.ndarray, by_snr: np.ndarray, edge_delays_s: np.ndarray
) -> np.ndarray:
    """The index of the brightest component of each event's burst. `events` are in order of time."""
    mains, is_free = np.arange(len(events)), ~events["low_dm"]
    for main in by_snr:
        if not is_free[main]:
            continue
        start = np.searchsorted(events["time_s"], events[main].time_s - MAX_COMPONENT_OFFSET_S)
        stop = np.searchsorted(events["time_s"], events[main].time_s + MAX_COMPONENT_OFFSET_S)
        is_free[main], unvisited = False, [main]
        while unvisited:
            component = events[unvisited.pop()]
            for i in range(start, stop):
                if is_free[i] and _is_component(component, events[i], edge_delays_s[i]):
                    is_free[i], mains[i] = False, main
                    unvisited.append(i)
    return mains


@inlined
def _is_component(event: Any, other: Any, edge_delays_s: np.ndarray) -> bool:
    offset_s, dm_difference = other.time_s - event.time_s, other.dm - event.dm
    sweep_difference_s = abs(dm_difference) * (edge_delays_s[1] - edge_delays_s[0])
    is_same_dm = sweep_difference_s <= SAME_DM_WIDTHS * (other.width_ms + event.width_ms) / 1e3
    return is_same_dm and is_same_burst(offset_s, dm_difference, edge_delays_s, COMPONENT_GAP_S)
