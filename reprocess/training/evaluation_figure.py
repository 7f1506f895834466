"""The figure of `reprocess evaluate`."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.ticker import LogLocator
from scipy.stats import beta

from reprocess.inference.settings import PRIOR_ODDS
from reprocess.report.figures import style
from reprocess.training.evaluation import compute_reliability

RECALL_BIN_COUNT = 10  # leaves about 100 bursts in each bin of a default evaluation


def plot_evaluation(scored: pd.DataFrame, output: Path) -> None:
    """Recall against S/N, DM and width, and the probabilities against the truth."""
    bursts = scored[scored["is_burst"]]
    labels = {"snr": "S/N", "dm": style.DM_LABEL, "width_ms": "Width (ms)"}
    with style.open_figure(output, 11, 3) as figure:
        *panels, calibration_axes = figure.subplots(1, 4)
        for ax, (column, label) in zip(panels, labels.items(), strict=True):
            if len(bursts):
                _draw_recall(ax, bursts[column], bursts["passed"])
            ax.set(xlabel=label, ylabel="Recall")
        panels[0].set_title(f"{len(bursts)} bursts; 68% intervals")
        table = compute_reliability(scored)
        calibration_axes.plot([0, 1], [0, 1], color=style.GREY)
        calibration_axes.plot(table["probability"], table["is_burst"], "o")
        calibration_axes.set(
            xlabel="Probability",
            ylabel=f"Fraction of bursts, at odds of {PRIOR_ODDS:g} to 1",
            title="Calibration",
        )


def _draw_recall(ax: Any, values: pd.Series, passed: pd.Series) -> None:
    """In bins that hold equal numbers of bursts."""
    bins = values.rank(method="first").sub(1) * min(RECALL_BIN_COUNT, len(values)) // len(values)
    counts, hits = passed.groupby(bins).size(), passed.groupby(bins).sum()
    centres = values.groupby(bins).median()
    ax.fill_between(
        centres, *beta.interval(0.68, hits + 0.5, counts - hits + 0.5), alpha=0.25, lw=0
    )
    ax.plot(centres, hits / counts, "o-", markersize=3)
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    style.use_plain_tick_labels(ax.xaxis)
