"""Tables with units: Parquet, ECSV, FITS and VOTable."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.io import votable
from astropy.io.votable.tree import CooSys, Info
from astropy.table import MaskedColumn, Table

import reprocess
from reprocess.catalog.export.columns import UCDS, get_column
from reprocess.catalog.query.sql import Connection, fetch_records
from reprocess.core.terminal import escape_control_characters
from reprocess.errors import ReprocessError

ASTROPY_MAX_ROWS = 500_000  # astropy holds the table in memory; the other formats stream
_PARQUET_BATCH_ROWS = 100_000
_COORDINATE_SYSTEM_ID = "J2000"
_DOI_SQL = "SELECT DISTINCT doi FROM files WHERE doi <> '' ORDER BY doi"


def write_parquet(connection: Connection, path: Path) -> None:
    batches = connection.sql("FROM result").to_arrow_reader(_PARQUET_BATCH_ROWS)
    fields = [
        field.with_metadata({"unit": column.unit, "description": column.description})
        for field in batches.schema
        for column in [get_column(field.name)]
    ]
    with pq.ParquetWriter(path, pa.schema(fields), compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_ecsv(connection: Connection, path: Path) -> None:
    _build_table(connection).write(path, format="ascii.ecsv", overwrite=True)


def write_fits(connection: Connection, path: Path) -> None:
    _build_table(connection, is_ascii=True).write(path, format="fits", overwrite=True)


def write_votable(connection: Connection, path: Path) -> None:
    document = votable.from_table(_build_table(connection))
    resource = document.resources[0]
    frame = CooSys(_COORDINATE_SYSTEM_ID, "J2000", system="eq_FK5", config={})
    resource.coordinate_systems.append(frame)
    for field in document.get_first_table().fields:
        field.ucd = UCDS.get(field.name)
        if field.name in ("ra_deg", "dec_deg"):
            field.ref = _COORDINATE_SYSTEM_ID
    infos = [("software", f"reprocess {reprocess.__version__}", "")]
    for run in fetch_records(connection, "FROM runs ORDER BY started"):
        details = "version {version}; weights {weights}; psrcat {psrcat_version}; {command}"
        infos.append(("run", run["run_id"], escape_control_characters(details.format_map(run))))
    for (doi,) in connection.execute(_DOI_SQL).fetchall():
        infos.append(("catalogue_data_doi", escape_control_characters(doi), ""))
    for index, (name, value, content) in enumerate(infos):
        resource.infos.append(info := Info(f"info{index}", name, value))
        info.content = content or None
    document.to_xml(str(path))


def _build_table(connection: Connection, is_ascii: bool = False) -> Table:
    rows = connection.sql(f"FROM result LIMIT {ASTROPY_MAX_ROWS + 1}").to_arrow_table()
    if len(rows) > ASTROPY_MAX_ROWS:
        raise ReprocessError(
            f"this format takes at most {ASTROPY_MAX_ROWS:,} rows: "
            "restrict the query, or use parquet or csv"
        )
    return Table([_build_column(name, rows[name], is_ascii) for name in rows.column_names])


def _build_column(name: str, values: pa.ChunkedArray, is_ascii: bool) -> MaskedColumn:
    mask = values.is_null().to_numpy()
    fill_value: Any = ""
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        fill_value, values = np.nan, values.cast(pa.float64())
    elif pa.types.is_integer(values.type):
        fill_value, values = np.iinfo(np.int64).min, values.cast(pa.int64())
    elif pa.types.is_boolean(values.type):
        fill_value = False
    if fill_value == "":
        # None of these formats can hold control characters.
        texts = [
            "" if value is None else escape_control_characters(str(value))
            for value in values.to_pylist()
        ]
        data = np.array(texts, dtype=str)
        if is_ascii:
            data = np.strings.encode(data, "ascii", "backslashreplace")
    else:
        data = values.fill_null(fill_value).to_numpy()
    column = get_column(name)
    unit, description = column.unit or None, column.description or None
    return MaskedColumn(data, name, mask, fill_value, unit=unit, description=description)
