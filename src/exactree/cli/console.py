"""Prints text, tables, JSON, errors and warnings. User data is never interpreted as markup."""

import io
import json
import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

from exactree.errors import DataWarning, ExactreeError
from exactree.utils.strings import escape_unprintable


def print_lines(*lines: object) -> None:
    print_raw_lines(map(escape_unprintable, lines))


def print_json(record: dict[str, Any]) -> None:
    print_raw_lines([json.dumps(_replace_non_finite(record), indent=2)])


def _replace_non_finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    match value:
        case dict():
            return {key: _replace_non_finite(item) for key, item in value.items()}
        case list():
            return [*map(_replace_non_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], alignments: str) -> None:
    """`alignments` holds "<" or ">" for each column. No cell is truncated or wrapped."""
    lines = _align_cells([[*map(escape_unprintable, row)] for row in (header, *rows)], alignments)
    heading = next(lines)
    print_raw_lines([typer.style(heading, bold=True) if sys.stdout.isatty() else heading, *lines])


def print_raw_lines(lines: Iterable[str]) -> None:
    """Print `lines` without escaping control characters."""
    encoding = sys.stdout.encoding
    try:
        for line in lines:
            print(line.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError:
        sys.stdout = io.StringIO()  # otherwise Python would flush the same bytes again at exit
        raise


def _align_cells(rows: list[list[str]], alignments: str) -> Iterator[str]:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = (
            f"{cell:{alignment}{width + len(cell) - cell_len(cell)}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        )
        yield "  ".join(padded).rstrip()


@contextmanager
def handle_errors() -> Iterator[None]:
    """Print each warning and expected error as one line. Other exceptions keep their traceback."""
    printed_warnings: set[str] = set()

    def warn_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in printed_warnings:
            printed_warnings.add(str(message))
            _print_diagnostic("Warning", message)

    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = warn_once
        try:
            yield
        except ExactreeError as error:
            _exit_with_error(error)
        except MemoryError:
            _exit_with_error("Out of memory. Use fewer rows or columns, or a larger machine.")
        except OSError as error:
            _exit_with_error(f"{error.filename or 'The output'}: {format_os_error(error)}")


def format_os_error(error: OSError) -> str:
    """Return the cause of `error`, and a suggested fix."""
    if error.strerror is None:
        return str(error)
    is_denied = isinstance(error, PermissionError)
    fix = "Check the permissions" if is_denied else "Check the path and the free disk space"
    return f"{error.strerror}. {fix}."


def _exit_with_error(message: object) -> NoReturn:
    _print_diagnostic("Error", message)
    sys.exit(1)


def _print_diagnostic(severity: str, message: object) -> None:
    print(f"{severity}: {escape_unprintable(message)}", file=sys.stderr)
