"""Classifier metrics on labelled examples."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from reprocess.inference.classifier.network import Classifier
from reprocess.inference.settings import PRIOR_ODDS
from reprocess.selection.cuts import PROBABILITY_MIN
from reprocess.training.examples import Examples

REFERENCE_SNR = 8.0  # Connor & van Leeuwen give their figures above this


@dataclass(frozen=True)
class ConfusionMatrix:
    bursts_passed: int
    bursts_rejected: int
    false_passed: int
    false_rejected: int

    @classmethod
    def from_scores(cls, scored: pd.DataFrame) -> ConfusionMatrix:
        is_burst, passed = scored["is_burst"].to_numpy(bool), scored["passed"].to_numpy(bool)
        cells = is_burst & passed, is_burst & ~passed, ~is_burst & passed, ~is_burst & ~passed
        return cls(*(int(cell.sum()) for cell in cells))

    @property
    def recall(self) -> float:
        return _compute_fraction(self.bursts_passed, self.bursts_rejected)

    @property
    def precision(self) -> float:
        return _compute_fraction(self.bursts_passed, self.false_passed)

    @property
    def accuracy(self) -> float:
        correct = self.bursts_passed + self.false_rejected
        return _compute_fraction(correct, self.bursts_rejected + self.false_passed)


def score_examples(classifier: Classifier, examples: Examples) -> pd.DataFrame:
    """The examples' table with `probability` and `passed`.

    Examples that another cut rejects are excluded, since they would inflate the metrics.
    """
    examples = examples.select_contested()
    probability = classifier.compute_probability(
        classifier.compute_features(examples.cutouts), examples.beam_snr
    )
    return examples.table.assign(probability=probability, passed=probability >= PROBABILITY_MIN)


def compute_reliability(scored: pd.DataFrame) -> pd.DataFrame:
    """For each bin of probability: its mean, and the fraction of bursts at PRIOR_ODDS."""
    class_size = scored.groupby("is_burst")["passed"].transform("size")
    weight = np.where(scored["is_burst"], PRIOR_ODDS, 1) / class_size
    bins = np.digitize(scored["probability"], [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
    weighted = scored[["probability", "is_burst"]].astype(float).mul(weight, axis=0)
    total = weight.groupby(bins).sum()
    table = weighted.groupby(bins).sum().div(total, axis=0)
    return table.assign(weight=total / total.sum(), n=weight.groupby(bins).size())


def compute_calibration_error(scored: pd.DataFrame) -> float:
    """The mean absolute difference between the probability and the fraction of bursts."""
    table = compute_reliability(scored)
    return float((table["weight"] * (table["probability"] - table["is_burst"]).abs()).sum())


def compute_recall_by_kind(scored: pd.DataFrame) -> pd.DataFrame:
    bursts = scored[scored["is_burst"] & (scored["kind"] != "")]
    by_kind = bursts.assign(kind=bursts["kind"].astype(str).str.split()).explode("kind")
    return by_kind.groupby("kind")["passed"].agg(n="size", recall="mean")


def format_summary(scored: pd.DataFrame) -> str:
    bright = scored[scored["snr"] > REFERENCE_SNR]
    above = f"above S/N {REFERENCE_SNR:g}"
    lines = [f"{'':<16}{'accuracy':>10}{'precision':>11}{'recall':>9}"]
    for name, part in (("all", scored), (above, bright)):
        matrix = ConfusionMatrix.from_scores(part)
        rates = f"{matrix.accuracy:>10.2%}{matrix.precision:>11.2%}{matrix.recall:>9.2%}"
        lines.append(f"{name:<16}{rates}")
    matrix = ConfusionMatrix.from_scores(scored)
    recalls = compute_recall_by_kind(bright)
    lines += [
        f"\n{'confusion matrix':<16}{'passed':>10}{'rejected':>11}",
        f"{'bursts':<16}{matrix.bursts_passed:>10}{matrix.bursts_rejected:>11}",
        f"{'false triggers':<16}{matrix.false_passed:>10}{matrix.false_rejected:>11}",
        f"\n{above:<16}{'bursts':>10}{'recall':>11}",
        *(f"{kind:<16}{n:>10}{r:>11.2%}" for kind, n, r in recalls.itertuples()),
        f"\ncalibration error {compute_calibration_error(scored):.4f}",
    ]
    return "\n".join(lines).replace("nan%", "   -")


def _compute_fraction(count: int, other_count: int) -> float:
    return count / (count + other_count) if count + other_count else math.nan
