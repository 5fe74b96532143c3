"""Rejects an output path that would replace data, or that would become part of an input."""

import os
from collections.abc import Sequence
from contextlib import suppress

from exactree.data.io.discovery import find_files, find_including_input
from exactree.data.io.dispatch import open_source
from exactree.data.io.formats import detect_format, has_data_suffix
from exactree.data.io.lakehouse import LakehousePath
from exactree.data.validation import translate_read_errors
from exactree.errors import DataError
from exactree.utils.locations import Location, parse_location


def check_not_input(path: str, data: Sequence[str], other_inputs: Sequence[str]) -> None:
    """Raise DataError if `path` is an input, or if reading `data` again would include it."""
    location = parse_location(path)
    with translate_read_errors(location):
        if location.is_file():
            files = find_files(data) if data else []
            inputs = [] if isinstance(files, LakehousePath) else [file.location for file in files]
            inputs += map(parse_location, other_inputs)
            if location.resolve_links() in {item.resolve_links() for item in inputs}:
                raise DataError(f"{path} is one of the inputs. Pass a different path to -o.")
        if (source := find_including_input(location, data)) is not None:
            raise DataError(
                f"{path} would become part of the input {source}. Pass a path outside it to -o."
            )


def check_not_table(path: str | os.PathLike[str], includes_text: bool = False) -> None:
    """Raise DataError if `path` is a data file. With `includes_text`, so is any .txt or .data."""
    location = parse_location(path)
    if _has_content(location) and (
        has_data_suffix(f".{location.basename.rpartition('.')[2]}")
        or detect_format(location, is_explicit=includes_text)
    ):
        raise DataError(f"{path} is a data file. Delete it, or write to another path.")


def check_is_result_table(path: str, result_column: str) -> None:
    """Raise DataError if `path` has content, unless it is a table with `result_column`."""
    if _has_content(parse_location(path)):
        with suppress(DataError):
            if result_column in open_source(path).names:
                return
        raise DataError(
            f"{path} has no column {result_column!r}, so it is not an earlier output of this "
            "command. Delete it, or pass another path to -o."
        )


def _has_content(location: Location) -> bool:
    with translate_read_errors(location):
        return location.is_file() and bool(location.read_prefix(1))
