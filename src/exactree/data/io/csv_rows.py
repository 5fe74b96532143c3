"""Removes the rows of a CSV file that are not data: units, repeated headers, totals, empty rows."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.conversion import to_numeric_column
from exactree.data.io.text_parsers import (
    NUMBER_PATTERN_BY_SEPARATOR,
    is_missing_marker,
    is_number,
    match_pattern,
    normalize_numbers,
)
from exactree.data.validation import emit_data_warning
from exactree.utils.strings import pluralize

_SUMMARY_LABEL_PATTERN = re.compile(
    r"\W*(grand |sub-?)?(total\w*|totaal|sum|summe|somme|suma|gesamt\w*|average|avg|mean"
    r"|итого|合计|合計)\b",
    re.IGNORECASE,
)
_DASH_PATTERN = re.compile("[-\u2013\u2014]+")
_EDGE_ROWS = 64  # examined at the start and at the end of a file
_MIN_ROWS_BY_HAS_LABEL = {True: 2, False: 5}  # with fewer, a sum may be a coincidence
_MIN_UNLABELED_SUMS = 2
_SUM_TOLERANCE, _MEAN_TOLERANCE = 1e-3, 1e-2  # relative; a displayed number is rounded


def remove_units_row(table: pa.Table, description: str) -> pa.Table:
    """Remove the first row of a file if it holds units, such as kg or a dash."""
    if len(table) < 2 or any(map(is_number, _iter_row(table, 0))):
        return table
    if not _starts_with_units(table[:_EDGE_ROWS]):
        return table
    emit_data_warning(f"Skipped the row of units below the header of {description}.")
    return table[1:]


def remove_headers(table: pa.Table, header: Sequence[str], description: str) -> pa.Table:
    if all(is_number(name) for name in header if name):  # a data row may equal such a header
        return table
    rows = _remove_rows(table, header)
    if n_rows := len(table) - len(rows):
        emit_data_warning(
            f"Skipped {pluralize(n_rows, 'repetition')} of the header in {description}."
        )
    return rows


def remove_empty_rows(table: pa.Table) -> pa.Table:
    """A spreadsheet saves an empty row as delimiters only."""
    return _remove_rows(table, [""] * table.num_columns)


def warn_trailing_empty_rows(table: pa.Table, description: str) -> None:
    """At the end of a file, they are as likely to be a spreadsheet's padding as data."""
    if len(table) and not any(_iter_row(table, len(table) - 1)):
        emit_data_warning(
            f"{description} ends with empty cells, which are read as rows of missing values. "
            "Delete those lines if they are not rows."
        )


def remove_summary_rows(
    table: pa.Table, all_rows: Iterable[pa.Table], description: str
) -> pa.Table:
    """Remove the last rows of a file if they are sums or means of the others in `all_rows`."""
    if not (candidates := _find_summary_candidates(table)):
        return table
    totals = sum(map(_sum_columns, all_rows)) - _sum_columns(table[min(candidates) :])
    indices = [
        index
        for index, has_label in candidates.items()
        if _is_summary(_sum_columns(table.slice(index, 1)), totals, has_label)
    ]
    if not indices:
        return table
    emit_data_warning(
        f"Skipped {pluralize(len(indices), 'row')} of totals or means at the end of {description}."
    )
    return table.filter(~np.isin(np.arange(len(table)), indices))


def _iter_row(table: pa.Table, index: int) -> Iterator[str]:
    return ((column[index].as_py() or "").strip() for column in table.itercolumns())


def _remove_rows(table: pa.Table, cells: Sequence[str]) -> pa.Table:
    """Remove the rows that equal `cells`. A concatenated file may start with a BOM."""
    is_match = np.ones(len(table), bool)
    for column, cell in zip(table.itercolumns(), cells, strict=True):
        texts = pc.utf8_trim(column.fill_null(""), ' \t"\ufeff')
        is_match &= pc.equal(texts, cell.strip('"')).to_numpy()
        if not is_match.any():
            return table
    return table.filter(~is_match)


def _starts_with_units(table: pa.Table) -> bool:
    """Return whether the first row has more cells that look like units than like data.

    A unit is text above numbers. Dashes count as one, unless they also mark missing values.
    """
    n_units, n_values, has_dash, has_later_dash = 0, 0, False, False
    for column in table.columns:
        first, *others = [(cell or "").strip() for cell in column.to_pylist()]
        has_later_dash |= any(map(_DASH_PATTERN.fullmatch, others))
        if _DASH_PATTERN.fullmatch(first):
            has_dash = True
        elif not is_missing_marker(first):
            present = [cell for cell in others if not is_missing_marker(cell)]
            is_unit = bool(present) and all(map(is_number, present))
            n_units, n_values = n_units + is_unit, n_values + (not is_unit)
    return n_units + (has_dash and (n_units > 0 or not has_later_dash)) > n_values


def _find_summary_candidates(table: pa.Table) -> dict[int, bool]:
    """Return the last rows that have a summary's label, or the last one if its first cell is empty.

    The result maps each row's index to whether it has a label.
    """
    candidates: dict[int, bool] = {}
    for index in reversed(range(len(table))[-_EDGE_ROWS:]):
        nonempty_cells = (item for item in enumerate(_iter_row(table, index)) if item[1])
        position, label = next(nonempty_cells, (0, ""))
        if not label:
            continue
        has_label, column = _SUMMARY_LABEL_PATTERN.match(label), table[position]
        # A label that earlier rows have is a category, such as the rating "Average".
        if not has_label or pc.index(column, column[index]).as_py() < index:
            return candidates if candidates or position == 0 else {index: False}
        candidates[index] = True
    return candidates


def _sum_columns(table: pa.Table) -> np.ndarray:
    """Return the sum and the count of the numbers, with shape (2, n_columns, 2).

    The last axis is the decimal separator: a point or a comma.
    """
    result = np.zeros((2, table.num_columns, 2))
    for index, column in enumerate(table.columns):
        texts = pc.utf8_trim_whitespace(column.drop_null().combine_chunks())
        for position, (separator, pattern) in enumerate(NUMBER_PATTERN_BY_SEPARATOR.items()):
            numbers = normalize_numbers(texts.filter(match_pattern(texts, pattern)), separator)
            values = to_numeric_column(pa.chunked_array([numbers.cast(pa.float64())])).values
            with np.errstate(all="ignore"):
                result[:, index, position] = (
                    np.nan_to_num(values.sum(), posinf=0, neginf=0),
                    len(values),
                )
    return result


def _is_summary(row: np.ndarray, totals: np.ndarray, has_label: bool) -> bool:
    """Without a label, every number must be a sum. With one, any sum or all means suffice."""
    (values, is_present), (sums, counts) = row, totals
    is_testable = (is_present > 0) & (counts >= _MIN_ROWS_BY_HAS_LABEL[has_label])
    is_sum = is_testable & (values != 0) & np.isclose(values, sums, _SUM_TOLERANCE, 0)
    is_mean = is_testable & np.isclose(values, sums / np.maximum(counts, 1), _MEAN_TOLERANCE, 0)
    n_numbers, n_sums, n_means = (mask.any(axis=1).sum() for mask in (is_present, is_sum, is_mean))
    if has_label:
        return bool(n_sums or 0 < n_numbers == n_means)
    return bool(_MIN_UNLABELED_SUMS <= n_sums == n_numbers)
