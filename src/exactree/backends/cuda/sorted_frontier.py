"""The `ResidentFrontier` on sorted segments. A level uploads nothing, and synchronizes once.

It requantizes its nodes itself, so it grows its trees to the end. Small nodes with two sums leave
the frontier, and a block grows each one's subtree.
"""

from dataclasses import replace
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from exactree.backends.base import SplitParams
from exactree.backends.cuda.compiler import BLOCK_THREADS
from exactree.backends.cuda.declarations import get_dtype
from exactree.backends.cuda.finished_nodes import FinishedNodes
from exactree.backends.cuda.histogram_level import to_targets_struct
from exactree.backends.cuda.launch import KernelModule, Struct
from exactree.backends.cuda.reduce import to_stats_struct
from exactree.backends.cuda.segments import TileLayout
from exactree.backends.cuda.split import MIN_SCRATCH_BYTES, FeaturePasses, SplitSearch
from exactree.backends.cuda.transfer import upload_together
from exactree.backends.frontier import LevelStatus, ResidentFrontier, SplitConfig
from exactree.backends.random_numbers import compute_feature_hashes
from exactree.utils.arrays import Array

if TYPE_CHECKING:
    from exactree.backends.cuda import CudaBackend

MAX_SUBTREE_ROWS = (
    BLOCK_THREADS  # must not exceed BLOCK_THREADS; 0 keeps every node in the frontier
)

_MIN_TABLE_BYTES_PER_ENTRY = 2  # which the plan of a batch of trees always leaves
_MAX_INT = 2**31 - 1


class RowStep(IntEnum):
    """Mirrors the enum in `kernels/tree_node.cuh`."""

    SUM_ROWS = 0
    QUANTIZE_WEIGHTS = 1
    QUANTIZE_TARGETS = 2


class SortedRows(NamedTuple):
    """The state of a `BinaryPartitioner`."""

    sorted_entries: Array
    owns_entries: bool
    row_branch: Array
    raw_weights: Array | None  # float64 by row; None if the weights are integers
    n_table_rows: int


class _Level(NamedTuple):
    """Node records, and the lists that `select_frontier` made of them."""

    nodes: Array
    class_sums: Array | None  # if there are three or more classes
    lists: Struct  # a `NextLevel`
    n_searched: int
    n_searched_rows: int
    n_subtrees: int
    n_subtree_rows: int


class _Status(NamedTuple):
    """Mirrors `FrontierStatus` in `kernels/tree_node.cuh`."""

    searched: int
    small: int
    subtree_roots: int
    n_subtree_nodes: int
    n_children: int
    max_depth: int


def _count_table_bytes(entries: Array, spare_bytes: int) -> int:
    """Return the device memory for finished nodes, whose sort takes under three times as much."""
    unused_bytes = spare_bytes - 3 * entries.nbytes  # `spare_bytes` omits a batch's columns
    return max(unused_bytes // 3, min(_MIN_TABLE_BYTES_PER_ENTRY * entries.size, spare_bytes))


class SortedFrontier(ResidentFrontier):
    """Requires ordered features and `params.has_missing`.

    With `params.per_feature` it records up to `n_competitors` for each node, and nodes must not
    sample their features.
    """

    def __init__(
        self,
        backend: "CudaBackend",
        config: SplitConfig,
        params: SplitParams,
        rows: SortedRows,
        nodes: np.ndarray,
        n_competitors: int,
    ) -> None:
        xp, entries = backend.xp, rows.sorted_entries
        super().__init__(config, xp.empty((0, 0), np.uint64), len(nodes), capacity=0)
        self._backend, self._xp, self._params, self._rows = backend, xp, params, rows
        self._criterion = type(config.criterion).__name__
        self._max_features = min(config.max_features, len(config.features))
        self._module = KernelModule(xp, "sorted_level", self._criterion)
        self._passes = FeaturePasses(xp, entries, params, cast(np.ndarray, params.has_missing))
        self._inputs = self._upload_inputs(nodes)
        table_bytes = _count_table_bytes(entries, config.spare_bytes)
        self._finished = FinishedNodes(xp, config.criterion.has_classes, table_bytes)
        # The subtrees' records take the place of the partition's scratch buffer.
        scratch_bytes = max(entries.nbytes, min(MIN_SCRATCH_BYTES, config.spare_bytes))
        row_bytes = 2 * self._module.get_struct_size("TreeNode")
        self._max_total_rows = min(scratch_bytes // row_bytes, _MAX_INT // 2)
        self._pending: _Level | None = None
        self._parents: TileLayout | None = None  # whose columns are not partitioned yet
        self._n_competitors = n_competitors
        self._depth = 0

    def split_levels(self, max_levels: int) -> LevelStatus:
        """Split the pending nodes once, or to the end if they are small. `level` becomes empty."""
        if self._pending is None:
            self._config_struct = self._create_config_struct(max_levels)
            origins = self._inputs["origins"], self._inputs["class_sums"]
            self._pending = self._select_level(*origins, self._create_status())[0]
        level, status = self._pending, self._create_status()
        if self._params.per_feature and level.n_searched > self.config.max_competitor_nodes:
            self._params = replace(self._params, per_feature=False)
        self._partition_columns()
        descendants = self._grow_subtrees(level, status)
        self._pending, counts = self._select_level(*self._split_nodes(level, status), status)
        self._finished.add_records(level.nodes, level.class_sums)
        if counts.n_subtree_nodes:
            self._finished.add_records(descendants[: counts.n_subtree_nodes])

        n_nodes = self.level.stop + counts.n_children + counts.n_subtree_nodes
        self.level, n_levels = slice(n_nodes, n_nodes), max(counts.max_depth - self._depth, 0)
        self._depth += n_levels
        n_rows = self._pending.n_searched_rows + self._pending.n_subtree_rows
        return LevelStatus(0, n_searched_rows=n_rows, n_imprecise=0, n_split_levels=n_levels)

    def get_tables(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._pending is not None
        del self._rows  # ordering the nodes takes the memory of the sorted columns
        self._finished.add_records(self._pending.nodes, self._pending.class_sums)
        self._tables = self._finished.take_tables(self.level.stop, self._n_competitors)
        return self._tables.nodes, self._tables.nodes["branches"]

    def get_class_sums(self) -> np.ndarray | None:
        return self._tables.class_sums

    def get_competitors(self) -> np.ndarray | None:
        return self._tables.competitors

    def _upload_inputs(self, nodes: np.ndarray) -> dict[str, Array]:
        features = self.config.features
        origins = np.zeros(len(nodes), get_dtype("sorted_level", "TreeNode"))
        for name in set(origins.dtype.names or ()) & set(nodes.dtype.names or ()):
            origins[name] = nodes[name]
        origins["n_sampled"] = self._max_features
        limits = {name: nodes[name] for name in ("min_weight", "l2_regularization", "min_gain")}
        arrays = {
            "origins": origins.view(np.uint8).reshape(len(nodes), -1),
            "limits": self._module.pack_structs("NodeLimits", **limits),
            "class_sums": None if self.config.stats.labels is None else self._params.node_sums,
            "features": features.astype(np.int32),
            "feature_hashes": compute_feature_hashes(len(features)),
            "column_offsets": features.astype(np.int64) * self._rows.sorted_entries.shape[1],
        }
        return upload_together(self._xp, arrays)

    def _create_config_struct(self, max_depth: int) -> Struct:
        config, rows, inputs = self.config, self._rows, self._inputs
        return Struct(
            {name: inputs[name] for name in ("origins", "limits", "features", "feature_hashes")},
            stats=to_stats_struct(config.stats),
            targets=to_targets_struct(config.raw_targets),
            raw_weights=rows.raw_weights,
            row_branch=rows.row_branch,
            n_entries=rows.sorted_entries.shape[1],
            n_table_rows=rows.n_table_rows,
            n_features=len(config.features),
            max_features=self._max_features,
            min_leaf_rows=config.min_leaf_rows,
            min_split_rows=min(config.min_split_rows, _MAX_INT),
            max_depth=min(max_depth, _MAX_INT),
        )

    def _create_status(self) -> Array:
        return self._module.allocate("FrontierStatus", 1, zeroed=True)

    def _partition_columns(self) -> None:
        if (parents := self._parents) is None:
            return
        rows, self._parents = self._rows, None
        entries, _ = self._backend.partition_tiles(
            rows.sorted_entries, parents, rows.row_branch, preserve_input=not rows.owns_entries
        )
        self._rows = rows._replace(sorted_entries=entries, owns_entries=True)

    def _grow_subtrees(self, level: _Level, status: Array) -> Array:
        """Return the records of the descendants, of which `status` has the number."""
        record_bytes = self._module.get_struct_size("TreeNode")
        memory = self._backend.get_scratch_memory(2 * level.n_subtree_rows * record_bytes)
        descendants = memory.reshape(2 * level.n_subtree_rows, record_bytes)
        if level.n_subtrees:
            KernelModule(self._xp, "subtrees", self._criterion).launch(
                "grow_subtrees",
                level.n_subtrees * BLOCK_THREADS,
                *(self._config_struct, self._rows.sorted_entries),
                *(self._backend.get_xlog2x_struct(), level.nodes, level.lists["subtree_roots"]),
                *(descendants, status),
            )
        return descendants

    def _split_nodes(self, level: _Level, status: Array) -> tuple[Array, Array | None]:
        """Return two records for each searched node, and their class sums."""
        xp, n_nodes, class_sums = self._xp, level.n_searched, None
        children = self._module.allocate("TreeNode", 2 * n_nodes)
        if level.class_sums is not None:
            class_sums = xp.zeros((2 * n_nodes, self.config.stats.n_classes), np.int64)
        if n_nodes:
            segments = level.lists["segments"][: n_nodes + 1]
            layout = self._parents = TileLayout(xp, segments, level.n_searched_rows)
            level_struct = Struct(
                layout=layout.struct,
                sorted_entries=self._rows.sorted_entries,
                nodes=level.nodes,
                node_index=level.lists["node_index"],
                children=children,
                class_sums=level.class_sums,
                child_class_sums=class_sums,
            )
            self._add_children(self._search(layout, level_struct), level_struct, status)
            self._sum_children(layout, level_struct)
        return children, class_sums

    def _add_children(self, search: SplitSearch, level_struct: Struct, status: Array) -> None:
        n_nodes, n_competitors, competitors = level_struct["layout"]["n_segments"], 0, None
        if self._params.per_feature:
            n_competitors = self._n_competitors
            competitors = self._module.allocate("Competitor", n_nodes, n_competitors, zeroed=True)
            self._finished.add_competitors(competitors)
        self._module.launch(
            "add_children",
            n_nodes,
            *(self._config_struct, level_struct, search.params_struct, search.packed_splits),
            *(n_competitors, competitors, status),
        )

    def _sum_children(self, layout: TileLayout, level_struct: Struct) -> None:
        launch, inputs = self._module.launch, (self._config_struct, level_struct)
        launch("sum_children", layout.n_tile_group_threads, *inputs, RowStep.SUM_ROWS)
        for step, raw_values in (
            (RowStep.QUANTIZE_WEIGHTS, self._rows.raw_weights),
            (RowStep.QUANTIZE_TARGETS, self.config.raw_targets),
        ):
            if raw_values is not None:
                launch("prepare_children", 2 * layout.n_segments, *inputs, step)
                launch("sum_children", layout.n_tile_group_threads, *inputs, step)
        if self.config.stats.labels is not None:
            launch("sum_classes", layout.n_tile_threads, *inputs)

    def _search(self, layout: TileLayout, level_struct: Struct) -> SplitSearch:
        xp, config, n_nodes = self._xp, self.config, layout.n_segments
        is_sampled = config.max_features < len(config.features)
        inputs = {
            "node_sums": xp.empty((n_nodes, config.stats.n_classes or 2), np.int64),
            "min_weight": xp.empty(n_nodes, np.int64),
            "l2_regularization": xp.empty(n_nodes, np.float64),
            "feature_mask": xp.empty((n_nodes, len(config.features)), bool) if is_sampled else None,
        }
        arguments = (self._config_struct, level_struct, *inputs.values())
        self._module.launch("prepare_search", n_nodes, *arguments)
        search = SplitSearch(
            *(xp, layout, self._rows.sorted_entries, self._params, config.stats),
            *(self._backend.get_xlog2x_struct(), self._inputs | inputs),
        )
        search.evaluate_features(self._passes)
        return search

    def _select_level(
        self, nodes: Array, class_sums: Array | None, status: Array
    ) -> tuple[_Level, _Status]:
        """List the `nodes` to split, and wait for `status`. Return its fields too."""
        module, n_nodes = self._module, len(nodes)
        can_overwrite_entries = self._rows.owns_entries or self._parents is not None
        allows_subtrees = (
            can_overwrite_entries and class_sums is None and not self._params.per_feature
        )
        lists = Struct(
            segments=module.allocate("Segment", n_nodes + 1, zeroed=True),
            node_index=self._xp.empty(n_nodes, np.int32),
            subtree_roots=self._xp.empty(n_nodes, np.int32),
            status=status,
            max_subtree_rows=MAX_SUBTREE_ROWS if allows_subtrees else 0,
            max_total_rows=self._max_total_rows,
        )
        arguments = (self._config_struct, nodes, class_sums, n_nodes, lists)
        module.launch("select_frontier", n_nodes, *arguments)
        counts = _Status(*module.download("FrontierStatus", status).item())
        searched, subtrees = divmod(counts.searched, 2**32), divmod(counts.subtree_roots, 2**32)
        return _Level(nodes, class_sums, lists, *searched, *subtrees), counts
