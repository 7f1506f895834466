-- Bursts from no known source, with more DM than the Galaxy can give: one row per burst.
-- Those that noise and RFI are least likely to imitate come first. Bursts with no position stay in.
SELECT *, nullif(concat_ws('; ',
    if(n_beams_searched < 2, 'not checked against other beams', NULL),
    if(quality = 'unusable', 'unusable file', NULL),
    if(expected_false_alarms IS NULL, 'no background', NULL)
), '') AS caveat
FROM events
WHERE selected AND known_source IS NULL AND is_extragalactic
ORDER BY expected_false_alarms NULLS LAST, rank_statistic DESC, candidate_id
