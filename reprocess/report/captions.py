"""A candidate's values as text, shared by the figures and the web pages."""

from datetime import timedelta

from reprocess.core.header import MJD_ZERO
from reprocess.core.terminal import escape_control_characters
from reprocess.inference.settings import PROBABILITY_MIN
from reprocess.report.candidate import Candidate, Row

_REASONS = {
    "low_dm": "the sweep cannot be told from zero",
    "multibeam": "the beams do not fit one point on the sky",
    "dispersion_index": "the sweep does not follow the dispersion law",
    "classifier": f"probability under {PROBABILITY_MIN:g}",
}


def format_verdict(row: Row) -> str:
    if row["accepted"]:
        return "accepted"
    return f"rejected: {_REASONS.get(row['reject_reason'], row['reject_reason'])}"


def format_selection(event: Row) -> str:
    """The pipeline's verdict on a row of `events`, and what overrides it."""
    verdict = format_verdict(event)
    if event["selected"] == event["accepted"]:
        return verdict
    cause = "a flag" if event["flag_reason"] else f"its label, {event['label']}"
    return f"{verdict}, but {'selected' if event['selected'] else 'excluded'} by {cause}"


def format_facts(candidate: Candidate) -> dict[str, str]:
    """{label: text}, without the values that are null in the catalogue."""
    row = candidate.row
    prefix = "≥ " if row["saturated"] else ""
    texts = {
        "S/N": f"{prefix}{row['snr']:.1f}",
        "DM": f"{format_with_error(row['dm'], row['dm_err'])} pc cm⁻³",
        "Width": _format_optional("{:.3g} ms", row["width_ms"]),
        "Band": _format_optional("{:.0f} to {:.0f} MHz", row["freq_lo_mhz"], row["freq_hi_mhz"]),
        "Fluence": _format_optional("≥ {:.3g} Jy ms", row["fluence_jy_ms"]),
        "Probability": _format_optional("{:.3f}", row["probability"]),
        "Saliency DM": format_with_error(row["dm_saliency"], row["dm_saliency_err"]),
        "Saliency S/N": _format_optional("{:.1f}", row["snr_saliency"]),
        "Galactic DM": _format_optional("{:.0f} pc cm⁻³", row["dm_galactic"]),
        "Known source": row["known_source"],
        "UTC": format_utc(row["mjd"]),
        "Time in file": f"{row['time_s']:.3f} s at {row['ref_freq_mhz']:g} MHz",
        "RA, Dec": format_position(row["ra_deg"], row["dec_deg"]),
        "l, b": _format_optional("{:.2f}°, {:+.2f}°", row["gl_deg"], row["gb_deg"]),
        "Field": candidate.file["source"],
        "Data": "simulated" if candidate.file["is_simulated"] else None,
        "Collection": row["collection"],
        "File": row["file"],
    }
    return _drop_missing(texts)


def format_evidence(candidate: Candidate) -> dict[str, str]:
    """What a referee asks for beyond `format_facts`, as {label: text}."""
    row, event = candidate.row, candidate.event
    bound = "< " if event["false_alarms_is_upper_limit"] else ""
    error_deg = row["event_pos_err_deg"]
    position = format_position(row["event_ra_deg"], row["event_dec_deg"])
    separation = _format_optional(" ({:.1f}′ away)", row["separation_arcmin"]) or ""
    index = row["dispersion_index"], row["dispersion_index_err"]
    texts = {
        "Expected false alarms": _format_optional(bound + "{:.3g}", event["expected_false_alarms"])
        or "not measured",
        "Dispersion index": _format_optional("{:.2f} ± {:.2f}", *index) or "not fitted",
        "Fitted position": _format_optional("{} ± {:.1f}′", position, error_deg and 60 * error_deg)
        or "not fitted",
        "S/N in other beams": _format_optional("{:.1f}", row["snr_other_beams"]),
        "Possible source": _format_optional("{}{}", row["possible_source"], separation),
        "Data quality": None if event["quality"] == "good" else event["quality"],
        "Flagged": event["flag_reason"],
    }
    return _drop_missing(texts)


def format_measurements(row: Row) -> dict[str, str]:
    """The values that an injection has too."""
    return {
        "S/N": f"{row['snr']:.1f}",
        "DM": f"{row['dm']:.1f}",
        "Width": f"{row['width_ms']:.3g} ms",
    }


def _drop_missing(texts: dict[str, str | None]) -> dict[str, str]:
    return {name: escape_control_characters(value) for name, value in texts.items() if value}


def _format_optional(template: str, *values: float | str | None) -> str | None:
    return None if None in values else template.format(*values)


def format_with_error(value: float | None, error: float | None) -> str | None:
    if error is None:
        return _format_optional("{:.1f}", value)
    decimals = 2 if error < 0.1 else 1 if error < 10 else 0
    return _format_optional(f"{{:.{decimals}f}} ± {{:.{decimals}f}}", value, error)


def format_utc(mjd: float | None) -> str | None:
    if mjd is None or not 15_000 < mjd < 100_000:  # some headers hold no date
        return None
    instant = MJD_ZERO + timedelta(milliseconds=round(mjd * 86_400_000))
    return instant.isoformat(" ", "milliseconds")


def format_position(ra_deg: float | None, dec_deg: float | None) -> str | None:
    """To a second of time and a minute of arc: a beam is far wider than that."""
    if ra_deg is None or dec_deg is None:
        return None
    minutes, seconds = divmod(round(ra_deg * 240) % 86400, 60)
    degrees, arcminutes = divmod(round(abs(dec_deg) * 60), 60)
    sign = "−" if dec_deg < 0 else "+"
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02} {sign}{degrees:02}:{arcminutes:02}"
