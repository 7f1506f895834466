"""Choose the events that get a page, and build their cards and thumbnails."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from reprocess.catalog.query.filters import (
    Filters,
    build_simulation_condition,
    warn_of_unknown_names,
)
from reprocess.catalog.query.sql import Connection
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.report.candidate import (
    Candidate,
    Row,
    get_file_key,
    load_candidates,
    select_best_ids,
)
from reprocess.report.pages import build_card_context, encode_png
from reprocess.report.site.summary import count_rows

_EXTREME_DIVISOR = 10  # each extreme gets a tenth of the gallery
# The gallery also takes the extremes in these, or sorting by them would mislead.
_EXTREME_EXPRESSIONS = ("snr", "dm", "dm - dm_galactic")
_SOURCE_DIVISOR = 4  # repeating and known sources get a quarter, so that their pages have pictures
_BURSTS_PER_SOURCE = 6  # within that share, or one pulsar would fill it
_SOURCE_BURSTS = f"""
    SELECT candidate_id FROM source_bursts JOIN ranked_sources USING (source_id)
    WHERE kind <> 'single' AND snr_rank <= {_BURSTS_PER_SOURCE}
    ORDER BY kind = 'known', snr_rank, source_rank
"""
_ENTRY_COLUMNS = (
    *("candidate_id", "snr", "dm", "width_ms", "probability", "mjd", "ra_deg", "dec_deg"),
    *("selected", "reject_reason", "label", "flag_reason", "known_source", "collection", "file"),
    *("expected_false_alarms", "false_alarms_is_upper_limit"),
)


def select_gallery(connection: Connection, filters: Filters, size: int) -> list[Candidate]:
    """At most `size` events: the best, the selected ones at each extreme, and sources' bursts."""
    warn_of_unknown_names(connection, filters)
    conditions, ids = _build_conditions(connection, filters), []
    for expression in _EXTREME_EXPRESSIONS:
        order = f"{expression} DESC, candidate_id"
        ids += select_best_ids(connection, conditions, size // _EXTREME_DIVISOR, order, "selected")
    share = size // _SOURCE_DIVISOR
    is_featured = f"selected AND candidate_id IN ({_SOURCE_BURSTS} LIMIT {share})"
    ids += select_best_ids(connection, conditions, share, event_condition=is_featured)
    ids += select_best_ids(connection, conditions, size)
    return load_candidates(connection, list(dict.fromkeys(ids))[:size])


def count_matching_events(connection: Connection, filters: Filters) -> int:
    """The events of which any beam passes `filters`."""
    condition = " AND ".join(_build_conditions(connection, filters))
    return count_rows(connection, f"(SELECT DISTINCT event_id FROM candidates WHERE {condition})")


def _build_conditions(connection: Connection, filters: Filters) -> list[str]:
    return [*filters.build_conditions(), build_simulation_condition(connection, filters)]


def build_cards(
    catalog: Path, candidates: list[Candidate], directory: Path
) -> Iterator[tuple[Candidate, Row, dict[str, Any]]]:
    """Yield each candidate with its gallery entry and its card, and write its thumbnail."""
    by_file = sorted(candidates, key=lambda c: get_file_key(c.row))  # pictures are stored by file
    progress = tqdm(by_file, "gallery", leave=False, disable=None)
    for _, group in groupby(progress, lambda c: get_file_key(c.row)):
        file_candidates = list(group)
        pictures = load_pictures(catalog, [candidate.row for candidate in file_candidates])
        for candidate in file_candidates:
            card = build_card_context(candidate, pictures.get(candidate.id, {}), catalog)
            if spectrum := card["panels"].get("spectrum"):
                (directory / f"{candidate.stem}.png").write_bytes(encode_png(spectrum))
            yield candidate, _build_entry(candidate, has_thumbnail=bool(spectrum)), card


def _build_entry(candidate: Candidate, has_thumbnail: bool) -> Row:
    event = candidate.event
    return {name: event[name] for name in _ENTRY_COLUMNS} | {
        "dm_excess": None if event["dm_galactic"] is None else event["dm"] - event["dm_galactic"],
        "page": candidate.stem,
        "thumbnail": has_thumbnail,
    }
