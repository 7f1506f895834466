"""The sources that the report lists, each with its bursts."""

import math
import re
from typing import Any

from reprocess.analysis.period import MIN_PULSES
from reprocess.analysis.sources import create_source_views
from reprocess.catalog.query.definitions.ranking import EVENT_ORDER
from reprocess.catalog.query.sql import Connection, fetch_records
from reprocess.report.candidate import Row

SOURCE_KINDS = ("repeater", "single", "known")
MAX_SOURCES = 2000  # of each kind, besides those of the gallery; bounds the number of pages
MAX_BURSTS = 200  # listed for one source, besides those of the gallery; a pulsar has thousands

_SOURCE_TABLES = f"""
    CREATE TEMP TABLE source_bursts AS
    SELECT source_id, candidate_id, collection, file, mjd, snr, dm, dm_err, width_ms,
        fluence_jy_ms, ra_deg, dec_deg, pos_err_deg, is_extragalactic, possible_source, label,
        expected_false_alarms, false_alarms_is_upper_limit,
        row_number() OVER (ORDER BY {EVENT_ORDER}) AS event_rank,
        row_number() OVER (PARTITION BY source_id ORDER BY snr DESC, candidate_id) AS snr_rank
    FROM (FROM events WHERE selected) JOIN source_members USING (candidate_id);

    CREATE TEMP TABLE ranked_sources AS
    SELECT sources.*, brightest,
        CASE WHEN known_source IS NOT NULL THEN 'known' WHEN n_events > 1 THEN 'repeater'
            ELSE 'single' END AS kind,
        row_number() OVER (
            PARTITION BY kind ORDER BY if(kind = 'repeater', chance, NULL), brightest.event_rank
        ) AS source_rank
    FROM sources JOIN source_bursts AS brightest ON sources.source_id = brightest.candidate_id
"""
# The parameters are the gallery's IDs, MAX_SOURCES and MAX_BURSTS.
_GALLERY_BURSTS = "FROM source_bursts WHERE candidate_id IN (SELECT unnest($1))"
_LISTED_SOURCES = f"""
    FROM ranked_sources
    WHERE source_rank <= $2 OR source_id IN (SELECT source_id {_GALLERY_BURSTS})
    ORDER BY source_rank
"""
_LISTED_BURSTS = f"""
    FROM source_bursts SEMI JOIN ({_LISTED_SOURCES}) USING (source_id)
    WHERE snr_rank <= $3 OR candidate_id IN (SELECT unnest($1))
    ORDER BY mjd, candidate_id
"""


def create_source_tables(connection: Connection, condition: str) -> None:
    """Create `source_bursts` and `ranked_sources`, from the files that meet `condition`."""
    create_source_views(connection, condition)
    connection.execute(_SOURCE_TABLES)


def read_sources(connection: Connection, gallery_ids: list[str]) -> dict[str, Any]:
    """`sources` and `source_counts` by kind, and `source_ids` by `candidate_id`."""
    sources: dict[str, Row] = {
        row["source_id"]: row
        | {"page": _build_page_name(row), "period": _format_period(row), "bursts": []}
        for row in fetch_records(connection, _LISTED_SOURCES, [gallery_ids, MAX_SOURCES])
    }
    bursts = fetch_records(connection, _LISTED_BURSTS, [gallery_ids, MAX_SOURCES, MAX_BURSTS])
    for burst in bursts:
        sources[burst["source_id"]]["bursts"].append(burst)
    counts = connection.execute("SELECT kind, count(*) FROM ranked_sources GROUP BY ALL")
    return {
        "sources": {
            kind: [source for source in sources.values() if source["kind"] == kind]
            for kind in SOURCE_KINDS
        },
        "source_counts": dict.fromkeys(SOURCE_KINDS, 0) | dict(counts.fetchall()),
        "source_ids": {burst["candidate_id"]: burst["source_id"] for burst in bursts},
        "min_pulses": MIN_PULSES,
    }


def _format_period(source: Row) -> str | None:
    """The period in seconds, rounded to two significant digits of its error."""
    if source["period_s"] is None:
        return None
    decimals = max(1 - math.floor(math.log10(max(source["period_err_s"], 1e-9))), 0)
    return f"{source['period_s']:.{decimals}f} ± {source['period_err_s']:.{decimals}f}"


def _build_page_name(source: Row) -> str:
    """A safe file name; a catalogue from elsewhere may hold any text."""
    return "source-" + re.sub(r"[^\w-]", "_", source["source_id"])
