"""Rejects a fit whose number of classes makes it too large.

Every node stores one sum per class, and some ensembles store several values per row and class.
None of those can be spilled to disk, so the memory planner has no plan for them.
"""

import math

from exactree.backends.memory.budget import MemoryBudget, apply_limit, format_bytes
from exactree.data import TrainingData
from exactree.errors import OutOfMemoryError
from exactree.training.memory import DatasetInfo, estimate_memory
from exactree.training.params import BaggingParams, DecisionTreeParams, MethodParams
from exactree.utils.scalars import resolve_count

_MIN_CLASSES = 100  # with fewer, the arrays by class do not dominate a fit's memory
_SUM_BYTES = 8
_GROWTH_COPIES = 4  # of the sums, while a tree is assembled and its impurities are computed
_NEGLIGIBLE_BYTES = 1 << 26

# Without `max_memory`, a fit of this many classes is limited in proportion to its table.
_MIN_CLASSES_FOR_DEFAULT_LIMIT = 1000
_DEFAULT_BYTES_PER_CELL, _MIN_DEFAULT_BYTES = 1000, 1 << 31


class ClassMemoryLimit:
    """The host memory that a fit's arrays by class may use."""

    def __init__(self, data: TrainingData, budget: MemoryBudget) -> None:
        self._data, self._n_classes = data, len(data.schema.target.categories or ())
        self._limit_bytes, self._can_be_increased = math.inf, False
        if self._n_classes < _MIN_CLASSES:
            return
        limit = budget.host
        if limit is None and self._n_classes >= _MIN_CLASSES_FOR_DEFAULT_LIMIT:
            n_cells = data.n_rows * len(data.columns)
            limit = max(n_cells * _DEFAULT_BYTES_PER_CELL, _MIN_DEFAULT_BYTES)
        free_bytes = MemoryBudget().get_available_host_bytes()
        self._limit_bytes = max(apply_limit(limit, free_bytes), _NEGLIGIBLE_BYTES)
        self._can_be_increased = self._limit_bytes < free_bytes

    def check_method(self, params: MethodParams) -> None:
        """Raise OutOfMemoryError if the parameters imply that the fit exceeds the limit."""
        if self._n_classes < _MIN_CLASSES:
            return
        dataset = DatasetInfo.from_data(self._data)
        multiclass, binary = (
            estimate_memory(params, dataset._replace(n_classes=n_classes)).bytes_per_row
            for n_classes in (self._n_classes, 2)
        )
        self._check_bytes((multiclass - binary) * self._data.n_rows, "Fit a single tree")
        if isinstance(params, BaggingParams):
            self.check_node_count(self._estimate_node_count(params.tree), params.n_estimators)
        else:
            self.check_node_count(self._estimate_node_count(params))

    def check_node_count(self, n_nodes: int, n_trees: int = 1) -> None:
        """Raise OutOfMemoryError if `n_trees` trees of `n_nodes` each exceed the limit."""
        node_bytes = self._n_classes * _SUM_BYTES * (_GROWTH_COPIES + n_trees - 1)
        if n_nodes * node_bytes > self._limit_bytes:
            max_depth = max(int(self._limit_bytes // node_bytes).bit_length() - 2, 1)
            hint = f"Limit the size of a tree, for example with max_depth={max_depth} (--max-depth)"
            self._check_bytes(n_nodes * node_bytes, hint)

    def _estimate_node_count(self, params: MethodParams) -> int:
        """Assume one leaf per class. Return 1 for a tree whose gains decide when it stops."""
        if not isinstance(params, DecisionTreeParams) or params.min_impurity_decrease:
            return 1
        n_rows = self._data.n_rows
        n_leaves = min(
            self._n_classes,
            2 ** min(params.max_depth or 31, 31),
            resolve_count(params.max_leaf_nodes or n_rows, n_rows),
            n_rows // resolve_count(params.min_samples_leaf, n_rows),
            n_rows // resolve_count(params.min_samples_split, n_rows),
            1 / (params.min_weight_fraction_leaf or 1 / n_rows),
        )
        return 2 * int(n_leaves) - 1

    def _check_bytes(self, required_bytes: int, hint: str) -> None:
        if required_bytes > self._limit_bytes:
            increase = " To allow more memory, set max_memory (--max-memory)."
            raise OutOfMemoryError(
                f"The target {self._data.schema.target.name!r} has {self._n_classes:,} classes in "
                f"{self._data.n_rows:,} rows. The fit's arrays by class require at least "
                f"{format_bytes(required_bytes)}, and the limit is "
                f"{format_bytes(int(self._limit_bytes))}. {hint}, merge rare classes, or use a "
                f"regressor if the target is a quantity.{increase * self._can_be_increased}"
            )
