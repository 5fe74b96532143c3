"""Weka's ARFF files, read with liac-arff."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa

from exactree.data.io.formats import open_text
from exactree.data.io.fragment import Fragment
from exactree.data.validation import format_repr
from exactree.errors import DataError
from exactree.utils.locations import Location

_ATTRIBUTE_PATTERN = re.compile(
    r"""\s*@attribute\s+('(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^\s{]+)\s*(\{.*\}|\w+)\s*(.*?)\s*""", re.I
)
_STRPTIME_DIRECTIVES = {
    **{"yyyy": "%Y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"},
    **{"HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"},
    **{"Z": "%z", "X": "%z", "XXX": "%z"},
}
_DEFAULT_DATE_FORMAT = "yyyy-MM-dd'T'HH:mm:ss"
_BATCH_ROWS = 2**13  # small, because the rows are Python objects


class ArffFile(Fragment):
    def __init__(self, path: Location) -> None:
        self._location, self.description = path, str(path)
        # The attributes that are read as strings: index -> (declared type, date format).
        self._string_attributes: dict[int, tuple[str, str]] = {}
        with self._open_decoder() as content:
            attributes = content["attributes"]
        fields = [
            (name, self._get_attribute_type(index, declared_type))
            for index, (name, declared_type) in enumerate(attributes)
        ]
        super().__init__(pa.schema(fields), str(path))
        self.declared_categories = {
            name: declared_type
            for name, declared_type in attributes
            if isinstance(declared_type, list)
        }

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        with self._open_decoder() as content:
            while rows := list(islice(content["data"], _BATCH_ROWS)):
                columns = list(zip(*rows, strict=True))
                yield pa.table({name: self._build_column(name, columns) for name in names})

    @contextmanager
    def _open_decoder(self) -> Iterator[dict[str, Any]]:
        import arff

        self._line_number = 0
        try:
            with open_text(self._location) as file:
                yield arff.load(self._rewrite_lines(file), return_type=arff.DENSE_GEN)
        except DataError:
            raise
        except (arff.ArffException, ValueError, IndexError) as error:
            if not self._line_number:
                raise DataError(
                    f"{self.description} is empty. It needs a header and rows."
                ) from error
            cause = _ERROR_DESCRIPTIONS.get(type(error).__name__, "is not valid ARFF")
            raise DataError(
                f"Cannot read {self.description}: line {self._line_number:,} {cause}. Correct or "
                "remove it."
            ) from error

    def _rewrite_lines(self, file: Iterable[str]) -> Iterator[str]:
        """Redeclare dates and integers as strings, as liac-arff rejects or rounds them."""
        index = 0
        for self._line_number, line in enumerate(file, 1):
            if match := _ATTRIBUTE_PATTERN.fullmatch(line):
                name, declared_type, rest = match.groups()
                if declared_type.lower() in ("date", "integer"):
                    date_format = _unquote(rest) or _DEFAULT_DATE_FORMAT
                    self._string_attributes[index] = declared_type.lower(), date_format
                    declared_type = "string"
                index += 1
                yield f"@attribute {name} {declared_type}"
            else:
                yield re.sub(r"(?i)^@relation\s.*", "@relation name", line.strip())

    def _get_attribute_type(self, index: int, declared_type: str | list[str]) -> pa.DataType:
        if index not in self._string_attributes:
            return pa.float64() if declared_type in ("NUMERIC", "REAL") else pa.string()
        declared_type, date_format = self._string_attributes[index]
        if declared_type == "integer":
            return pa.int64()
        return pa.timestamp("us", "UTC" if "%z" in _to_strptime_format(date_format) else None)

    def _build_column(self, name: str, columns: Sequence[Sequence[Any]]) -> pa.Array:
        index = self.schema.get_field_index(name)
        cells = columns[index]
        if index in self._string_attributes:
            cells = [None if cell is None else self._parse_cell(index, cell) for cell in cells]
        return pa.array(cells, self.schema.field(index).type)

    def _parse_cell(self, index: int, cell: str) -> int | datetime:
        declared_type, date_format = self._string_attributes[index]
        try:
            if declared_type == "date":
                return datetime.strptime(cell, _to_strptime_format(date_format))
            if abs(number := Decimal(cell)) < 2**63 and number == int(number):
                return int(number)
        except (ValueError, ArithmeticError):
            pass
        hint = (
            "Use the format yyyy-MM-dd HH:mm:ss"
            if declared_type == "date"
            else "Declare it numeric"
        )
        raise DataError(
            f"Attribute {format_repr(self.names[index])} of {self.description} is declared "
            f"{declared_type}, but {format_repr(cell)} is not a valid {declared_type}. {hint}, or "
            "correct the value."
        )


_ERROR_DESCRIPTIONS = {
    "BadAttributeName": "repeats an attribute's name",
    "BadAttributeType": "declares a type other than numeric, integer, nominal, string or date",
    "BadDataFormat": "does not have one value for each attribute",
    "BadNominalValue": "contains a value that its attribute does not declare",
    "BadNumericalValue": "contains text for a numeric attribute",
}


def _unquote(text: str) -> str:
    match = re.match(r"""(["'])((?:\\.|.)*?)\1|[^\s%]*""", text)
    return re.sub(r"\\(.)", r"\1", match[2] or match[0]) if match else ""


def _to_strptime_format(java_format: str) -> str:
    """Translate a Java date pattern. An unknown field is kept as a literal, so parsing fails."""

    def translate(match: re.Match[str]) -> str:
        return match[1] or _STRPTIME_DIRECTIVES.get(match[0], match[0])

    return re.sub(r"'([^']+)'|([a-zA-Z])\2*", translate, java_format)
