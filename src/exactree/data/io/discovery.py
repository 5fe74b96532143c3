"""Resolves paths, directories and glob patterns to data files, or to a lakehouse table."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from exactree.data.io.formats import (
    detect_format,
    has_data_suffix,
    infer_format_from_name,
    is_non_data,
)
from exactree.data.io.lakehouse import (
    LakehousePath,
    check_outside_tables,
    detect_lakehouse_table,
    reject_listed_tables,
)
from exactree.data.validation import emit_data_warning, format_list, translate_read_errors
from exactree.errors import DataError
from exactree.utils.locations import Location, ObjectStore, is_hidden, parse_location

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    location: Location
    format: str
    partition_keys: dict[str, str | None]  # from directories named key=value


class _Expansion(NamedTuple):
    base: Location  # the directory below which partition keys start
    files: list[tuple[Location, str]]  # with their formats


def find_files(paths: Sequence[str]) -> list[DataFile] | LakehousePath:
    """Return distinct files of one format: in the order of `paths`, then in natural order."""
    if "" in paths:
        raise DataError("Cannot read '': there is no such file. Check the path.")
    stores: dict[str, ObjectStore] = {}
    expansions, directories = [], set()
    for path in paths:
        location = parse_location(path, stores)
        with translate_read_errors(location):
            if (table := detect_lakehouse_table(location)) is None:
                expansions.append(_expand_location(location, path))
                directories.add(location.name)
            elif len(paths) == 1:
                return table
            else:
                raise DataError(f"{location} is a {table.format} table. Pass it as the only input.")
    levels = zip(*(base.name.split("/") for base, _ in expansions), strict=False)
    root_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    files: dict[tuple[object, ...], DataFile] = {}
    for location, file_format in (file for expansion in expansions for file in expansion.files):
        keys = _parse_partition_keys(location.name.split("/")[root_depth:-1])
        file = DataFile(location=location, format=file_format, partition_keys=keys)
        # Links in different partitions may share a target, as in a content-addressed cache.
        files.setdefault((location.resolve_links(), *keys.items()), file)
    first, *others = files.values()
    if other := next((file for file in others if file.format != first.format), None):
        raise DataError(
            f"{first.location} is {first.format}, but {other.location} is {other.format}. Pass "
            "files of one format, using a pattern such as *.parquet."
        )
    if first.format == "Parquet":
        # A directory that was given as an input is already known not to be a table.
        check_outside_tables(
            {base.parent if base.name in directories else base for base, _ in expansions}
        )
    return [first, *others]


def find_including_input(location: Location, paths: Sequence[str]) -> str | None:
    """Return the first of `paths` whose files would include a new file at `location`, or None."""
    if infer_format_from_name(location.basename) is None:
        return None
    name = f"{location.parent.resolve_links().rstrip('/')}/{location.basename}"
    stores: dict[str, ObjectStore] = {}
    for path in paths:
        if (source := parse_location(path, stores)).is_file():
            continue
        base, pattern = _split_pattern(source)
        prefix = base.resolve_links().rstrip("/") + "/"
        if name.startswith(prefix) and _select_matches([name.removeprefix(prefix)], pattern):
            return path
    return None


def _expand_location(location: Location, path: str) -> _Expansion:
    if location.is_file():
        if (file_format := detect_format(location, is_explicit=True)) is None:
            raise DataError(
                f"Cannot detect the format of {path}. Save it as .parquet, .arrow, .csv or .arff."
            )
        return _Expansion(base=location.parent, files=[(location, file_format)])
    base, pattern = _split_pattern(location)
    if pattern and location.store is None and os.path.exists(location.name):
        raise DataError(f"Cannot read {path}: it is not a regular file. Save it to one first.")
    listing = _list_candidates(base, pattern)
    names = sorted(_select_matches(listing, pattern), key=_get_natural_sort_key)
    if pattern and not names:
        raise DataError(f"Cannot read {path}: there is no such file. Check the path.")
    reject_listed_tables(base, listing, names)
    if pattern and base.store is None:  # a local pattern does not list the directories it crosses
        parquet_names = (name for name in names if infer_format_from_name(name) == "Parquet")
        check_outside_tables({base.join(name).parent for name in parquet_names})
    is_explicit = infer_format_from_name(pattern, is_explicit=True) is not None  # as in *.txt
    if not (files := _detect_formats([*map(base.join, names)], is_explicit)):
        raise DataError(f"{path} contains no Parquet, Arrow, CSV or ARFF files. Check the path.")
    return _Expansion(base=base, files=files)


def _split_pattern(location: Location) -> tuple[Location, str]:
    """Return the deepest directory in the path, and the glob pattern below it, if any."""
    base = location
    while base != base.parent and not base.is_directory():
        base = base.parent
    return base, location.name.removeprefix(base.name).lstrip("/")


def _list_candidates(base: Location, pattern: str) -> list[str]:
    """Return the relative paths of files below `base`, including all that match `pattern`."""
    if not pattern or base.store is not None:
        return list(base.list_files()) if not pattern or glob.has_magic(pattern) else []
    names = []
    for match in glob.glob(pattern, root_dir=base.name, recursive=True):
        location, name = base.join(match), Path(match).as_posix()
        if not location.is_directory():
            names.append(name)
        elif not is_hidden(location.basename) or is_hidden(pattern):
            names += [f"{name}/{path}" for path in location.list_files()]
    return names


def _select_matches(names: list[str], pattern: str) -> list[str]:
    """Return the `names` that are not hidden, and match `pattern` or have an ancestor that does."""
    n_exempt = int(is_hidden(pattern))  # such a pattern asks for hidden names
    visible = [name for name in names if not any(map(is_hidden, name.split("/")[n_exempt:]))]
    if not pattern:
        return visible
    patterns = (
        glob.translate(text, recursive=True, seps="/") for text in (pattern, f"{pattern}/**")
    )
    return list(filter(re.compile("|".join(patterns)).match, visible))


def _get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Order part.2 before part.10. Text and numbers alternate, so the keys are comparable."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _detect_formats(locations: list[Location], is_explicit: bool) -> list[tuple[Location, str]]:
    files, skipped = [], []
    for location in locations:
        if file_format := detect_format(location, is_explicit):
            files.append((location, file_format))
        elif has_data_suffix(location.basename):
            raise DataError(
                f"Cannot read {location}: its format is not supported. Convert it to Parquet or "
                "CSV, or select the other files with a pattern such as *.csv."
            )
        elif not is_non_data(location.basename):
            skipped.append(location.basename)
    if files and skipped:
        emit_data_warning(
            f"Skipped files of an unknown format: {format_list(skipped)}. Rename any that contain "
            "CSV to *.csv."
        )
    return files


def _parse_partition_keys(directories: list[str]) -> dict[str, str | None]:
    pairs = (directory.split("=", 1) for directory in directories if "=" in directory)
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}
