"""Collects the records of a `SortedFrontier`'s finished nodes, and orders them breadth first."""

from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from exactree.backends.cuda.declarations import get_dtype
from exactree.backends.cuda.transfer import from_ordered_bits
from exactree.backends.node_table import NodeColumns
from exactree.utils.arrays import Array, get_namespace, to_host

_WORD_BYTES = 8


class NodeTables(NamedTuple):
    """The results of a `ResidentFrontier`."""

    nodes: np.ndarray
    class_sums: np.ndarray | None
    competitors: np.ndarray | None


class FinishedNodes:
    """The leading fields of `TreeNode` records. They stay on the device up to `max_bytes`."""

    def __init__(self, xp: ModuleType, has_classes: bool, max_bytes: int) -> None:
        fields: Any = get_dtype("sorted_level", "TreeNode").fields
        n_bytes = fields["sample_weight" if has_classes else "weight_limit"][1]
        self._fields = {name: field[:2] for name, field in fields.items() if field[1] < n_bytes}
        self._xp, self._n_words, self._max_bytes = xp, n_bytes // _WORD_BYTES, max_bytes
        self._parts: list[Array] = []
        self._competitors: list[Array] = []
        self._n_bytes = 0

    def add_records(self, records: Array, class_sums: Array | None = None) -> None:
        """Copy `records`, among which may be some that are not part of the tree."""
        words = records.view(np.int64)
        sums = [] if class_sums is None else [class_sums]
        self._n_bytes += sum(part.nbytes for part in [words[:, : self._n_words], *sums])
        if self._n_bytes > self._max_bytes:  # download first, because truncating allocates a copy
            self._parts = [*map(to_host, self._parts)]
            words, sums = to_host(words), [*map(to_host, sums)]
        self._parts.append(get_namespace(words).hstack([words[:, : self._n_words], *sums]))

    def add_competitors(self, competitors: Array) -> None:
        self._competitors.append(competitors)

    def take_tables(self, n_nodes: int, n_competitors: int) -> NodeTables:
        """Return the `n_nodes` records that are part of the tree, in breadth-first order."""
        xp = get_namespace(self._parts[0])
        records, self._parts = xp.concatenate(self._parts), []
        # Word 0 is `depth << 32 | start`. Unsigned, it sorts the records of NO_DEPTH last.
        order = xp.argsort(records[:, 0].copy().view(np.uint64))[:n_nodes]
        records = records.take(order, axis=0)
        words = to_host(xp.ascontiguousarray(records[:, : self._n_words].T))
        columns = {
            name: np.ndarray(n_nodes, dtype, words[offset // _WORD_BYTES], offset % _WORD_BYTES, 8)
            for name, (dtype, offset) in self._fields.items()
        }
        columns["missing_branch"] = (1 - columns["choice"] % 2).astype(np.int8)
        class_sums = records[:, self._n_words :]
        return NodeTables(
            nodes=_to_ordered_splits(columns),
            class_sums=to_host(xp.ascontiguousarray(class_sums)) if class_sums.size else None,
            competitors=self._take_competitors(words[0], n_competitors),
        )

    def _take_competitors(self, node_keys: np.ndarray, n_competitors: int) -> np.ndarray | None:
        if not self._competitors:
            return None
        records = to_host(self._xp.concatenate(self._competitors))
        records = records.view(get_dtype("sorted_level", "Competitor")).reshape(-1, n_competitors)
        records = records[records["gain"][:, 0] > 0]
        node = node_keys.searchsorted(records["node_key"][:, 0].astype(np.int64))
        by_node = np.zeros((node.max(initial=0) + 1, n_competitors), records.dtype)
        by_node[node] = records
        columns = {name: by_node[name] for name in by_node.dtype.names or ()}
        return _to_ordered_splits(columns | {"gain": from_ordered_bits(by_node["gain"])})


def _to_ordered_splits(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Add the fields that say that no split is categorical."""
    shape = columns["feature"].shape
    columns["table_offset"] = np.broadcast_to(np.int8(-1), shape)
    columns["branches"] = np.empty((*shape, 0), np.uint8)
    return cast(np.ndarray, NodeColumns(columns.__getitem__))
