"""Arrow string arrays, in which the text of every node is built without a Python loop.

`pa.array` and `pa.scalar` are avoided, because they import pandas.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from string import Formatter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from exactree.data.conversion import from_storage_values, to_arrow
from exactree.utils.arrays import compute_offsets

type Strings = pa.LargeStringArray


def to_strings(texts: Sequence[str]) -> Strings:
    return from_storage_values(texts, pa.string()).cast(pa.large_string())


def format_numbers(numbers: np.ndarray) -> Strings:
    """Return the shortest text that identifies each number. A float may lack a decimal point."""
    return to_arrow(numbers).chunk(0).cast(pa.large_string())


def take_strings(texts: Strings | Sequence[str], indices: np.ndarray) -> Strings:
    strings = texts if isinstance(texts, pa.Array) else to_strings(texts)
    return strings.take(to_arrow(indices.astype(np.int64, copy=False)).chunk(0))


def format_strings(template: str, *columns: Strings) -> Strings:
    """Return `template.format` of each row of `columns`. Its fields must be numbered."""
    parts = [columns[part] if isinstance(part, int) else part for part in _parse_template(template)]
    return pc.binary_join_element_wise(*parts, _to_scalar(""))


def join_segments(texts: Strings, sizes: np.ndarray, separator: str) -> Strings:
    """Join each segment of `texts`: [a b c], sizes [2 0 1] -> ["a, b" "" "c"]."""
    lists = pa.LargeListArray.from_arrays(to_arrow(compute_offsets(sizes)).chunk(0), texts)
    return pc.binary_join(lists, _to_scalar(separator))


def join_to_python(texts: Strings, offsets: np.ndarray) -> list[str]:
    """Concatenate each segment of `texts`, whose bytes are already adjacent."""
    data, byte_offsets = _get_bytes(texts)
    return [str(data[start:stop].data, "utf-8") for start, stop in pairwise(byte_offsets[offsets])]


def find_character(texts: Strings, character: str) -> np.ndarray:
    """Return the index of the text at each occurrence of an ASCII `character`."""
    data, byte_offsets = _get_bytes(texts)
    return byte_offsets.searchsorted(np.flatnonzero(data == ord(character)), "right") - 1


def replace_strings(texts: Strings, indices: np.ndarray, replacements: Strings) -> Strings:
    """Return a copy of `texts` in which `texts[indices]` are `replacements`."""
    return merge_strings(len(texts), (np.arange(len(texts)), texts), (indices, replacements))


def merge_strings(length: int, *groups: tuple[np.ndarray, Strings]) -> Strings:
    """Scatter each group's (ascending indices, texts). Together they must cover `length` items."""
    groups = tuple(group for group in groups if len(group[0])) or groups[:1]
    if len(groups[-1][0]) == length:
        return groups[-1][1]
    positions, start = np.empty(length, np.int64), 0
    for indices, _ in groups:
        positions[indices] = np.arange(start, start := start + len(indices))
    return take_strings(pa.concat_arrays([texts for _, texts in groups]), positions)


def _get_bytes(texts: Strings) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated UTF-8 bytes of `texts`, and the offset of each text."""
    assert texts.offset == 0
    _, offsets, data = texts.buffers()
    byte_offsets = np.frombuffer(offsets, np.int64)[: len(texts) + 1]
    return np.frombuffer(data, np.uint8)[: byte_offsets[-1]], byte_offsets


@cache
def _to_scalar(text: str) -> pa.Scalar:
    return to_strings([text])[0]


@cache
def _parse_template(template: str) -> list[pa.Scalar | int]:
    parts: list[pa.Scalar | int] = []
    for literal, field, _, _ in Formatter().parse(template):
        parts += [_to_scalar(literal)] if literal else []
        parts += [int(field)] if field else []
    return parts
