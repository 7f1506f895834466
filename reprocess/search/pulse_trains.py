"""Pulsars and periodic RFI, whose later pulses need no fit of their own.

A train is a run of triggers with the same level, band and DM. Once its fits agree, one of them is
the template for its other triggers: each is a pulse of that DM and shape, with an S/N in proportion
to the trigger's. A burst of another DM or width has its brightest trigger outside the train.
"""

from collections import defaultdict

import numpy as np

from reprocess.core.jit import compiled
from reprocess.preprocess.constants import MAX_BOXCAR
from reprocess.search import sifting
from reprocess.search.fit.refine import Detection
from reprocess.search.pulse_mask import TRACK

NO_TRAIN = 0  # the index of a model that never applies
NO_ROW = -1  # for a fit below the threshold
MAX_GAP_S = 10.0  # between a train's triggers; longer than the period of nearly every pulsar
MIN_TRIGGER_COUNT = 400  # in a train; fewer are all fitted within a second
MIN_FIT_COUNT, MAX_FIT_COUNT = 64, 256  # the latest fits of a train, which make its model
UPDATE_INTERVAL = 8  # fits between updates of a model, each of which costs half a fit
MIN_AGREEMENT = 0.75  # the fraction of a train's fits that its model must reproduce
SNR_TOLERANCE = 0.35  # relative; the DM grid and the noise each scatter the ratio by about 0.1
# A model applies from this fraction of the faintest fitted trigger's S/N to this quantile of all.
MIN_SNR_FRACTION, MAX_SNR_QUANTILE = 0.8, 0.9

FIT = np.dtype(
    [
        ("position", "i8"),  # of the trigger
        ("snr", "f8"),  # 0 if the fit found no pulse
        ("detection", "i8"),  # its index in the beam's detections, or NO_ROW
        ("width_ms", "f8"),
        ("low_dm", "?"),
        ("is_curved", "?"),  # its mask has several tracks, which a model cannot reproduce
        ("track", TRACK),  # as masked
    ]
)
MODEL = np.dtype(
    [
        ("min_snr", "f8"),  # the range of trigger S/N to which it applies
        ("max_snr", "f8"),
        ("snr_ratio", "f8"),  # fitted over trigger
        ("template", FIT),
    ]
)
# A pulse that was measured with a template, `offset_s` after it
REPEAT = np.dtype([("detection", "i8"), ("offset_s", "f8"), ("snr", "f8"), ("track", TRACK)])


class PulseTrains:
    """The train of each trigger, and a model of each train whose fits agree."""

    def __init__(self, index: sifting.TriggerIndex, tsamp_s: float, snr_min: float) -> None:
        self._index, self._snr_min = index, snr_min
        edge_delays_s = index.delays_s[index.channels - [0, 1]]
        self._middle_delays_s = edge_delays_s.mean(axis=1)
        self._trains = _label_trains(index, np.diff(edge_delays_s)[:, 0] / tsamp_s)
        self._models = np.zeros(self._trains.max(initial=NO_TRAIN) + 1, MODEL)
        self._fits: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(0, FIT))

    def exclude_triggers(self, positions: np.ndarray) -> None:
        """Have these triggers fitted whatever their train, and left out of its model."""
        self._trains[positions] = NO_TRAIN

    def add_fit(self, position: int, detection: Detection | None, number: int = NO_ROW) -> None:
        """Record a trigger's fit. `number` is its index in the beam's detections, if it is one."""
        if (train := int(self._trains[position])) == NO_TRAIN:
            return
        fit = np.zeros(1, FIT)
        fit["position"], fit["detection"] = position, number
        if detection:
            # In the trigger's noise: the fit's is inflated by neighbours that are not yet masked.
            fit["snr"] = detection.white_snr / self._index.triggers["noise"][position]
            fit["width_ms"], fit["low_dm"] = detection.event[["width_ms", "low_dm"]].item()
            fit["track"], fit["is_curved"] = (
                detection.masked_tracks[0],
                len(detection.masked_tracks) > 1,
            )
        fits = self._fits[train] = np.append(self._fits[train], fit)
        if len(fits) >= MIN_FIT_COUNT and len(fits) % UPDATE_INTERVAL == 0:
            self._models[train] = self._build_model(fits)
            self._fits[train] = fits[-MAX_FIT_COUNT:]

    def measure_repeats(self, states: np.ndarray, batch: np.ndarray) -> tuple[int, np.ndarray]:
        """Resolve the triggers of `batch`, in order, up to the first that no model applies to.

        Returns their count, and a REPEAT for each pulse that has a template. Advances `states`.
        """
        repeats = np.empty(len(batch), REPEAT)
        arrays = self._trains, self._models, self._middle_delays_s, states, batch, repeats
        trigger_count, repeat_count = _measure_repeats(self._index, *arrays, self._snr_min)
        return trigger_count, repeats[:repeat_count].copy()

    def _build_model(self, fits: np.ndarray) -> np.ndarray:
        """A model that applies to no trigger if it does not reproduce `fits`."""
        triggers, model = self._index.triggers[fits["position"]], np.zeros((), MODEL)
        model["template"]["detection"], has_row = NO_ROW, fits["detection"] != NO_ROW
        if has_row.any():
            model["template"] = _choose_template(fits[has_row])
            model["snr_ratio"] = np.median(fits["snr"] / triggers["snr"])
        expected_snrs, template = model["snr_ratio"] * triggers["snr"], model["template"]
        tracks, delays_s = fits["track"], self._middle_delays_s[fits["position"]]
        time_errors_s = tracks["time_s"] - triggers["time_s"]
        time_errors_s += (tracks["dm"] - triggers["dm"]) * delays_s
        sweep_errors_s = (tracks["dm"] - template["track"]["dm"]) * delays_s
        is_on_track = np.hypot(time_errors_s, sweep_errors_s) < template["width_ms"] / 1e3
        is_as_bright = abs(fits["snr"] - expected_snrs) < SNR_TOLERANCE * expected_snrs
        is_faint = ~has_row & (expected_snrs < self._snr_min)
        if np.mean(is_faint | is_on_track & is_as_bright & ~fits["is_curved"]) >= MIN_AGREEMENT:
            model["min_snr"] = MIN_SNR_FRACTION * triggers["snr"].min()
            model["max_snr"] = np.quantile(triggers["snr"], MAX_SNR_QUANTILE)
        return model


def expand_repeats(
    events: np.ndarray, white_snrs: np.ndarray, repeats: np.ndarray, snr_min: float
) -> tuple[np.ndarray, np.ndarray]:
    """The fitted `events` and `white_snrs`, followed by those of `repeats`.

    A repeat that is undispersed or below `snr_min` only adds to `n_pulses` of its template.
    """
    has_row = ~events["low_dm"][repeats["detection"]] & (repeats["snr"] >= snr_min)
    copies, snrs = events[repeats["detection"][has_row]], repeats["snr"][has_row]
    copies["time_s"] += repeats["offset_s"][has_row]
    copies["snr_dm0"] *= snrs / copies["snr"]
    copies["from_template"], copies["snr"] = True, snrs
    events = np.concatenate([events, copies])
    events["n_pulses"] += np.bincount(repeats["detection"][~has_row], minlength=len(events))
    return events, np.concatenate([white_snrs, snrs])


def _label_trains(index: sifting.TriggerIndex, unit_sweeps: np.ndarray) -> np.ndarray:
    """Each trigger's train. `unit_sweeps` are across its band, in samples of level 0 per DM."""
    triggers = index.triggers
    dm_cells = np.rint(triggers["dm"] * unit_sweeps / 2.0 ** triggers["level"] / MAX_BOXCAR)
    keys = np.array([dm_cells, triggers["band"], triggers["level"]], np.int16)
    order = np.lexsort(keys)  # stable, so each key's triggers stay in order of time
    is_first = np.diff(index.times_s[order], prepend=-np.inf) > MAX_GAP_S
    is_first[1:] |= np.diff(keys[:, order]).any(axis=0)
    lengths = np.diff(np.flatnonzero(is_first), append=len(order))
    trains, is_long = np.empty(len(order), np.int64), lengths >= MIN_TRIGGER_COUNT
    trains[order] = np.where(is_long, is_long.cumsum(), NO_TRAIN).repeat(lengths)
    return trains


def _choose_template(fits: np.ndarray) -> np.void:
    """The fit nearest the median in DM and width, among those with the majority's `low_dm`."""
    fits = fits[fits["low_dm"] == (2 * fits["low_dm"].sum() > len(fits))]
    values = np.array([fits["track"]["dm"], fits["width_ms"]])
    ranks = values.argsort().argsort()
    return fits[np.square(ranks - (len(fits) - 1) / 2).sum(axis=0).argmin()]


@compiled()
def _measure_repeats(
    index: sifting.TriggerIndex,
    trains: np.ndarray,
    models: np.ndarray,
    middle_delays_s: np.ndarray,
    states: np.ndarray,
    batch: np.ndarray,
    repeats: np.ndarray,
    snr_min: float,
) -> tuple[int, int]:
    count = 0
    for i, position in enumerate(batch):
        state, trigger, model = states[position], index.triggers[position], models[trains[position]]
        if state == sifting.DONE:
            continue
        if state == sifting.CROSSES_PULSE or not model.min_snr <= trigger.snr <= model.max_snr:
            return i, count
        snr, template = model.snr_ratio * trigger.snr, model.template
        if snr >= snr_min and state != sifting.PENDING:
            return i, count
        # The trigger gives the arrival time best in the middle of its band.
        shape, repeat = template.track, repeats[count]
        time_s = trigger.time_s + (trigger.dm - shape.dm) * middle_delays_s[position]
        repeat.detection, repeat.offset_s, repeat.snr = (
            template.detection,
            time_s - shape.time_s,
            snr,
        )
        repeat.track = shape
        repeat.track.time_s = time_s
        count += template.detection != NO_ROW
        if snr < snr_min:
            sifting.suppress_failure(index, states, position)
        else:
            states[position] = sifting.DONE
            sifting.suppress_triggers(index, states, repeat.track, np.bool_(True))
    return len(batch), count
