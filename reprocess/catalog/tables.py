"""The catalogue's tables and columns, as plain data, so that a query need not import Arrow."""

import zlib
from typing import NamedTuple

DM_UNIT = "pc cm-3"


class TableColumn(NamedTuple):
    name: str
    type: str  # as SQL names it
    description: str
    unit: str = ""  # as FITS writes it


def _text(name: str, description: str) -> TableColumn:
    return TableColumn(name, "VARCHAR", description)


def _real(name: str, description: str, unit: str = "") -> TableColumn:
    return TableColumn(name, "DOUBLE", description, unit)


def _integer(name: str, description: str, unit: str = "") -> TableColumn:
    return TableColumn(name, "BIGINT", description, unit)


def _boolean(name: str, description: str) -> TableColumn:
    return TableColumn(name, "BOOLEAN", description)


def _measured(name: str, description: str, unit: str) -> tuple[TableColumn, TableColumn]:
    return _real(name, description, unit), _real(f"{name}_err", f"uncertainty of {name}", unit)


_FILE_KEY = (
    _text("collection", "the archive's collection, or the directory searched"),
    _text("pointing", "the beams that were recorded together"),
    _text("file", "the input file, relative to its collection"),
    _integer("beam", "the receiver's beam number"),
)
_BEAM_CENTRE = (
    _real("ra_deg", "right ascension of the beam's centre, J2000", "deg"),
    _real("dec_deg", "declination of the beam's centre, J2000", "deg"),
)
_RUN_ID = _text("run_id", "the run that made the row")

CANDIDATES = (
    _text("candidate_id", "the row's ID, the same on every run"),
    _text("event_id", "shared by one burst's rows in several beams: the brightest row's ID"),
    _boolean("is_primary", "the brightest row of its event"),
    _text("found_by", "dedisperse, direct or both"),
    *_FILE_KEY,
    _real("time_s", "the pulse's centre at ref_freq_mhz, from the start of the file", "s"),
    _real("mjd", "the same instant as a Modified Julian Date, topocentric UTC", "d"),
    _real("ref_freq_mhz", "centre of the highest channel", "MHz"),
    _real("dm", "dispersion measure", DM_UNIT),
    _real("dm_err", "uncertainty of dm", DM_UNIT),
    _real("snr", "signal-to-noise ratio"),
    _real("width_ms", "full width at half maximum, smearing included", "ms"),
    _real("freq_lo_mhz", "lower edge of the part of the band that holds the burst", "MHz"),
    _real("freq_hi_mhz", "upper edge of that part", "MHz"),
    _real("probability", "the classifier's probability that the burst is astrophysical"),
    _real("dm_saliency", "DM fitted to the saliency map", DM_UNIT),
    _real("dm_saliency_err", "uncertainty of dm_saliency", DM_UNIT),
    _real("snr_saliency", "S/N of the data along the fitted track, interference left out"),
    _real("snr_saliency_map", "contrast of the saliency map; high on noise too"),
    _boolean("saturated", "the digitiser ran out of range, so snr is a lower limit"),
    _boolean("from_template", "dm and width_ms are those fitted to another pulse of the pulsar"),
    _integer(
        "n_pulses", "pulses that the row stands for: components, and periodic ones with no row"
    ),
    _integer("n_beams", "beams in which the event was seen"),
    _boolean("accepted", "no cut failed"),
    _text(
        "reject_reason",
        "the first cut that failed: low_dm, multibeam, dispersion_index or classifier",
    ),
    *_BEAM_CENTRE,
    _real("gl_deg", "Galactic longitude", "deg"),
    _real("gb_deg", "Galactic latitude", "deg"),
    _real("pos_err_deg", "uncertainty of the position", "deg"),
    _real("dm_galactic", "the Galaxy's whole DM along this line of sight", DM_UNIT),
    _text("known_source", "the pulsar or published burst that matches"),
    _real("flux_jy", "peak flux density, a lower limit", "Jy"),
    _real(
        "fluence_jy_ms", "band-averaged fluence if on the beam's axis, so a lower limit", "Jy ms"
    ),
    _real("snr_dm0", "the best S/N of the same signal with no dedispersion"),
    _boolean("low_dm", "the sweep cannot be told from zero"),
    _boolean("multibeam", "a local signal is far likelier than a point source"),
    _boolean("has_pictures", "cut-outs are stored for this row"),
    _RUN_ID,
    _text("possible_source", "a source that may match, but not well enough for known_source"),
    _real("separation_arcmin", "angle to the known or possible source", "arcmin"),
    _real("snr_other_beams", "the highest S/N of the same track in another beam"),
    _real("dispersion_index", "fitted exponent of delay against frequency; -2 for a burst"),
    _real("dispersion_index_err", "uncertainty of dispersion_index"),
    _real("fluence_err_jy_ms", "uncertainty of fluence_jy_ms", "Jy ms"),
    _integer("n_beams_searched", "beams of the pointing that were searched"),
    _real("event_ra_deg", "right ascension fitted to all beams, J2000", "deg"),
    _real("event_dec_deg", "declination fitted to all beams, J2000", "deg"),
    _real("event_pos_err_deg", "uncertainty of that position", "deg"),
    _real("event_fluence_jy_ms", "fluence at that position", "Jy ms"),
    _real("event_fluence_err_jy_ms", "uncertainty of event_fluence_jy_ms", "Jy ms"),
)

# In `events`, each of these is replaced by the column `event_NAME`, where that is not null.
EVENT_OVERRIDES = {
    "ra_deg": "right ascension, J2000: fitted, or else the beam's centre",
    "dec_deg": "declination, J2000: fitted, or else the beam's centre",
    "pos_err_deg": "uncertainty of that position",
    "fluence_jy_ms": "fluence at the fitted position, or else the beam's lower limit",
    "fluence_err_jy_ms": "uncertainty of that fluence",
}
EVENTS = (
    *(
        column._replace(description=EVENT_OVERRIDES.get(column.name, column.description))
        for column in CANDIDATES
        if column.name not in {f"event_{name}" for name in EVENT_OVERRIDES}
    ),
    _text("label", "the event's label, whichever beam was shown"),
    _boolean("selected", "not flagged, and labelled burst or pulsar or, with no label, accepted"),
    _real("rank_statistic", "higher for an event that is less like noise and interference"),
    _real("expected_false_alarms", "false events of at least this rank in all the backend's data"),
    _boolean("false_alarms_is_upper_limit", "no background event ranks as high"),
    _boolean("is_extragalactic", "dm exceeds 1.2 dm_galactic + 50, or dm_galactic is not known"),
    _text("quality", "good, degraded or unusable: the quality of the file"),
    _text("flag_reason", "why `reprocess flag` excluded the data that holds the event"),
    _real("beam_ra_deg", "right ascension of the brightest beam's centre, J2000", "deg"),
    _real("beam_dec_deg", "declination of that beam's centre, J2000", "deg"),
    _real("beam_radius_deg", "half-power radius of that beam", "deg"),
)

FILES = (
    *_FILE_KEY,
    _text("status", "done, failed or skipped"),
    _text("message", "why it failed or was skipped, or a warning about it"),
    _integer("size_bytes", "size of the input", "byte"),
    _text("stamp", "changes when the input does, where that can be known"),
    _text("location", "the directory or address of its collection"),
    _text("path", "the input's path, if on a local disk"),
    _text("store", "where its Zarr store was written"),
    _text("doi", "the collection's DOI"),
    _text("source", "the source named in the header"),
    _text("telescope", "from the header"),
    _text("backend", "from the header"),
    _text("receiver", "from the header"),
    *_BEAM_CENTRE,
    _real("start_mjd", "start of the first sample, topocentric UTC", "d"),
    _real("duration_s", "length of the recording, dropped rows included", "s"),
    _real("tsamp_s", "sampling time", "s"),
    _integer("nchan", "number of channels"),
    _integer("nbits", "bits per stored number"),
    _real("freq_lo_mhz", "lower edge of the band", "MHz"),
    _real("freq_hi_mhz", "upper edge of the band", "MHz"),
    _text("bit_order", "msb or lsb: the end of a byte at which its first channel was read"),
    _real("seconds_searched", "length of the data searched", "s"),
    _real("masked_fraction", "fraction of duration_s masked as interference, or dropped"),
    _text("masked_mhz", "frequencies masked more than half the time, as --zap-mhz takes them"),
    _real("dm_max", "highest DM reached; the lowest is 0", DM_UNIT),
    _real("width_min_ms", "narrowest pulse searched", "ms"),
    _real("width_max_ms", "widest pulse searched", "ms"),
    _text("device", "cpu or gpu: where it was dedispersed"),
    _real("fetch_s", "time spent downloading", "s"),
    _real("convert_s", "time spent converting to Zarr", "s"),
    _real("search_s", "time spent searching", "s"),
    _real("inject_s", "time spent on injected bursts", "s"),
    _real("classify_s", "time spent on the classifier and the saliency maps", "s"),
    _integer("n_candidates", "its rows in candidates"),
    _integer("n_accepted", "those of them that are accepted"),
    _text("commit_id", "the commit that holds its results; a later one supersedes it"),
    _integer("revision", "how often its candidates were rescored or matched again"),
    _RUN_ID,
    _text("fingerprint", "identifies the observation by its content; null in format 1 rows"),
    _boolean("is_simulated", "the data are simulated, or a copy with injected bursts"),
    _integer("algorithm_version", "version of the search that made the row; null in format 1 rows"),
    _text("duplicate_of", "collection/file of the row that holds this observation's results"),
    _text("content_hash", "hash of all samples, which proves that two files are copies"),
    _text("polarisations", "aabb if two products were summed, iquv if the first was read alone"),
    _boolean("is_signed", "the samples were read as signed integers"),
    _text("weights", "hash of the networks' weights that scored its rows; null in format 1 rows"),
    _real("calibrate_s", "time spent on the background search and on data quality", "s"),
    _text("quality", "good, degraded or unusable"),
    _text("quality_reason", "why the quality is not good"),
    _real("seconds_usable", "length of the data in which a burst could be accepted", "s"),
    _real("seconds_background", "length of the data in the background search", "s"),
    _real(
        "fluence_limit_jy_ms",
        "fluence at which a reference burst is accepted half the time",
        "Jy ms",
    ),
)

INJECTIONS = (
    *_FILE_KEY,
    _real("time_s", "the true centre at the highest channel, from the start of the file", "s"),
    _real("dm", "the true DM", DM_UNIT),
    _real("width_ms", "the intrinsic full width at half maximum", "ms"),
    _real("scattering_ms", "the scattering time", "ms"),
    _real("spectral_index", "the slope of the spectrum"),
    _real("freq_lo_mhz", "lower edge of the part of the band that holds the burst", "MHz"),
    _real("freq_hi_mhz", "upper edge of that part", "MHz"),
    _real("band_fraction", "that part as a fraction of the band"),
    _real("snr_ideal", "S/N of a perfect matched filter on the digitised data"),
    _boolean("recovered", "found and accepted"),
    _text("lost_at", "the stage that lost it: search, or the cut that rejected it"),
    _real("found_time_s", "time_s of the event that matched", "s"),
    _real("found_dm", "its DM", DM_UNIT),
    _real("found_snr", "its S/N"),
    _real("found_width_ms", "its width", "ms"),
    _real("probability", "its probability"),
    _RUN_ID,
    _text("injection_id", "the row's ID; null in format 1 rows"),
    _boolean("has_pictures", "cut-outs are stored for this row; null in format 1 rows"),
    _real("fluence_jy_ms", "the true fluence, averaged over the recorded band", "Jy ms"),
    _real("ra_deg", "the true right ascension, J2000", "deg"),
    _real("dec_deg", "the true declination, J2000", "deg"),
    _real("beam_response", "fraction of fluence_jy_ms that this beam, the nearest, received"),
)

RUNS = (
    _text("run_id", "the run's ID"),
    TableColumn("started", "TIMESTAMP", "when it began, UTC"),
    _text("command", "the command line"),
    _text("version", "the version of reprocess"),
    _text("weights", "hash of the networks' weights"),
    _text("psrcat_version", "version of the ATNF Pulsar Catalogue that named pulsars"),
    _text("settings", "every setting, as JSON"),
)

_LABEL = (
    _text("candidate_id", "the row that was shown; the label applies to its whole event"),
    _text("label", "burst, pulsar, interference or noise"),
    TableColumn("labelled_at", "TIMESTAMP", "when the label was given, UTC"),
    _text("labelled_by", "who gave it; null in format 1 rows"),
    _text("comment", "that person's comment"),
)
LABELS = (*_LABEL, _boolean("is_disputed", "somebody else holds a different label of the event"))
LABEL_RECORDS = (
    _text("record_id", "the row's ID"),
    *_LABEL,
    _integer("sequence", "orders the rows without clocks; 0 in format 1 rows"),
    _text(
        "status",
        "current, revised (by its author), overruled (by somebody else) or undone; "
        "for a row with no label, undo or withdrawal",
    ),
)
LABEL_HISTORY = (*LABEL_RECORDS, _text("event_id", "the event that holds candidate_id"))

FLAGS = (
    _text("flag_id", "the flag's ID"),
    *(column for column in FILES if column.name in ("collection", "file", "beam", "fingerprint")),
    _real("from_s", "start of the excluded data, from the start of the file", "s"),
    _real("to_s", "its end; null for the end of the file", "s"),
    _text("reason", "why it is excluded"),
    TableColumn("flagged_at", "TIMESTAMP", "when it was flagged, UTC"),
)

BURST_FITS = (
    _text("candidate_id", "the candidate that was fitted"),
    _integer("n_components", "number of components in the best model"),
    *_measured("dm_structure", "DM at which the components are sharpest", DM_UNIT),
    *_measured("width_intrinsic_ms", "intrinsic FWHM of the brightest component", "ms"),
    *_measured("scattering_ms", "scattering time at 1 GHz; 0 if undetected", "ms"),
    *_measured("drift_mhz_per_ms", "drift of the components' centre frequencies", "MHz ms-1"),
    *_measured("fluence_fit_jy_ms", "fluence of the model, as if on the beam's axis", "Jy ms"),
    *_measured("toa_mjd", "arrival time: barycentric, TDB, at infinite frequency", "d"),
    _real("toa_ra_deg", "right ascension for which toa_mjd holds, J2000", "deg"),
    _real("toa_dec_deg", "declination for which toa_mjd holds, J2000", "deg"),
    _real("toa_position_err_s", "further uncertainty of toa_mjd from that position's", "s"),
    *_measured("toa_topocentric_mjd", "arrival time at the telescope and toa_freq_mhz, UTC", "d"),
    _real("toa_freq_mhz", "mean frequency of the brightest component", "MHz"),
    _text("telescope", "from the header"),
    _boolean("is_smeared", "the model includes dispersion smearing within each channel"),
    _text("components", "time, width, centre frequency and fluence of each component, as JSON"),
    TableColumn("fitted_at", "TIMESTAMP", "when it was fitted, UTC"),
)

# The tables of each commit. Each has a column `file`. Older parts read a new table as empty, and a
# new column as null.
PART_TABLES = {
    "candidates": CANDIDATES,
    "files": FILES,
    "injections": INJECTIONS,
    "background": CANDIDATES,
}
STORED_TABLES = PART_TABLES | {"runs": RUNS, "labels": LABELS, "label_history": LABEL_HISTORY}
# As SQL presents them.
TABLES = STORED_TABLES | {
    "events": EVENTS,
    "background": EVENTS,
    "flags": FLAGS,
    "burst_fits": BURST_FITS,
}
# The tables whose rows get an ID and can have pictures: (ID column, ID prefix).
ROW_IDS = {
    "candidates": ("candidate_id", ""),
    "background": ("candidate_id", "bg-"),
    "injections": ("injection_id", "inj-"),
}
# Compaction rewrites a part that was written with other tables or columns.
PART_SCHEMA_DIGEST = zlib.crc32(
    repr(
        {table: [column[:2] for column in columns] for table, columns in PART_TABLES.items()}
    ).encode()
)
