-- Bursts from no known source, with a DM that the Galaxy can give: one row per burst.
SELECT *
FROM events
WHERE selected AND known_source IS NULL AND NOT is_extragalactic
ORDER BY expected_false_alarms NULLS LAST, rank_statistic DESC, candidate_id
