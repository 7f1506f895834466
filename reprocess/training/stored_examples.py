"""Examples from the cut-outs that a catalogue stores, which need no raw data."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.catalog.query.api import query
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.inference.classifier.cutouts import Cutouts
from reprocess.training.examples import BACKGROUND, INJECTION, LABELLED, MEASURED_COLUMNS, Examples
from reprocess.training.injected_examples import MAX_SNR_EXCESS, MAX_SNR_RATIO

MAX_ROW_COUNT = 20_000  # of each source of examples, which bounds the memory

_COLUMNS = f"collection, file, pointing, {', '.join(MEASURED_COLUMNS)}"
# A label overrides `accepted`. An unlabelled row is a negative only if no beam accepted its event,
# and its pointing has no burst at a similar DM, which would suggest a pulsar.
_CANDIDATES_SQL = f"""
    WITH classified AS (
        SELECT *, round(ln(dm + 20) * 20) AS dm_bin,  -- bins of 5%, and of 1 pc/cm³ near DM 0
            coalesce(label IN ('burst', 'pulsar'), accepted OR known_source IS NOT NULL) AS is_burst
        FROM candidates LEFT JOIN labels USING (candidate_id)
        WHERE list_contains(?, pointing) OR label IS NOT NULL
    )
    SELECT candidate_id AS id, {_COLUMNS}, is_burst, if(label IS NULL, '', '{LABELLED}') AS kind
    FROM classified
    WHERE has_pictures AND (
        label IS NOT NULL OR (
            event_id NOT IN (SELECT event_id FROM classified WHERE is_burst)
            AND (low_dm OR pointing || ' ' || dm_bin NOT IN (
                SELECT pointing || ' ' || (dm_bin + step)
                FROM classified, range(-1, 2) AS steps(step) WHERE is_burst
            ))
        )
    )
    ORDER BY label IS NULL, low_dm, md5(candidate_id) LIMIT {MAX_ROW_COUNT}
"""
# The events on which the classifier decides, since they passed the other cuts. Pointings are taken
# whole, so that their background events can be divided by their hours.
_CALIBRATION_SQL = f"""
    WITH examples AS (
        SELECT candidate_id AS id, {_COLUMNS}, false AS is_burst, '{BACKGROUND}' AS kind
        FROM background WHERE has_pictures AND (accepted OR reject_reason = 'classifier')
        UNION ALL
        SELECT injection_id, collection, file, pointing, found_snr, found_dm, found_width_ms, false,
            true, '{INJECTION}'
        FROM injections WHERE has_pictures AND (recovered OR lost_at = 'classifier')
            AND found_snr < {MAX_SNR_RATIO} * snr_ideal + {MAX_SNR_EXCESS}
    )
    FROM examples
    QUALIFY rank() OVER (ORDER BY md5(? || pointing)) <= 2 * {MAX_ROW_COUNT} ORDER BY id
"""
_BACKGROUND_HOURS_SQL = """
    SELECT coalesce(sum(seconds_background), 0) / 3600 FROM files WHERE list_contains(?, pointing)
"""


def query_candidate_examples(catalog: Path, pointings: Sequence[str]) -> pd.DataFrame:
    """All labelled candidates, and the false triggers of `pointings`."""
    return query(catalog, _CANDIDATES_SQL, [list(pointings)])


def query_calibration_examples(catalog: Path, seed: int) -> pd.DataFrame:
    """Background events, which are false, and injections, which are bursts. Format 1 has none."""
    return query(catalog, _CALIBRATION_SQL, [str(seed)])


def query_background_hours(catalog: Path, pointings: Sequence[str]) -> float:
    """The beam-hours of `pointings` that went through the background search."""
    return float(query(catalog, _BACKGROUND_HOURS_SQL, [list(pointings)]).to_numpy().item())


def load_examples(catalog: Path, table: pd.DataFrame) -> Iterator[Examples]:
    """The rows of the queries above with their cut-outs, one file at a time."""
    for _, rows in table.groupby(["collection", "file"]):
        stored = load_pictures(catalog, rows.to_dict("records"), "id")
        pictures = [stored[name] for name in rows["id"]]
        beam_snr = np.stack([picture["beam_snr"] for picture in pictures])
        columns = [*MEASURED_COLUMNS, "is_burst", "pointing", "kind"]
        yield Examples(Cutouts.from_pictures(pictures), beam_snr, rows[columns])
