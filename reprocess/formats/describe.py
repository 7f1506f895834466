"""A header as text, for `reprocess info`."""

from reprocess.core.coordinates import DEGREES_PER_HOUR, format_sexagesimal
from reprocess.core.header import Header


def describe_header(header: Header) -> str:
    """One line for each known field."""
    sample_type = "float" if header.nbits == 32 else "signed" if header.signed else "unsigned"
    depth = f"{header.nbits}-bit {sample_type}"
    bit_order = f"{header.bit_order}, first channel {'highest' if header.msb_first else 'lowest'}"
    products = " + ".join(str(pol + 1) for pol in header.intensity_pols)
    polarisations = f"{header.npol}; intensity is number {products}"
    polarisations += _format_reason(header.polarisations_from, "--polarisations")
    lines = {
        "telescope": header.telescope,
        "receiver": header.receiver,
        "backend": header.backend,
        "source": header.source,
        "simulated": header.is_simulated and "yes",
        "beam": header.beam,
        "position": _format_position(*header.get_position(0)),
        "scan ends at": header.scan_positions
        and _format_position(*header.get_position(header.duration_s)),
        "start": header.start_day
        and f"{header.start_utc.isoformat(' ', 'milliseconds')} UTC, MJD {header.start_mjd:.9f}",
        "length": f"{header.duration_s:.6g} s, "
        f"{header.n_samples} samples of {header.tsamp_s * 1e6:.6g} µs",
        "channels": f"{header.nchan} of {header.channel_width_mhz:.6g} MHz, "
        f"from {header.freqs_mhz[0]:.7g} to {header.freqs_mhz[-1]:.7g} MHz",
        "coherent DM": header.channel_dm,
        "depth": depth + _format_reason(header.signed_from, "--signedness"),
        "bit order": header.bit_order
        and bit_order
        + (_format_reason(header.bit_order_from, "--bit-order") or " (the format's convention)"),
        "polarisations": polarisations if header.npol > 1 else 1,
        "fingerprint": header.fingerprint,
    }
    rows = [*lines.items(), *(("note", note) for note in header.notes)]
    return "\n".join(f"{label:<15}{value}" for label, value in rows if value)


def _format_reason(decided_by: str, option: str) -> str:
    return {"format": "", "data": " (shown by the data)", "user": f" (set by {option})"}[decided_by]


def _format_position(ra_deg: float | None, dec_deg: float | None) -> str:
    if ra_deg is None or dec_deg is None:
        return ""
    right_ascension = format_sexagesimal(ra_deg / DEGREES_PER_HOUR, 2)
    return f"{right_ascension} {format_sexagesimal(dec_deg, 1)} (J2000)"
