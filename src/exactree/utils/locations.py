"""Files and directories, on the local file system or in an object store."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from exactree.errors import DataError

_URI_PATTERN = re.compile(r"(\w[\w+]+)://([^/]*)(.*)", re.DOTALL)
_ARROW_SCHEMES = {
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),  # Hadoop writes the last two in table metadata
    **dict.fromkeys(("gs", "gcs"), "gs"),
    **dict.fromkeys(("abfs", "abfss"), "abfss"),
}
_SECRET_VARIABLE_PATTERN = re.compile(r"(AWS|AZURE|GOOGLE|GCS)\w*(KEY|SECRET|TOKEN|PASSWORD)")
_MIN_SECRET_LENGTH = 8


@dataclass(frozen=True)
class ObjectStore:
    uri: str  # such as s3://bucket
    filesystem: Any  # a pyarrow.fs.FileSystem
    root: str  # the path of `uri` in `filesystem`


@dataclass(frozen=True)
class Location:
    name: str  # an absolute local path, or a URI without credentials
    store: ObjectStore | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.name

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        """The parent directory. That of a root or a bucket is itself."""
        is_bucket = self.store is not None and self.name == self.store.uri
        return self if is_bucket else replace(self, name=os.path.dirname(self.name))

    @property
    def path(self) -> str:
        """The path in the location's own file system."""
        if self.store is None:
            return self.name
        return (self.store.root + self.name.removeprefix(self.store.uri)).lstrip("/")

    def join(self, relative_path: str) -> Self:
        return replace(self, name=f"{self.name.rstrip('/')}/{relative_path}")

    def resolve_links(self) -> str:
        """Return a name that is the same for every path to this file."""
        return os.path.realpath(self.name) if self.store is None else self.path

    def is_file(self) -> bool:
        return os.path.isfile(self.name) if self.store is None else self._object_type == "File"

    def is_directory(self) -> bool:
        return os.path.isdir(self.name) if self.store is None else self._object_type == "Directory"

    def open(self) -> pa.NativeFile:
        if self.store is None:
            return pa.OSFile(self.name)
        return self.store.filesystem.open_input_file(self.path)

    def read_prefix(self, n_bytes: int) -> bytes:
        with self.open() as file:
            return file.read(n_bytes)

    def list_files(self) -> Iterator[str]:
        """Yield the relative path of every file below this directory.

        A hidden local directory is not traversed, and is yielded instead of its files.
        """
        if self.store is not None:
            from pyarrow.fs import FileSelector

            entries = self.store.filesystem.get_file_info(FileSelector(self.path, recursive=True))
            yield from (entry.path[len(self.path) + 1 :] for entry in entries if entry.is_file)
            return
        # Arrow's listing omits broken links, which must fail instead of dropping their rows.
        for entry in list(os.scandir(self.name)):
            if entry.is_dir() and not is_hidden(entry.name):
                yield from (f"{entry.name}/{path}" for path in self.join(entry.name).list_files())
            elif entry.is_dir() or entry.is_file() or entry.is_symlink():
                yield entry.name

    @cached_property
    def _object_type(self) -> str:
        assert self.store is not None
        return self.store.filesystem.get_file_info(self.path).type.name


def is_hidden(name: str) -> bool:
    """Return whether a file name has a prefix that Spark and Arrow use for non-data files."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def parse_location(
    path: str | os.PathLike[str], stores: dict[str, ObjectStore] | None = None
) -> Location:
    """Parse a local path or a URI. Calls with the same `stores` share their connections."""
    text = os.fsdecode(path)
    if text.startswith("file:/"):
        text = unquote(re.sub(r"^file:(//[^/]*)?", "", text))
    if (match := _URI_PATTERN.fullmatch(text)) is None:
        return Location(Path(os.path.abspath(os.path.expanduser(text))).as_posix())
    scheme, authority, key = match[1].lower(), match[2], match[3]
    # These messages omit the URI, as it may contain a secret.
    if scheme not in _ARROW_SCHEMES:
        raise DataError(
            f"{scheme}:// is not supported. Pass a local path, or an s3://, gs:// or abfs:// URI."
        )
    if ":" in authority or re.search(r"\?[\w-]+=", text):
        raise DataError(
            f"The {scheme}:// URI contains credentials, a port or options. Remove them, and set "
            "them in the store's environment variables or configuration files."
        )
    stores, uri = {} if stores is None else stores, f"{scheme}://{authority}"
    if uri not in stores:
        filesystem, root = _connect(f"{_ARROW_SCHEMES[scheme]}://{authority}")
        stores[uri] = ObjectStore(uri=uri, filesystem=filesystem, root=root)
    return Location(uri + key.rstrip("/"), stores[uri])


def _connect(uri: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"Cannot connect to {uri}: {summarize_error(error)}.") from None


def summarize_error(error: BaseException) -> str:
    """Return the start of a library's error message, without any credentials that it repeats."""
    text = str(error).strip().partition("\n")[0] or type(error).__name__
    text = re.sub(r"<\?xml.*|<Error>.*|\?[\w-]+=\S*", "", text)  # response bodies and signatures
    for name, value in os.environ.items():
        if _SECRET_VARIABLE_PATTERN.match(name) and len(value) >= _MIN_SECRET_LENGTH:
            text = text.replace(value, "***")
    return text.rstrip(". :")[:400]
