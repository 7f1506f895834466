-- Known pulsars that were detected: one row per pulsar.
SELECT
    known_source,
    count(*) AS n_pulses,
    count(DISTINCT pointing) AS n_pointings,
    median(dm) AS dm,
    max(snr) AS best_snr,
    arg_max(candidate_id, snr) AS best_candidate
FROM events
WHERE selected AND known_source NOT LIKE 'FRB%'
GROUP BY known_source
ORDER BY best_snr DESC
