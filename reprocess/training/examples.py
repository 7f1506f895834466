"""Labelled events with their cut-outs, for training and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from reprocess.errors import ReprocessError
from reprocess.inference.classifier.cutouts import Cutouts, extract_cutouts
from reprocess.inference.classifier.network import build_single_beam_snr
from reprocess.preprocess.pyramid import Pyramid

MEASURED_COLUMNS = ["snr", "dm", "width_ms", "low_dm"]
MISFIT = "misfit"  # the `kind` of a synthetic negative that the search did not find
LABELLED = "labelled"  # the `kind` of an event that the user labelled
BACKGROUND, INJECTION = "background", "stored-injection"  # those of the catalogue's calibration


@dataclass(frozen=True, eq=False)
class Examples:
    cutouts: Cutouts
    beam_snr: np.ndarray
    table: pd.DataFrame  # is_burst, pointing, kind, and the search's MEASURED

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> Examples:
        rows = np.asarray(rows)
        table = self.table.iloc[rows].reset_index(drop=True)
        return Examples(self.cutouts[rows], self.beam_snr[rows], table)

    @property
    def is_burst(self) -> np.ndarray:
        return self.table["is_burst"].to_numpy(bool)

    @property
    def is_easy(self) -> np.ndarray:
        return (self.table["low_dm"] | (self.table["kind"] == MISFIT)).to_numpy(bool)

    def select_contested(self) -> Examples:
        """The examples that the search found and that pass the `low_dm` cut."""
        return self[~self.is_easy]

    @classmethod
    def from_events(cls, pyramid: Pyramid, events: np.ndarray, **labels: Any) -> Examples:
        table = pd.DataFrame({name: events[name] for name in MEASURED_COLUMNS}).assign(**labels)
        return cls(extract_cutouts(pyramid, events), build_single_beam_snr(events["snr"]), table)

    @classmethod
    def join(cls, parts: Sequence[Examples]) -> Examples:
        if not parts:
            raise ReprocessError("there are no examples: give some data, or --scenes above 0")
        return cls(
            Cutouts.join([part.cutouts for part in parts]),
            np.concatenate([part.beam_snr for part in parts]),
            pd.concat([part.table for part in parts], ignore_index=True),
        )

    def split(self, fraction: float, seed: int, min_count: int = 0) -> tuple[Examples, Examples]:
        """Split into a training set and `fraction` of the pointings, which are held out.

        Events of one pointing are correlated, so pointings are not divided. The pointing with the
        most labels is never held out, since it may be the only one with any.
        """
        n_labels = (self.table["kind"] == LABELLED).groupby(self.table["pointing"]).sum()
        shuffled = n_labels.iloc[np.random.default_rng(seed).permutation(len(n_labels))]
        eligible = shuffled.drop(shuffled.nlargest(1).index).index
        held_out = eligible[: max(round(fraction * len(n_labels)), min_count)]
        is_held_out = self.table["pointing"].isin(held_out).to_numpy()
        return self[~is_held_out], self[is_held_out]
