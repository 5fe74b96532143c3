"""Parsers for numbers, booleans, dates and times in text files.

Each parser takes distinct, trimmed, non-missing strings. It returns their values, or None if any
string is not in its format. It raises `AmbiguousTextError` if two interpretations differ.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.arrow_types import MAX_DECIMAL_DIGITS, TypeFamily
from exactree.data.validation import format_repr

_SPACE_OR_APOSTROPHE = "[ '\u2019\u00a0\u202f\u2009]"  # always thousands separators
_UNICODE_MINUS = "\u2212"


def _build_number_pattern(decimal: str, thousands: str) -> str:
    groups = rf"(({thousands}\d\d)*({thousands}\d{{3}})+)|({_SPACE_OR_APOSTROPHE}\d{{3}})+"
    integer = rf"(\d+|[1-9]\d{{0,2}}({groups}))"
    return (
        rf"[+\-{_UNICODE_MINUS}]?(({integer}({decimal}\d*)?|{decimal}\d+)(e[+-]?\d+)?|inf(inity)?)"
    )


MISSING_VALUE_PATTERN = (
    r"|na|n/a|n\.a\.|#n/a|<na>|-?nan|nat|null|\(null\)|none|nil|\\n|\?|\.|--?" "|\u2013|\u2014"
)
NUMBER_PATTERN_BY_SEPARATOR = {
    ".": _build_number_pattern(r"\.", ","),
    ",": _build_number_pattern(",", r"\."),
}
NUMBER_PATTERN = "|".join(NUMBER_PATTERN_BY_SEPARATOR.values())
# Also matches $5, 12% and (30).
AMOUNT_PATTERN = rf"[-+(]?(\p{{Sc}} ?)?({NUMBER_PATTERN})[\s\p{{Zs}}]?[%\p{{Sc}}]?[)-]?"
TIME_PATTERN = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?"
_MONTH_PATTERN = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PATTERN = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{_MONTH_PATTERN}[- ]\d{{2,4}}|{_MONTH_PATTERN} \d\d?, \d{{4}}"
)
INSTANT_PATTERN = rf"({_DATE_PATTERN})([ t]{TIME_PATTERN} ?(z|utc|[+-]\d\d(:?\d\d)?)?)?"

_DATE_FORMATS = [
    *(
        separator.join(order)
        for separator in "/.-"
        for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"))
    ),
    *("%m/%d/%Y", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
]
_TIME_FORMATS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]


class AmbiguousTextError(ValueError):
    """Text has two interpretations. The message is appended to "Column 'name' contains"."""


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    is_match = pc.match_substring_regex(texts, f"^(?:{pattern})$", ignore_case=True)
    return is_match.to_numpy(zero_copy_only=False)


def is_all_matching(texts: pa.Array, pattern: str) -> bool:
    return bool(
        match_pattern(texts[:64], pattern).all() and match_pattern(texts[64:], pattern).all()
    )


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER_PATTERN, text.strip(), re.IGNORECASE) is not None


def is_missing_marker(text: str) -> bool:
    return re.fullmatch(MISSING_VALUE_PATTERN, text, re.IGNORECASE) is not None


def parse_booleans(texts: pa.Array) -> pa.Array | None:
    return pa.array(match_pattern(texts, "true")) if is_all_matching(texts, "true|false") else None


def normalize_numbers(texts: pa.Array, decimal_separator: str) -> pa.Array:
    """Rewrite numbers with a decimal point, an ASCII minus sign and no thousands separators."""
    thousands = "[.]" if decimal_separator == "," else ","
    normalized = pc.replace_substring_regex(texts, rf"^\+|{thousands}|{_SPACE_OR_APOSTROPHE}", "")
    return pc.replace_substring(pc.replace_substring(normalized, ",", "."), _UNICODE_MINUS, "-")


def parse_normalized_numbers(texts: pa.Array, exact: bool) -> pa.Array:
    """Parse to integers or float64; with `exact`, to decimals instead of float64 if possible."""
    if is_all_matching(texts, r"-?\d+"):
        integers = _try_casts(texts, [pa.int64(), pa.uint64()])
        return _parse_decimals(texts) if integers is None else integers
    if exact and is_all_matching(texts, r"[-\d.]+"):
        return _parse_decimals(texts)
    long_integers = texts.filter(match_pattern(texts, r"-?\d{16,}")).to_pylist()
    if any(float(text) != Decimal(text) for text in long_integers):
        return _parse_decimals(texts)
    return texts.cast(pa.float64())


def _parse_decimals(texts: pa.Array) -> pa.Array:
    try:
        return pa.array([Decimal(text) for text in texts.to_pylist()])
    except (pa.ArrowException, TypeError) as error:
        raise AmbiguousTextError(
            f"numbers that neither float64 nor a {MAX_DECIMAL_DIGITS}-digit decimal represents "
            "exactly. Round them"
        ) from error


def parse_instants(texts: pa.Array) -> pa.Array | None:
    if not is_all_matching(texts, INSTANT_PATTERN):
        return None
    iso = pc.replace_substring_regex(texts, r" ?(UTC|Z)$", "Z")
    timestamp_types = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
    if (values := _try_casts(iso, [pa.date32(), *timestamp_types])) is not None:
        return values
    results = _parse_with_each_date_format(texts.to_pylist())
    if len(results) > 1:
        pairs = zip(texts.to_pylist(), *results[:2], strict=True)
        text = next(text for text, first, second in pairs if first != second)
        raise AmbiguousTextError(
            f"{format_repr(text)}, which may have the day or the month first. Write dates as "
            "2024-01-31"
        )
    if not results:
        return None
    values = pa.array(results[0], pa.timestamp("us"))
    return values if match_pattern(texts, ".*:.*").any() else values.cast(pa.date32())


def parse_times(texts: pa.Array) -> pa.Array | None:
    if not is_all_matching(texts, TIME_PATTERN):
        return None
    if is_all_matching(texts, r"\d\d:\d\d(:[\d.]+)?"):
        iso_texts = pc.binary_join_element_wise("1970-01-01", texts, " ")
        timestamps = _try_casts(iso_texts, [pa.timestamp("us"), pa.timestamp("ns")])
        return None if timestamps is None else timestamps.view(pa.time64(timestamps.type.unit))
    times = _parse_datetimes(texts.to_pylist(), _TIME_FORMATS, datetime.time)
    return None if times is None else pa.array(times, pa.time64("us"))


TEMPORAL_PARSERS = {TypeFamily.INSTANT: parse_instants, TypeFamily.TIME: parse_times}


def _parse_with_each_date_format(texts: list[str]) -> list[list[datetime]]:
    """Return the distinct results of the date formats that parse all of `texts`."""
    results = []
    for date_format in _DATE_FORMATS:
        formats = [date_format, *map("".join, product([date_format], " T", _TIME_FORMATS))]
        result = _parse_datetimes(texts, formats, lambda value: value)
        if result and result not in results:
            results.append(result)
    return results


def _parse_datetimes(
    texts: list[str], formats: list[str], convert: Callable[[datetime], Any]
) -> list[Any] | None:
    formats, values = list(formats), []
    for text in texts:
        for text_format in formats:
            try:
                values.append(convert(datetime.strptime(text, text_format)))
            except ValueError:
                continue
            # Move to front: the next text probably has this format, and a failed parse is slow.
            formats.insert(0, formats.pop(formats.index(text_format)))
            break
        else:
            return None
    return values


def _try_casts(texts: pa.Array, types: list[pa.DataType]) -> pa.Array | None:
    for arrow_type in types:
        try:
            return texts.cast(arrow_type)
        except pa.ArrowInvalid:
            continue
    return None


def find_first_unparsable(texts: pa.Array, is_time: bool) -> np.ndarray:
    """Return a mask of the first text at which parsing fails.

    It bisects over prefixes, because a text may be valid alone and conflict with earlier ones.
    """
    parse = parse_times if is_time else parse_instants

    def fails_through(index: int) -> bool:
        try:
            return parse(texts[: index + 1]) is None
        except AmbiguousTextError:
            return False

    return np.arange(len(texts)) == bisect_left(range(len(texts) - 1), True, key=fails_through)
