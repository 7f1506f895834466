"""FITS headers and table layouts, with bounds on how much of a corrupt file is read.

astropy parses the cards. It cannot read the archive's tables (a bit column with a TDIM), and
it reads a header with no END to the end of the file, so this module locates the HDUs itself.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from astropy.io.fits import Card, VerifyError

from reprocess.errors import BadFile
from reprocess.formats.reading.rawfile import ReadAt

BLOCK_BYTES = 2880
NUMBER_TYPES = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}
_MAX_HEADER_BLOCKS = 200
_MAX_HDUS = 64
_MAX_HDU_OFFSET_BYTES = 2**30
_PRINTABLE = bytes(byte if 32 <= byte < 127 else ord("?") for byte in range(256))
_TFORM = re.compile(r"(\d*)([A-Z]).*")
_TYPE_BITS = {"X": 1, "L": 8, "B": 8, "A": 8, "I": 16, "J": 32, "E": 32}
_TYPE_BITS |= {"K": 64, "D": 64, "C": 64, "P": 64, "M": 128, "Q": 128}


@dataclass(frozen=True)
class FitsColumn:
    number: int  # from 1, as in TFORMn
    code: str
    repeat: int
    offset: int  # bytes from the start of a row

    @property
    def width(self) -> int:
        return -(-self.repeat * _TYPE_BITS[self.code] // 8)

    @property
    def end(self) -> int:
        return self.offset + self.width


@dataclass(frozen=True)
class Hdu:
    """One header, and the byte offset of its data."""

    cards: list[str]
    data_offset: int = 0

    @cached_property
    def _by_keyword(self) -> dict[str, str]:
        return {card[:8].strip().upper(): card for card in self.cards[::-1] if card[8:10] == "= "}

    def _get_value(self, key: str) -> object:
        return _parse_card(self._by_keyword[key]) if key in self._by_keyword else None

    def get_text(self, key: str) -> str:
        """A keyword's value as text; empty if it is missing or holds the placeholder '*'."""
        value = self._get_value(key)
        return str(value).strip() if isinstance(value, str | int | float) and value != "*" else ""

    def get_number(self, key: str) -> float | None:
        """A keyword's finite number, even if written as text; otherwise None."""
        value = self._get_value(key)
        try:
            number = float(value) if isinstance(value, str | int | float) else math.nan
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def require_number(self, key: str) -> float:
        if (number := self.get_number(key)) is None:
            raise BadFile(f"the header keyword {key} is missing or is not a number")
        return number

    def require_count(self, key: str) -> int:
        number = self.require_number(key)
        if not 0 <= number < 2**63 or number % 1:
            raise BadFile(f"the header keyword {key} is {number:g}, not a non-negative integer")
        return int(number)

    def count_data_bytes(self) -> int:
        if not (axes := self.require_count("NAXIS")):
            return 0
        elements = math.prod(self.require_count(f"NAXIS{axis + 1}") for axis in range(axes))
        heap = self.require_count("PCOUNT") if self.get_number("PCOUNT") else 0
        return (elements + heap) * int(abs(self.require_number("BITPIX"))) // 8

    def parse_columns(self) -> dict[str, FitsColumn]:
        """In row order. Of two columns with the same name, the first is used."""
        columns: dict[str, FitsColumn] = {}
        offset = 0
        for number in range(1, self.require_count("TFIELDS") + 1):
            form = _TFORM.fullmatch(self.get_text(f"TFORM{number}").upper())
            if not form or form[2] not in _TYPE_BITS:
                raise BadFile(f"the table's TFORM{number} is missing or is not a FITS type")
            column = FitsColumn(number, form[2], int(form[1] or 1), offset)
            columns.setdefault(self.get_text(f"TTYPE{number}").upper(), column)
            offset += column.width
        if offset != (row_bytes := self.require_count("NAXIS1")):
            raise BadFile(f"the columns take {offset} bytes, but NAXIS1 is {row_bytes}")
        return columns


@lru_cache(maxsize=4096)  # a collection's files share most cards, and the driver reads them all
def _parse_card(card: str) -> object:
    try:
        return Card.fromstring(card).value
    except (VerifyError, ValueError):
        return None


def read_hdus(read_at: ReadAt) -> Iterator[Hdu]:
    """The file's headers, read lazily."""
    offset = 0
    for _ in range(_MAX_HDUS):
        if offset > _MAX_HDU_OFFSET_BYTES or read_at(offset, 8) not in (b"SIMPLE  ", b"XTENSION"):
            return
        yield (hdu := _read_hdu(read_at, offset))
        offset = hdu.data_offset + -(-hdu.count_data_bytes() // BLOCK_BYTES) * BLOCK_BYTES


def _read_hdu(read_at: ReadAt, offset: int) -> Hdu:
    cards: list[str] = []
    for start in range(offset, offset + _MAX_HEADER_BLOCKS * BLOCK_BYTES, BLOCK_BYTES):
        block = read_at(start, BLOCK_BYTES).translate(_PRINTABLE).decode()
        if len(block) < BLOCK_BYTES:
            raise BadFile("truncated within a FITS header")
        for index in range(0, BLOCK_BYTES, Card.length):
            card = block[index : index + Card.length].rstrip()
            if card.rstrip("? ") == "END":
                return Hdu(cards, start + BLOCK_BYTES)
            cards.append(card)
    raise BadFile(f"a FITS header has no END within {_MAX_HEADER_BLOCKS} blocks")
