"""Input size limits, and the formatting that error messages about input share."""

import difflib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from exactree.errors import DataError, DataWarning
from exactree.utils.locations import summarize_error

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**20
MAX_CLASSES = 2**16 - 1  # reserves one uint16 code for unseen classes
MAX_CATEGORIES = 2**24  # so that float32 represents every code


class DataTypeError(DataError, TypeError):
    """A value has a type that no column can store. scikit-learn expects a TypeError here."""


def check_limit(count: int, limit: int, subject: str, noun: str, hint: str) -> None:
    if count > limit:
        raise DataError(f"{subject} has {count:,} {noun}, and the limit is {limit:,}. {hint}")


def check_row_count(n_rows: int) -> None:
    check_limit(n_rows, MAX_ROWS, "The table", "rows", "Train on a sample of it.")


def emit_data_warning(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def format_repr(value: object) -> str:
    """Return `repr(value)`, which escapes control characters, truncated to 60 characters."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def format_list(values: Sequence[object], max_items: int = 8) -> str:
    suffix = f" and {len(values) - max_items:,} more" if len(values) > max_items else ""
    return ", ".join(map(format_repr, values[:max_items])) + suffix


def make_unknown_columns_error(unknown: Sequence[str], names: Sequence[str]) -> DataError:
    name_by_casefold = {name.casefold(): name for name in names[:10_000]}
    matches = difflib.get_close_matches(unknown[0].casefold(), name_by_casefold, n=1, cutoff=0.75)
    hint = (
        f"Did you mean {format_repr(name_by_casefold[matches[0]])}?"
        if matches
        else f"Available columns: {format_list(names) or 'none'}."
    )
    return DataError(f"The table has no column {format_list(unknown)}. {hint}")


@contextmanager
def translate_read_errors(description: object, *library_errors: type[Exception]) -> Iterator[None]:
    """Convert a reader's exception to a DataError that includes `description`."""
    try:
        yield
    except (MemoryError, DataError):
        raise
    except UnicodeDecodeError as error:
        raise DataError(f"{description} is not UTF-8 text. Save it as UTF-8.") from error
    except (pa.ArrowException, OSError, UnicodeError, *library_errors) as error:
        cause = summarize_error(error)
        message = f"Cannot read {description}: {cause}. Check that it is not truncated or corrupt"
        if "://" in str(description) + cause:  # the original error may contain credentials
            raise DataError(f"{message}, and the store's credentials and endpoint.") from None
        raise DataError(f"{message}.") from error
