"""SQL for `events` and `background`: one row per event, from the stored rows of its beams.

They read `_candidates` and `_files`, which no filter shadows. A qualified name would not suffice:
in a view, DuckDB resolves it to the TEMP view of that name.
"""

from reprocess.catalog.query.definitions.labels import EVENT_LABELS, select_collections
from reprocess.catalog.query.definitions.ranking import FALSE_ALARMS, RANK_INDEX, RANK_STEPS
from reprocess.catalog.tables import EVENT_OVERRIDES, EVENTS

_IS_CONFIRMED = "label IN ('burst', 'pulsar')"
# The margin covers the error of the Galactic model, and the halo.
_IS_EXTRAGALACTIC = "coalesce(dm > 1.2 * dm_galactic + 50, true)"

# A flag follows its data to another name if the flagged name holds no results.
_FLAGS = """
    WITH done AS (
        SELECT collection, file, beam, fingerprint FROM _files WHERE status = 'done'
    ), moved AS (
        SELECT flag_id, done.collection, done.file
        FROM (FROM _stored_flags ANTI JOIN done USING (collection, file)) AS flag
            JOIN done ON flag.fingerprint = done.fingerprint
                AND flag.beam IS NOT DISTINCT FROM done.beam
    )
    SELECT flag.* REPLACE (
        coalesce(moved.collection, flag.collection) AS collection,
        coalesce(moved.file, flag.file) AS file
    )
    FROM _stored_flags AS flag LEFT JOIN moved USING (flag_id)
"""
# Each file's flags, with overlaps removed: an interval starts after all earlier ones have ended.
_FILE_FLAGS = """
    SELECT collection, file, list({from_s: from_s, to_s: to_s, reason: reason} ORDER BY from_s)
        AS flags
    FROM (
        SELECT collection, file, reason, coalesce(flag.to_s, 'inf') AS to_s,
            greatest(flag.from_s, max(coalesce(flag.to_s, 'inf')) OVER (
                PARTITION BY collection, file ORDER BY flag.from_s, flag_id
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )) AS from_s
        FROM flags AS flag
    )
    WHERE from_s < to_s GROUP BY collection, file
"""
# Events are compared with the background of their `background_group`, which is null for a file
# that takes no part. Simulated data must not calibrate real data.
_SEARCHED_FILES = """
    SELECT *,
        count(DISTINCT coalesce(beam, -1)) OVER (PARTITION BY collection, pointing)
            AS done_beam_count,
        1 - coalesce(list_sum(
            [least(f.to_s, duration_s) - least(f.from_s, duration_s) FOR f IN flags]
        ) / duration_s, 0) AS unflagged_fraction,
        CASE WHEN seconds_background IS NOT NULL AND quality IS DISTINCT FROM 'unusable'
            THEN hash(backend, is_simulated) END AS background_group
    FROM _files LEFT JOIN ({file_flags}) USING (collection, file) WHERE status = 'done'
"""
_NO_FLAGS = """
    SELECT '' AS collection, '' AS file, [{from_s: 0.0, to_s: 0.0, reason: ''}] AS flags WHERE false
"""


def select_event_views(background: str, label_count: int, has_flags: bool) -> dict[str, str]:
    """{view: query}. `background` is a query of the stored rows of the background search.

    `_events` and `_background` lack the false alarms, which cost a scan of the whole background.
    """
    file_flags = _FILE_FLAGS if has_flags else _NO_FLAGS
    candidates = _select_labelled(label_count) if label_count else _select_unlabelled("_candidates")
    views = {
        "flags": _FLAGS,
        "event_labels": f"SELECT event_id, label FROM ({EVENT_LABELS})",
        "_searched_files": _SEARCHED_FILES.format(file_flags=file_flags),
        "_events": _select_primary_rows(candidates),
        "_background": _select_primary_rows(_select_unlabelled(f"({background})")),
    }
    for table in ("events", "background"):
        views[table] = (
            f"SELECT {', '.join(column.name for column in EVENTS)} FROM _{table} "
            f"LEFT JOIN ({FALSE_ALARMS}) USING (background_group, rank_index)"
        )
    return views | {"_unfiltered_events": views["events"]}


def _select_unlabelled(source: str) -> str:
    return f"SELECT *, NULL::VARCHAR AS label, accepted AS selected FROM {source}"


def _select_labelled(label_count: int) -> str:
    """Separate branches, so that a filter on `selected` reads only the confirmed rejected rows.

    The LIMIT removes no row. It tells the planner to hash the labels and not the candidates.
    """
    confirmed = (
        f"SELECT event_id, label FROM labelled WHERE {_IS_CONFIRMED} AND known_accepted IS NOT TRUE"
    )
    return f"""
        WITH labelled AS MATERIALIZED ({EVENT_LABELS} LIMIT {label_count:d})
        SELECT stored.*, label, coalesce({_IS_CONFIRMED}, true) AS selected
        FROM _candidates AS stored LEFT JOIN labelled USING (event_id) WHERE accepted
        UNION ALL
        SELECT stored.*, label, true
        FROM _candidates AS stored JOIN ({select_collections(confirmed, "event_id")})
            USING (event_id, collection)
        WHERE NOT accepted
        UNION ALL
        SELECT stored.*, label, false
        FROM _candidates AS stored LEFT JOIN labelled USING (event_id)
        WHERE NOT accepted AND ({_IS_CONFIRMED}) IS NOT TRUE
    """


def _select_primary_rows(rows: str) -> str:
    """The primary rows of the query `rows`, with their rank and their file's properties."""
    overrides = ", ".join(f"coalesce(event_{name}, {name}) AS {name}" for name in EVENT_OVERRIDES)
    return f"""
        SELECT * REPLACE (
            {overrides},
            coalesce(n_beams_searched, done_beam_count) AS n_beams_searched,
            selected AND flag_reason IS NULL AS selected
        ), rank_index / {RANK_STEPS} AS rank_statistic
        FROM (
            SELECT stored.*, quality, background_group, done_beam_count,
                {RANK_INDEX} AS rank_index, {_IS_EXTRAGALACTIC} AS is_extragalactic,
                stored.ra_deg AS beam_ra_deg, stored.dec_deg AS beam_dec_deg,
                pos_err_deg AS beam_radius_deg, accepted OR selected AS is_accepted_or_confirmed,
                [f.reason FOR f IN flags IF f.from_s <= greatest(time_s, 0) AND time_s < f.to_s][1]
                    AS flag_reason
            FROM ({rows}) AS stored LEFT JOIN _searched_files USING (collection, file)
            WHERE is_primary
        )
    """
