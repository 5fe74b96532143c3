"""The model file, and the packing of trees into its named flat arrays. See docs/model-file.md.

The file contains numbers and JSON, and no executable code.

magic     8 bytes
version   uint32, little-endian like all that follows
header    uint64 length, then UTF-8 JSON of that length: the schema, and the arrays' shapes
arrays    in the header's order, each padded to 8 bytes
checksum  SHA-256 of all preceding bytes
"""

import hashlib
import json
import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from exactree.data.io.overwrites import check_not_table
from exactree.data.validation import translate_read_errors
from exactree.errors import ModelFileError
from exactree.model.model import Aggregation, AggregationRule, Model, TreeMetadata
from exactree.model.serialization.schema import (
    decode_schema,
    encode_schema,
    migrate_version_1_schema,
)
from exactree.model.serialization.validation import check_model, is_in_range, require_valid
from exactree.tree import BranchRules, Nodes, SplitConditions, Tree
from exactree.tree.traversal import concatenate_trees
from exactree.utils.files import atomic_write
from exactree.utils.locations import parse_location, summarize_error
from exactree.utils.records import Ragged, Records

ArrayGroups = dict[str, dict[str, np.ndarray]]

FORMAT_VERSION = 2
_MAGIC = b"EXACTREE"
_PREFIX = struct.Struct("<8sIQ")
_CHECKSUM_SIZE = 32
_GROUP_NAMES = ("trees", "grown", "combination", "loss", "notes")
_DTYPES = ("|b1", "|i1", "<i2", "<i4", "<i8", "<f8")
_MALFORMED_FILE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)

# The format: for each table, in file order, {name in the file: (field of the record, layout)}.
# A layout is (dtype, number of dimensions), or the table whose records a ragged field lists.
# Integers are stored in the narrowest dtype that holds them.
_TABLES: dict[type[Records], dict[str, tuple[str, tuple[str, int] | type[Records]]]] = {
    Nodes: {
        "n_rows": ("n_rows", ("<i8", 1)),
        "weight": ("weight", ("<f8", 1)),
        "impurity": ("impurity", ("<f8", 1)),
        "value": ("value", ("<f8", 2)),
        "n_children": ("n_children", ("<i4", 1)),
        "default_branch": ("default_branch", ("<i4", 1)),
        "tests": ("conditions", SplitConditions),
        "rivals": ("competitors", SplitConditions),
    },
    SplitConditions: {
        "feature": ("feature", ("<i4", 1)),
        "gain": ("gain", ("<f8", 1)),
        "heuristic": ("is_heuristic", ("|b1", 1)),
        "figures": ("statistics", ("<f8", 2)),
        "otherwise": ("unlisted_branch", ("<i4", 1)),
        "cases": ("rules", BranchRules),
    },
    BranchRules: {"value": ("value", ("<f8", 2)), "branch": ("branch", ("<i4", 1))},
}


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path` atomically."""
    if not is_model_file(path):
        check_not_table(path, includes_text=True)
    checksum = hashlib.sha256()
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        for chunk in _encode_model(model):
            checksum.update(chunk)
            file.write(chunk)
        file.write(checksum.digest())


def is_model_file(path: str | os.PathLike[str]) -> bool:
    location = parse_location(path)
    with translate_read_errors(location):
        return location.is_file() and location.read_prefix(len(_MAGIC)) == _MAGIC


def read_model(path: str | os.PathLike[str]) -> Model:
    """Read and validate a model file. Raise ModelFileError if it is missing or invalid."""
    content = _read_verified_content(path)
    try:
        with np.errstate(all="ignore"):  # validation handles NaN and overflow
            return _build_model(*_decode_content(content))
    except _MALFORMED_FILE_ERRORS as error:
        raise ModelFileError(
            f"{path} does not contain a valid model ({error!s:.200}). Fit and save the model again."
        ) from error


def _encode_model(model: Model) -> Iterator[Any]:
    """Yield the file's bytes in chunks, without the checksum."""
    aggregation, metadata = model.aggregation, model.metadata
    groups: ArrayGroups = {
        "trees": pack_trees(model.trees),
        "grown": {} if model.unpruned_tree is None else pack_trees([model.unpruned_tree]),
        "combination": {"tree_weights": aggregation.tree_weights, "base": aggregation.base_score},
        "loss": {} if model.costs is None else {"costs": model.costs},
        "notes": model.fit_attributes,
    }
    header = {
        "estimator": model.estimator_name,
        "parameters": model.parameters,
        "schema": encode_schema(model.schema),
        "rule": aggregation.rule.value,
        **({"link": "log"} if aggregation.has_log_link else {}),
        "conventions": {
            "figures": metadata.statistic_names,
            "at_values": metadata.has_thresholds_at_values,
            "spreads_missing": metadata.has_fractional_instances,
            "unequal_weights": metadata.has_unequal_weights,
        },
        **{
            group: [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
            for group, arrays in groups.items()
        },
    }
    text = json.dumps(header).encode()
    text += b" " * (-(_PREFIX.size + len(text)) % 8)
    yield _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text)) + text
    for arrays in groups.values():
        for array in arrays.values():
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            yield bytes(-array.nbytes % 8)


def _read_verified_content(path: str | os.PathLike[str]) -> np.ndarray:
    """Return the file without its checksum, after checking that, the magic and the version."""
    location = parse_location(path)
    try:
        if not location.is_file():
            raise ModelFileError(f"There is no model file at {path}. Check the path.")
        with location.open() as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ModelFileError(
                    f"{path} is not an exactree model. Pass a file written by `save` or `exactree "
                    "fit`."
                )
            file.seek(0)
            content = np.zeros(file.size(), np.uint8)
            file.readinto(content)
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {summarize_error(error)}.") from None
    body, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:].tobytes()
    if len(body) < _PREFIX.size or hashlib.sha256(body.data).digest() != checksum:
        raise ModelFileError(
            f"{path} is damaged or truncated: its checksum does not match. Copy or save it again."
        )
    if (version := _PREFIX.unpack_from(body.data)[1]) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, and this exactree reads up to "
            f"{FORMAT_VERSION}. Upgrade exactree."
        )
    return body


def _decode_content(content: np.ndarray) -> tuple[dict[str, Any], ArrayGroups]:
    _, version, header_size = _PREFIX.unpack_from(content.data)
    offset = _PREFIX.size + header_size
    require_valid(version > 0 and offset % 8 == 0, "prefix")
    header = json.loads(content[_PREFIX.size : offset].tobytes())
    if version == 1:
        _migrate_version_1(header)
    groups: ArrayGroups = {group: {} for group in _GROUP_NAMES}
    for group, arrays in groups.items():
        for name, dtype, shape in header[group]:
            is_valid_shape = all(
                type(dimension) is int and 0 <= dimension <= len(content) for dimension in shape
            )
            require_valid(
                dtype in _DTYPES and len(shape) <= 2 and is_valid_shape, f"array {name!r}"
            )
            size = math.prod(shape) * np.dtype(dtype).itemsize
            arrays[name] = content[offset : offset + size].view(dtype).reshape(shape)
            offset += size + -size % 8
    require_valid(offset == len(content), "length")
    return header, groups


def _migrate_version_1(header: dict[str, Any]) -> None:
    """Add the keys of version 2, in place."""
    header["conventions"]["unequal_weights"] = False
    header["schema"] = migrate_version_1_schema(header["schema"])


def _build_model(header: dict[str, Any], groups: ArrayGroups) -> Model:
    """Map the file's keys to fields explicitly, so that renaming a field keeps the format."""
    forests = [_unpack_trees(groups["trees"])]
    unpruned_tree = None
    if groups["grown"]:
        forests.append(_unpack_trees(groups["grown"]))
        (unpruned_tree,) = map(Tree, forests[1])
    metadata, aggregation = header["conventions"], groups["combination"]
    model = Model(
        schema=decode_schema(header["schema"]),
        trees=tuple(map(Tree, forests[0])),
        estimator_name=header["estimator"],
        parameters=header["parameters"],
        metadata=TreeMetadata(
            statistic_names=tuple(metadata["figures"]),
            has_thresholds_at_values=metadata["at_values"],
            has_fractional_instances=metadata["spreads_missing"],
            has_unequal_weights=metadata["unequal_weights"],
        ),
        aggregation=Aggregation(
            rule=AggregationRule(header["rule"]),
            tree_weights=aggregation["tree_weights"],
            base_score=aggregation["base"],
            has_log_link={"identity": False, "log": True}[header.get("link", "identity")],
        ),
        costs=groups["loss"].get("costs"),
        unpruned_tree=unpruned_tree,
        fit_attributes=groups["notes"],
    )
    check_model(model, forests)
    return model


def pack_trees(trees: Sequence[Tree]) -> dict[str, np.ndarray]:
    """Return the arrays that store `trees`, by their names in the file."""
    return _pack_table(concatenate_trees(trees), "nodes")


def _unpack_trees(arrays: dict[str, np.ndarray]) -> Ragged[Nodes]:
    """Return each tree's nodes."""
    trees = _unpack_table(arrays, "nodes", Nodes)
    require_valid(len(trees) > 0 and trees.sizes.all(), "tree sizes")
    return trees


def _narrow_integers(integers: np.ndarray) -> np.ndarray:
    bound = max(-int(integers.min(initial=-1)), int(integers.max(initial=0)) + 1)
    return integers.astype(np.min_scalar_type(-bound), copy=False)


def _pack_table(ragged: Ragged, path: str) -> dict[str, np.ndarray]:
    arrays = {path: _narrow_integers(ragged.sizes)}
    for name, (field_name, layout) in _TABLES[type(ragged.items)].items():
        field = getattr(ragged.items, field_name)
        if isinstance(layout, tuple):
            field = field.astype(layout[0], copy=False)
            arrays[f"{path}.{name}"] = _narrow_integers(field) if field.dtype.kind == "i" else field
        else:
            arrays |= _pack_table(field, f"{path}.{name}")
    return arrays


def _unpack_table(arrays: dict[str, np.ndarray], path: str, table: type[Records]) -> Ragged:
    sizes = _read_field(arrays, path, "<i8", 1)
    fields = {
        field_name: _read_field(arrays, f"{path}.{name}", *layout)
        if isinstance(layout, tuple)
        else _unpack_table(arrays, f"{path}.{name}", layout)
        for name, (field_name, layout) in _TABLES[table].items()
    }
    require_valid({len(field) for field in fields.values()} == {sizes.sum()}, path)
    require_valid(is_in_range(sizes, int(sizes.sum()) + 1), path)  # detects a sum that overflowed
    return Ragged(sizes=sizes, items=table(**fields))


def _read_field(
    arrays: dict[str, np.ndarray], name: str, dtype: str, n_dimensions: int
) -> np.ndarray:
    array = arrays[name]
    is_castable = array.dtype.kind == np.dtype(dtype).kind and np.can_cast(array.dtype, dtype)
    require_valid(is_castable and array.ndim == n_dimensions, name)
    require_valid(array.dtype != bool or (array.view(np.uint8) <= 1).all(), name)
    return array.astype(dtype, copy=False)
