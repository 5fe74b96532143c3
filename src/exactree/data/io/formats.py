"""Detects the format of a file from its name or its first bytes, and opens text files."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import pyarrow as pa

from exactree.data.validation import translate_read_errors
from exactree.errors import DataError
from exactree.utils.locations import Location, is_hidden

_FORMAT_BY_SUFFIX = {
    **dict.fromkeys(("parquet", "parq", "pq"), "Parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "Arrow"),
    **dict.fromkeys(("csv", "tsv"), "CSV"),
    "arff": "ARFF",
}
_FORMAT_BY_MAGIC = {b"PAR1": "Parquet", b"ARRO": "Arrow", b"\xff\xff\xff\xff": "Arrow"}
_TEXT_SUFFIXES = ("txt", "data", "dat", "tab")  # CSV only if the user names the file
_ARROW_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_COMPRESSION_SUFFIXES = (*_ARROW_CODECS, "xz", "zip")
_UNSUPPORTED_SUFFIXES = ("orc", "avro", "jsonl", "ndjson", "xls", "xlsx", "7z", "rar", "tar", "tgz")
_DATA_SUFFIXES = {*_FORMAT_BY_SUFFIX, *_COMPRESSION_SUFFIXES, *_UNSUPPORTED_SUFFIXES}
_NON_DATA_PATTERN = re.compile(
    r"(readme|licen[cs]e)\b.*|.*\.(md|rst|pdf|html|png|svg|py|ipynb|log|crc|md5|sha\d*|dvc|tree)"
    r"|.*_\$folder\$|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_DECOMPRESSION_ERRORS = (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def infer_format_from_name(name: str, is_explicit: bool = False) -> str | None:
    """Return the format that a suffix implies. `is_explicit` means that the user gave the name."""
    suffixes = name.lower().split(".")[1:] or [""]
    is_compressed = len(suffixes) > 1 and suffixes[-1] in _COMPRESSION_SUFFIXES
    suffix = suffixes[-1 - is_compressed]
    file_format = (
        "CSV" if is_explicit and suffix in _TEXT_SUFFIXES else _FORMAT_BY_SUFFIX.get(suffix)
    )
    return file_format if file_format == "CSV" or not is_compressed else None


def detect_format(location: Location, is_explicit: bool = False) -> str | None:
    if file_format := infer_format_from_name(location.basename):
        return file_format
    with translate_read_errors(location):
        magic = location.read_prefix(4)
    return _FORMAT_BY_MAGIC.get(magic) or infer_format_from_name(location.basename, is_explicit)


def has_data_suffix(name: str) -> bool:
    """Return whether any suffix is that of a table or an archive, as in a.orc or a.csv.1."""
    return not is_non_data(name) and not _DATA_SUFFIXES.isdisjoint(name.lower().split(".")[1:])


def is_non_data(name: str) -> bool:
    """Return whether the name is that of documentation, a checksum or a model."""
    return _NON_DATA_PATTERN.fullmatch(name) is not None


@contextmanager
def open_text(location: Location) -> Iterator[TextIO]:
    """Yield the decompressed text, with its own line ends. Reading a truncated file is an error."""
    suffix = location.name.rpartition(".")[2].lower()
    with translate_read_errors(location, *_DECOMPRESSION_ERRORS), location.open() as file:
        if suffix in ("xz", "zip"):
            stream = _open_member(file, location) if suffix == "zip" else lzma.open(file)  # noqa: SIM115
        else:
            stream = pa.input_stream(file, _ARROW_CODECS.get(suffix))
        yield io.TextIOWrapper(stream, "utf-8-sig", newline="")


def _open_member(file: Any, location: Location) -> Any:
    archive = zipfile.ZipFile(file)
    files = [name for name in archive.namelist() if not name.endswith("/")]
    members = [name for name in files if not is_hidden(name.rpartition("/")[2])]
    if len(members) != 1:
        raise DataError(f"{location} contains {len(members):,} files, not 1. Extract them.")
    return archive.open(members[0])
