"""SQL for the ranking statistic, and for the false alarms expected at each rank.

A false event is noise or RFI, so the odds against a burst are the sum of two terms. That of noise
falls as a Gaussian in S/N. That of RFI is the classifier's odds, divided by S/N squared, which
orders the events whose probability has saturated. An event ranks high only if both are small: a
bright event that the classifier doubts ranks low, and so does a marginal one that it is sure of.
"""

NOISE_SNR = 7.0  # a survey's Gaussian noise gives a few events of this S/N
REFERENCE_SNR = 10.0  # at which the RFI term equals the classifier's odds
MIN_PROBABILITY = 1e-6  # of either class; a float32 probability resolves little below this
MAX_RANKED_SNR = 1000.0
REJECTED_OFFSET = 100  # more than the statistic's range, so any accepted event outranks the rest
MIN_RANK, MAX_RANK = -140, 30  # bounds that follow from the constants above
RANK_STEPS = 100  # per unit: the statistic is discrete, so that false alarms are a lookup table

EVENT_ORDER = "selected DESC, expected_false_alarms NULLS LAST, rank_statistic DESC, candidate_id"

# DuckDB's `greatest` ignores null, so a row with no probability or S/N gets the lowest value.
_SNR = f"least(greatest(snr, 1), {MAX_RANKED_SNR})"
_NOISE_ODDS = f"exp(({NOISE_SNR**2} - pow({_SNR}, 2)) / 2)"
_RFI_ODDS = (
    f"greatest(1 - coalesce(probability, 0), {MIN_PROBABILITY}) "
    f"/ greatest(probability, {MIN_PROBABILITY}) * pow({REFERENCE_SNR} / {_SNR}, 2)"
)
RANK_INDEX = (
    f"({RANK_STEPS} * (if(accepted, 0, -{REJECTED_OFFSET}) - ln({_NOISE_ODDS} + {_RFI_ODDS})))"
    "::BIGINT"
)


# The ratio of the data searched to the data in the background search; null if the latter is empty.
BACKGROUND_SCALE = (
    "sum(seconds_searched * unflagged_fraction) "
    "/ nullif(sum(seconds_background * unflagged_fraction), 0)"
)
FALSE_ALARMS = f"""
    WITH scales AS (
        SELECT background_group, {BACKGROUND_SCALE} AS scale FROM _searched_files
        WHERE background_group IS NOT NULL GROUP BY ALL HAVING scale IS NOT NULL
    ), counts AS (
        SELECT background_group, rank_index, count(*) AS event_count
        FROM _background WHERE flag_reason IS NULL GROUP BY ALL
    )
    SELECT background_group, rank_index,
        scale * greatest(sum(event_count) OVER higher, 1) AS expected_false_alarms,
        sum(event_count) OVER higher IS NULL AS false_alarms_is_upper_limit
    FROM scales CROSS JOIN range({MIN_RANK * RANK_STEPS}, {MAX_RANK * RANK_STEPS}) AS _(rank_index)
        LEFT JOIN counts USING (background_group, rank_index)
    WINDOW higher AS (PARTITION BY background_group ORDER BY rank_index DESC)
"""
