"""SQL for `labels` and `label_history`, which assigns the stored records to today's events."""


def select_collections(rows: str, id_column: str) -> str:
    """The query `rows`, with each `collection` that may hold its ID. A scan can skip the others.

    An ID starts with the hash of its collection and file. One that does not may be anywhere.
    """
    return f"""
        WITH hashes AS (
            SELECT left(sha256(collection || chr(0) || file), 12) AS id_prefix, collection
            FROM _files
        ), collections AS (SELECT list(DISTINCT collection) AS all_collections FROM hashes)
        SELECT located.*,
            unnest(if(collection IS NULL, all_collections, [collection])) AS collection
        FROM ({rows}) AS located LEFT JOIN hashes ON id_prefix = left({id_column}, 12), collections
    """


_UNRESOLVED = "SELECT candidate_id FROM _label_records ANTI JOIN on_accepted USING (candidate_id)"
# Most labels are on accepted rows, which are few. DuckDB skips a scan that is joined to no rows, so
# the rejected rows are read only if some label needs them. No filter shadows `_candidates`.
_HISTORY = f"""
    WITH on_accepted AS MATERIALIZED (
        SELECT candidate_id, event_id, is_primary AS known_accepted
        FROM _candidates SEMI JOIN _label_records USING (candidate_id) WHERE accepted
    ), on_rejected AS (
        SELECT candidate_id, event_id, false
        FROM _candidates SEMI JOIN ({select_collections(_UNRESOLVED, "candidate_id")})
            USING (candidate_id, collection)
        WHERE NOT accepted
    )
    SELECT _label_records.*, coalesce(event_id, candidate_id) AS event_id, known_accepted
    FROM _label_records LEFT JOIN (FROM on_accepted UNION ALL FROM on_rejected) USING (candidate_id)
"""
# Several labels are current if their authors did not see each other's. The first then applies,
# since it was not replaced deliberately. In format 1, where `sequence` is 0, the latest applies.
EVENT_LABELS = f"""
    SELECT *, count(DISTINCT label) OVER (PARTITION BY event_id) > 1 AS is_disputed
    FROM ({_HISTORY}) WHERE status IN ('current', 'overruled')
    QUALIFY status = 'current' AND 1 = row_number() OVER (
        PARTITION BY event_id, status ORDER BY sequence, labelled_at DESC, record_id
    )
"""
LABEL_SOURCES = {"labels": EVENT_LABELS, "label_history": _HISTORY}
