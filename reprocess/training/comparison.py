"""Recall against false alarms per beam-hour, for a model before and after training."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from reprocess.core.terminal import format_table_lines
from reprocess.inference.settings import PROBABILITY_MIN
from reprocess.training.examples import BACKGROUND, LABELLED

RECALLS = (0.8, 0.9, 0.95, 0.99)  # at which the false alarms are listed


@dataclass(frozen=True)
class OperatingCurve:
    """One model's probabilities for the injected bursts and the background events."""

    injections: np.ndarray
    background: np.ndarray

    @classmethod
    def from_scores(cls, scored: pd.DataFrame) -> OperatingCurve:
        is_injection = scored["is_burst"].to_numpy(bool) & (scored["kind"] != LABELLED).to_numpy()
        probability = scored["probability"].to_numpy()
        return cls(probability[is_injection], probability[scored["kind"] == BACKGROUND])

    @property
    def recall(self) -> float:
        return float(np.mean(self.injections >= PROBABILITY_MIN))

    @property
    def false_count(self) -> int:
        return int(np.sum(self.background >= PROBABILITY_MIN))

    def count_false_at(self, recall: float) -> int:
        """The background events that pass the strictest cut with at least this `recall`."""
        ranked = np.sort(np.append(self.injections, np.inf))[::-1]
        kept_count = int(np.ceil(round(recall * len(self.injections), 6)))
        return int(np.sum(self.background >= ranked[kept_count]))

    def is_worse_than(self, other: OperatingCurve) -> bool:
        """More false alarms at `other`'s recall, or a loss at the cut with no gain beside it."""
        gains = (self.recall - other.recall, other.false_count - self.false_count)
        is_dominated = min(gains) < 0 and max(gains) <= 0
        return is_dominated or self.count_false_at(other.recall) > other.false_count


def format_comparison(old: OperatingCurve, new: OperatingCurve, hours: float) -> str:
    """`hours` are the beam-hours in which the background events were found."""
    if not (hours and len(old.injections)):
        return (
            "These pointings have no background search or no injections, so false alarms "
            "cannot be compared. `reprocess run` stores both by default."
        )

    def format_rate(count: int) -> str:
        return f"{count / hours:.3g} ({count})"

    cut = f"at probability {PROBABILITY_MIN:g}"
    rows = [
        [f"recall {cut}", f"{old.recall:.1%}", f"{new.recall:.1%}"],
        [f"false alarms {cut}", format_rate(old.false_count), format_rate(new.false_count)],
        *(
            [f"false alarms at recall {recall:.1%}"]
            + [format_rate(curve.count_false_at(recall)) for curve in (old, new)]
            for recall in sorted({*RECALLS, old.recall})
        ),
    ]
    lines = [
        f"Recall of {len(old.injections)} injections that the search found, and false alarms "
        f"per beam-hour (count) in {hours:.3g} beam-hours of background:",
        *format_table_lines(["", "old model", "new model"], rows),
    ]
    if new.is_worse_than(old):
        lines.append("The new model is WORSE than the old one on these pointings: keep the old.")
    return "\n".join(lines)
