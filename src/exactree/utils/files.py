"""Atomic file writes."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from exactree.utils.locations import Location, parse_location, summarize_error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary local path, which replaces the file or URI only if the block succeeds."""
    location = parse_location(path)
    write = _replace_file if location.store is None else _upload_object
    with write(location, os.fsdecode(path)) as temporary_path:
        yield temporary_path


@contextmanager
def _replace_file(location: Location, path: str) -> Iterator[Path]:
    target = Path(location.name).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: its directory does not exist. Create it first."
        )
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {path}: it is not a regular file. Pass a file path.")
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        temporary_path.touch(mode=target.stat().st_mode & 0o777 if target.exists() else 0o666)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _upload_object(location: Location, path: str) -> Iterator[Path]:
    """Arrow commits an object when its stream closes, even after an error, so write it at once."""
    assert location.store is not None
    with _translate_store_errors(path):
        if location.is_directory():
            raise OSError("it is a directory")
        if not Location(location.store.uri, location.store).is_directory():
            raise OSError("its bucket does not exist")
    with tempfile.TemporaryDirectory(prefix="exactree-") as directory:
        yield (temporary_path := Path(directory, "output"))
        with (
            pa.memory_map(str(temporary_path)) as content,
            _translate_store_errors(path),
            location.store.filesystem.open_output_stream(location.path, compression=None) as stream,
        ):
            stream.write(content.read_buffer())


@contextmanager
def _translate_store_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise OSError(f"Cannot write {path}: {summarize_error(error)}.") from None
