"""What an export knows of a result's column, from its name."""

from reprocess.catalog.tables import TABLES, TableColumn

_REAL, _INTEGER, _RATE_UNIT = "DOUBLE", "BIGINT", "d-1"
_HOURS = (
    TableColumn("hours", _REAL, "time searched, with simultaneous beams counted once", "h"),
    TableColumn("beam_hours", _REAL, "time searched, summed over distinct beams", "h"),
)
# The results of `reprocess exposure`, `rate` and `completeness`.
EXPOSURE = (
    TableColumn(
        "fluence_limit_jy_ms", _REAL, "the fluence to which the data was searched", "Jy ms"
    ),
    *_HOURS,
    TableColumn("deg2_hours", _REAL, "solid angle times time searched to that fluence", "deg2 h"),
)
RATE = (
    TableColumn("rate", _REAL, "bursts per day on the whole sky, above the threshold", _RATE_UNIT),
    TableColumn("rate_lower", _REAL, "lower limit of rate", _RATE_UNIT),
    TableColumn("rate_upper", _REAL, "upper limit of rate", _RATE_UNIT),
    TableColumn("confidence", _REAL, "confidence level of that central interval"),
    TableColumn("fluence_threshold_jy_ms", _REAL, "the rate's fluence threshold", "Jy ms"),
    TableColumn("slope", _REAL, "assumed slope of log N(>F) against log F"),
    TableColumn("n_bursts", _INTEGER, "selected extragalactic events in the exposure"),
    TableColumn("n_confirmed", _INTEGER, "those of them that are labelled burst"),
    TableColumn("false_events", _REAL, "expected false events, subtracted from n_bursts"),
    TableColumn("effective_deg2_hours", _REAL, "equivalent exposure at the threshold", "deg2 h"),
    *_HOURS,
    TableColumn("n_files_omitted", _INTEGER, "searched files that are left out"),
)
COMPLETENESS = (
    TableColumn("axis", "VARCHAR", "the binned column of injections"),
    TableColumn("bin_low", _REAL, "lower edge of the bin, in that column's unit"),
    TableColumn("bin_high", _REAL, "upper edge of the bin; null if it has none"),
    TableColumn("n_injected", _INTEGER, "bursts injected"),
    TableColumn("n_recovered", _INTEGER, "those of them that were found and accepted"),
    TableColumn("fraction", _REAL, "n_recovered / n_injected"),
    TableColumn("fraction_lower", _REAL, "lower limit of its 68% interval"),
    TableColumn("fraction_upper", _REAL, "upper limit of its 68% interval"),
)
_COLUMNS = {
    column.name: column
    for columns in (EXPOSURE, RATE, COMPLETENESS, *reversed(TABLES.values()))
    for column in columns
}
# The IVOA's Unified Content Descriptors, by which TOPCAT and Aladin recognise a column.
UCDS = {
    "candidate_id": "meta.id;meta.main",
    "source_id": "meta.id;meta.main",
    "event_id": "meta.id.parent",
    "known_source": "meta.id.assoc",
    "possible_source": "meta.id.assoc",
    "collection": "meta.dataset",
    "file": "meta.id;meta.file",
    "ra_deg": "pos.eq.ra;meta.main",
    "dec_deg": "pos.eq.dec;meta.main",
    "gl_deg": "pos.galactic.lon",
    "gb_deg": "pos.galactic.lat",
    "pos_err_deg": "stat.error;pos.eq",
    "separation_arcmin": "pos.angDistance",
    "mjd": "time.epoch",
    "start_mjd": "time.start",
    "duration_s": "time.duration",
    "tsamp_s": "time.resolution",
    "period_s": "time.period",
    "dm": "phys.dispMeasure",
    "dm_err": "stat.error;phys.dispMeasure",
    "dm_galactic": "phys.dispMeasure;meta.modelled",
    "snr": "stat.snr",
    "width_ms": "time.duration;src.var.pulse",
    "ref_freq_mhz": "em.freq",
    "freq_lo_mhz": "em.freq;stat.min",
    "freq_hi_mhz": "em.freq;stat.max",
    "flux_jy": "phot.flux.density;em.radio",
    "fluence_jy_ms": "phot.fluence;em.radio",
    "probability": "stat.probability",
    "accepted": "meta.code.qual",
}


def get_column(name: str) -> TableColumn:
    """The catalogue's column of this name, or one with no description and no unit."""
    return _COLUMNS.get(name, TableColumn(name, "", ""))
