"""The `ResidentFrontier` that grows complete subtrees, by `local_growth`."""

from typing import Any

import numpy as np

from exactree.backends.base import SplitParams, get_row_index
from exactree.backends.cpu import HostBackend
from exactree.backends.entropy_table import get_xlog2x_table
from exactree.backends.frontier import LevelStatus, ResidentFrontier, SplitConfig
from exactree.backends.node_table import NodeColumns
from exactree.backends.numba import local_growth
from exactree.backends.numba.local_random import DRAWS_SIZE
from exactree.backends.numba.local_state import CANDIDATE_DTYPE
from exactree.backends.numba.local_subsets import SubsetScratch

_MAX_CELLS_PER_CALL = 1 << 24  # so that Ctrl-C is handled promptly
_ROOTS_PER_THREAD = 2  # with fewer, a level at a time keeps more threads busy

# The fields of the node table that the host reads.
_FIELDS = (
    *("origin", "seed", "start", "stop", "weight", "target_sum", "is_pure", "is_split", "gain"),
    *("feature", "choice", "n_missing", "missing_branch", "table_offset", "low_row", "high_row"),
)
_REGRESSION_FIELDS = (
    *("center", "unit", "resolution"),
    *("sample_weight", "sum_of_squares", "min_target", "max_target"),
)


class LocalFrontier(ResidentFrontier):
    """The weights must be integers, and there must be no hessians."""

    def __init__(
        self,
        backend: HostBackend,
        config: SplitConfig,
        params: SplitParams,
        nodes: np.ndarray,
        row_indices: np.ndarray,
        *,
        table: np.ndarray,
        max_nodes: int,
        n_category_bins: np.ndarray | None,
        n_competitors: int,
    ) -> None:
        """`table` is row-major: keys for the best splits, or floats for random ones."""
        sizes = params.segments.sizes
        self._n_pending_rows, self._max_rows = int(sizes.sum()), int(sizes.max())
        super().__init__(config, row_indices, len(nodes), capacity=max_nodes)
        max_weight = nodes["weight"].max() if config.criterion.uses_xlog2x_table else 0
        rows = get_row_index(row_indices[0, params.segments.start]).astype(np.int64)
        self._tree = local_growth.LocalTree(
            nodes=np.empty(self._capacity, nodes.dtype),  # only the written pages are committed
            branch_table=np.empty(self._branch_table_shape, np.uint8),
            counters=np.array([(len(nodes), 0)], local_growth.COUNTERS_DTYPE),
            row_indices=row_indices[0],
            table=table.reshape(-1),
            n_features=table.shape[1],
            first_rows=rows - rows % len(table),
            min_leaf_rows=config.min_leaf_rows,
            min_split_rows=config.min_split_rows,
            xlog2x_table=get_xlog2x_table(max_weight),
        )
        self._tree.nodes[self.level] = nodes
        self._weights, self._raw_targets = config.stats.weights, config.raw_targets
        if self._weights is None:  # one compiled kernel then serves a tree and a forest
            self._weights = np.ones(self._tree.first_rows.max() + len(table), np.uint8)
            self._raw_targets = config.raw_targets and config.raw_targets._replace(
                weights=self._weights
            )
        self._class_sums = None
        if config.stats.labels is not None:
            self._class_sums = np.empty((self._capacity, params.node_sums.shape[1]), np.int64)
            self._class_sums[self.level] = params.node_sums
        self._backend, self._n_category_bins = backend, n_category_bins
        self._n_roots, self._depth, self._n_competitors = len(nodes), 0, n_competitors
        self._pending = np.zeros((len(nodes), 2), np.int64)  # like `Workspace.stack`
        self._pending[:, 0] = np.arange(len(nodes))
        # The best splits of the first nodes. They are bytes, as NumPy copies records by field.
        self._candidates = np.empty((0, (1 + n_competitors) * CANDIDATE_DTYPE.itemsize), np.uint8)
        self._n_recorded_nodes = 0
        self._thread_arguments: list[tuple[Any, ...]] = []

    def split_levels(self, max_levels: int) -> LevelStatus:
        """Complete some subtrees, or one level. `level` becomes empty."""
        needs_levels, nodes = self._reserve_candidates(), self._tree.nodes
        pending = self._grow_subtrees(self._depth + max_levels, needs_levels)
        sizes = nodes["stop"][pending[:, 0]] - nodes["start"][pending[:, 0]]
        # The largest go first, so that the threads finish together.
        self._pending, self._n_pending_rows = pending[(-sizes).argsort()], int(sizes.sum())
        n_nodes = int(self._tree.counters["n_nodes"][0])
        n_levels = int(pending[:, 1].min()) - self._depth if len(pending) else 0
        self.level, self._depth = slice(n_nodes, n_nodes), self._depth + n_levels
        return LevelStatus(
            n_nodes=0, n_searched_rows=self._n_pending_rows, n_imprecise=0, n_split_levels=n_levels
        )

    def _grow_subtrees(self, max_depth: int, is_one_level: bool) -> np.ndarray:
        """Return the nodes that remain to be searched."""
        config, roots, stats = self.config, self._pending, self.config.stats
        n_cells = self._n_pending_rows * config.max_features
        n_threads = self._backend.choose_thread_count(n_cells)
        is_one_level |= 1 < n_threads > len(roots) / _ROOTS_PER_THREAD
        n_threads = min(n_threads, len(roots))
        while len(self._thread_arguments) < n_threads:
            self._thread_arguments.append(self._allocate_thread_arguments())
        self._tree.counters["n_taken_roots"] = 0
        candidates = self._candidates[: self._n_recorded_nodes].view(CANDIDATE_DTYPE)
        shared = (
            *(config.criterion, self._tree, roots, candidates, max_depth),
            *(0 if is_one_level else _MAX_CELLS_PER_CALL, stats.labels, self._class_sums),
            *(stats.weighted_targets, self._weights, self._raw_targets),
        )
        by_thread = self._thread_arguments[:n_threads]
        jobs = [(*shared, *arguments) for arguments in by_thread]
        counts = self._backend.run_jobs(local_growth.grow_subtrees, jobs, n_cells)
        stacks = [arguments[0].stack for arguments in by_thread]
        return np.concatenate([stack[:count] for stack, count in zip(stacks, counts, strict=True)])

    def _allocate_thread_arguments(self) -> tuple[Any, ...]:
        key_type, n_bins = self._tree.table.dtype, self._n_category_bins
        workspace = local_growth.Workspace.allocate(
            self.config, self._capacity, self._max_rows, key_type
        )
        if key_type.kind == "f":
            return workspace, None, np.empty(DRAWS_SIZE), None
        return workspace, None if n_bins is None else SubsetScratch.allocate(n_bins), None, True

    def _reserve_candidates(self) -> bool:
        """Let the next nodes record competitors. Return whether that depends on a level's size."""
        config, n_nodes = self.config, self.level.stop
        self._n_competitors *= len(self._pending) <= config.max_competitor_nodes
        if not self._n_competitors:
            return False
        may_exceed = self._n_pending_rows // config.min_split_rows > config.max_competitor_nodes
        self._n_recorded_nodes = n_nodes if may_exceed else n_nodes + 2 * self._n_pending_rows
        if self._n_recorded_nodes > len(old := self._candidates):
            self._candidates = np.empty(
                (max(self._n_recorded_nodes, 2 * len(old)), old.shape[1]), np.uint8
            )
            self._candidates[: len(old)] = old
        return may_exceed

    def get_tables(self) -> tuple[Any, np.ndarray]:
        self._thread_arguments.clear()  # frees their memory
        nodes, n_nodes = self._tree.nodes, self.level.stop
        names = _FIELDS if self.config.criterion.has_classes else _FIELDS + _REGRESSION_FIELDS
        fields: Any = nodes.dtype.fields
        words = nodes.view(np.int64).reshape(len(nodes), -1)
        indices = np.array([fields[name][1] // words.itemsize for name in names])
        self._order, out = np.empty(n_nodes, np.int64), np.empty((len(names), n_nodes), np.int64)
        local_growth.copy_breadth_first(nodes, self._n_roots, words, indices, self._order, out)
        columns = {name: row.view(fields[name][0]) for name, row in zip(names, out, strict=True)}
        return NodeColumns(columns.__getitem__), self._tree.branch_table.take(self._order, axis=0)

    def get_class_sums(self) -> np.ndarray | None:
        return None if self._class_sums is None else self._class_sums.take(self._order, axis=0)

    def get_competitors(self) -> np.ndarray | None:
        if not self._n_recorded_nodes:
            return None
        # Whole levels are recorded, and they come first in either order.
        rows = self._candidates[self._order[: self._n_recorded_nodes]]
        return rows.view(CANDIDATE_DTYPE)[:, 1:]
