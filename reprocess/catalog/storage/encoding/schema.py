"""Arrow schemas of the tables, and conversion of rows to them."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from reprocess.catalog.storage.encoding.conversions import Substitutions
from reprocess.catalog.storage.layout import FORMAT_VERSION
from reprocess.catalog.tables import STORED_TABLES
from reprocess.core.header import Header

if TYPE_CHECKING:
    import pandas as pd

_ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "DOUBLE": pa.float64(),
    "BIGINT": pa.int64(),
    "BOOLEAN": pa.bool_(),
    "TIMESTAMP": pa.timestamp("us"),
}
_HEADER_FIELDS = (
    *("beam", "source", "telescope", "backend", "receiver", "ra_deg", "dec_deg"),
    *("start_mjd", "duration_s", "tsamp_s", "nchan", "nbits", "is_simulated"),
)


@cache
def get_arrow_schema(table: str) -> pa.Schema:
    fields = [
        pa.field(c.name, _ARROW_TYPES[c.type], True, {"description": c.description, "unit": c.unit})
        for c in STORED_TABLES[table]
    ]
    return pa.schema(fields, {"format_version": str(FORMAT_VERSION)})


def conform_table(table: str, rows: pa.Table, names: Sequence[str] | None = None) -> pa.Table:
    """`rows` with the columns `names`, by default all of `table`'s. Missing ones are null."""
    schema, present = get_arrow_schema(table), set(rows.column_names)
    if names is not None:
        schema = pa.schema(map(schema.field, names), schema.metadata)
    columns = [rows[f.name] if f.name in present else pa.nulls(len(rows), f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def to_arrow(table: str, rows: pd.DataFrame, shared: Mapping[str, Any] | None = None) -> pa.Table:
    """`rows`, each with the `shared` values, in the table's schema.

    NaN and missing columns become null. Columns that the table lacks are dropped.
    """
    columns = {}
    for field in get_arrow_schema(table):
        if shared and field.name in shared:
            columns[field.name] = pa.repeat(pa.scalar(shared[field.name], field.type), len(rows))
        elif len(rows) and field.name in rows:
            columns[field.name] = pa.array(rows[field.name], from_pandas=True).cast(field.type)
    return conform_table(table, pa.table(columns))


def replace_column(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), rows.field(name), values)


def substitute_text(rows: pa.Table, substitutions: Substitutions) -> pa.Table:
    for name in substitutions.keys() & rows.column_names:
        for pattern, replacement in substitutions[name]:
            replaced = pc.replace_substring_regex(rows[name], pattern, replacement)
            rows = replace_column(rows, name, replaced)
    return rows


def make_candidate_id(collection: str, file: str, time_s: float, dm: float) -> str:
    """An ID such as `3fa9c2d41b07-t12345-dm475`: the file's hash, the millisecond and the DM.

    It is coarse, so that rounding on other hardware rarely separates a row from its label.
    """
    digest = hashlib.sha256(f"{collection}\0{file}".encode()).hexdigest()[:12]
    return f"{digest}-t{round(time_s * 1000)}-dm{round(dm)}"


def make_candidate_ids(collection: str, rows: pd.DataFrame) -> list[str]:
    """Each row's ID. Where several would share one, the fainter ones get `-2`, `-3` and so on."""
    keys = zip(*(rows[name].tolist() for name in ("file", "time_s", "dm")), strict=True)
    ids = [make_candidate_id(collection, *key) for key in keys]
    order = (-rows["snr"].to_numpy()).argsort(kind="stable") if "snr" in rows else range(len(ids))
    counts: Counter[str] = Counter()
    for index in order:
        counts[ids[index]] += 1
        if counts[ids[index]] > 1:
            ids[index] += f"-{counts[ids[index]]}"
    return ids


def get_header_columns(header: Header) -> dict[str, Any]:
    """The columns of `files` that come from a header."""
    return {name: getattr(header, name) for name in _HEADER_FIELDS} | {
        "freq_lo_mhz": float(header.freqs_mhz.min()) - header.channel_width_mhz / 2,
        "freq_hi_mhz": header.ref_freq_mhz + header.channel_width_mhz / 2,
        "bit_order": header.bit_order or None,
        "polarisations": header.polarisations or None,
        "is_signed": header.signed,
    }
