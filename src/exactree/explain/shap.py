"""Exact path-dependent TreeSHAP: each feature's contribution to each prediction."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy.special import roots_sh_legendre

from exactree.backends.base import Backend
from exactree.backends.cpu import HostBackend
from exactree.backends.memory.resources import count_threads
from exactree.data import Schema
from exactree.errors import DataError, ParameterError
from exactree.explain.shap_kernel import PathStack, ShapTables, accumulate_shap_values
from exactree.model import AggregationRule, Model, Predictor
from exactree.model.fractional_instances import compute_node_fractions, disable_default_branches
from exactree.utils.arrays import Array, to_host

if TYPE_CHECKING:
    import shap

_MAX_LANES = 128
_MAX_STACK_ELEMENTS = 1 << 22  # a very deep tree gets fewer lanes
_NODE_VISITS_PER_JOB = 1 << 24  # rows times nodes; it bounds the latency of Ctrl-C
_CLASSIFIER_SCALES = {
    AggregationRule.MEAN: "probability",
    AggregationRule.SUM: "log-odds",
    AggregationRule.VOTE: "vote",
}


@dataclass(frozen=True, eq=False)
class Contributions:
    """The SHAP values of some rows, as an estimator's ``shap_values`` method returns them.

    ``base + values.sum(axis=1)`` is the model's output, on the scale that `scale` names.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_features) or (n_rows, n_features, n_classes)
        Each feature's contribution to each row's output. The last axis is present if the model
        has one output per class.
    base : ndarray of shape () or (n_classes,)
        The expected output, with the leaves of each tree weighted by their training weight.
    features : list of str
        The feature names, along the second axis of `values`. Excluded columns do not appear.
    classes : list of str or None
        The class names along the last axis of `values`, or None if it has no such axis. With
        several outputs, they are the outputs' names, or ``<output>_<class>`` for each class.
    scale : {"value", "log-value", "probability", "log-odds", "vote"}
        The output that is explained: ``predict`` for "value", its logarithm for "log-value",
        ``predict_proba`` for "probability", and ``decision_function`` for "log-odds" and "vote".
        It excludes any offset.

    Examples
    --------
    >>> from exactree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor().fit([[0], [1]], [10.0, 20.0])
    >>> shap = model.shap_values([[1]])
    >>> float(shap.base), shap.values.round(6).tolist()
    (15.0, [[5.0]])
    """

    values: np.ndarray
    base: np.ndarray
    features: list[str]
    classes: list[str] | None
    scale: str
    _schema: Schema = field(repr=False)

    def to_arrow(self) -> pa.Table:
        """Return the contributions as an Arrow table.

        Returns
        -------
        pyarrow.Table
            A row for each explained row, with the float64 columns ``base`` and
            ``shap_<feature>``. If `classes` is not None, these repeat for each class, with the
            suffix ``_<class>``.
        """
        suffixes = [""] if self.classes is None else [f"_{name}" for name in self.classes]
        prefixes = ["base", *(f"shap_{name}" for name in self.features)]
        values = self.values.reshape(len(self.values), len(self.features), len(suffixes))
        columns = [
            column
            for output, base in enumerate(self.base.reshape(-1))
            for column in (np.full(len(values), base), *values[:, :, output].T)
        ]
        names = [prefix + suffix for suffix in suffixes for prefix in prefixes]
        return pa.table(columns, names=names)

    def to_explanation(self, X: Any = None) -> "shap.Explanation":
        """Convert the contributions for the plots of the shap package. Requires the `shap` extra.

        Parameters
        ----------
        X : table-like, default=None
            The rows that were explained, with every feature. The plots color and label each
            contribution with its value in `X`.

        Returns
        -------
        shap.Explanation
            If `classes` is not None, it has a last axis of classes: plot ``explanation[:, :, k]``.
        """
        from exactree.explain.shap_explanation import build_explanation

        return build_explanation(self, self._schema, X)


class TreeShap:
    """Holds a model in the kernel's layout, and computes the SHAP values of batches of rows."""

    def __init__(self, predictor: Predictor, n_jobs: int | None = None) -> None:
        model = self.model = predictor.model
        if model.aggregation.rule is AggregationRule.MEDIAN:
            raise ParameterError(
                f"{model.estimator_name} predicts a weighted median of its trees, which is not a "
                "sum of leaf values, so it has no exact TreeSHAP. Use explain, or another ensemble."
            )
        self._predictor, self._n_threads = predictor, count_threads(n_jobs)
        self._forest, self._tables = predictor.flat_forest, _build_tables(model)
        if model.metadata.has_fractional_instances:
            self._forest = disable_default_branches(self._forest)
        self._n_levels = max(len(tree.depth_slices) for tree in model.trees)
        self.base = _compute_base_values(model, self._tables)

    def __call__(self, backend: Backend, X: Array) -> np.ndarray:
        """Return the SHAP values of `X`, with shape (n_rows, n_features, n_outputs)."""
        self._check_additive(backend, X)
        X, tables = (
            to_host(X)[:, : len(self.model.schema.features)],
            self._tables,
        )  # less any offset
        values = np.zeros((*X.shape, len(self.base)))
        n_lanes, job_size = self._plan_jobs(len(X))

        def compute_rows(rows: slice) -> None:
            stack = PathStack.allocate(tables, self._n_levels, X.shape[1], n_lanes)
            # One dtype and one memory layout, so that the kernel is compiled once.
            block = np.array(X[rows], float, order="C")
            accumulate_shap_values(self._forest, tables, stack, block, values[rows])

        jobs = [(slice(start, start + job_size),) for start in range(0, len(X), job_size)]
        with closing(HostBackend(self._n_threads)) as host:
            host.run_jobs(compute_rows, jobs, len(X) * len(tables.fraction))
        return values

    def to_contributions(self, values: np.ndarray) -> Contributions:
        schema, is_single_output = self.model.schema, len(self.base) == 1
        return Contributions(
            values=values[:, :, 0] if is_single_output else values,
            base=self.base.reshape(()) if is_single_output else self.base,
            features=[feature.name for feature in schema.features],
            classes=None if is_single_output else schema.target.get_value_names(),
            scale=self.scale,
            _schema=schema,
        )

    @property
    def scale(self) -> str:
        model = self.model
        if model.aggregation.has_log_link:
            return "log-value"
        return _CLASSIFIER_SCALES[model.aggregation.rule] if model.is_classifier else "value"

    def _plan_jobs(self, n_rows: int) -> tuple[int, int]:
        """Return the number of lanes, and the number of rows in one thread's job."""
        tables = self._tables
        lane_size = self._n_levels * len(tables.points) * (tables.value.shape[1] + 2)
        rows_per_thread = max(-(-n_rows // self._n_threads), 1)
        n_lanes = min(_MAX_LANES, _MAX_STACK_ELEMENTS // lane_size + 1, rows_per_thread)
        n_blocks = _NODE_VISITS_PER_JOB // (n_lanes * len(tables.fraction)) + 1
        return n_lanes, min(n_lanes * n_blocks, rows_per_thread)

    def _check_additive(self, backend: Backend, X: Array) -> None:
        is_vote = self.model.aggregation.rule is AggregationRule.VOTE
        if not (is_vote and self.model.metadata.has_fractional_instances):
            return
        is_fractional = np.zeros(len(X), bool)
        for tree_index in range(len(self.model.trees)):
            traversal = self._predictor.get_fractional_traversal(tree_index)
            for rows, _, fractions in traversal.iter_leaf_fractions(backend, X):
                is_fractional[rows[fractions < 1]] = True
        if is_fractional.any():
            raise DataError(
                f"C4.5 divides {is_fractional.sum():,} of these rows into fractional instances "
                "before it votes. Such a vote is not a sum of leaf values, so it has no exact "
                "TreeSHAP. Pass rows without missing values, or explain one tree at a time."
            )


def _build_tables(model: Model) -> ShapTables:
    trees = model.trees
    outputs = np.concatenate([*map(model.compute_weighted_outputs, range(len(trees)))])
    max_path_features = max(
        min(len(tree.depth_slices) - 1, len(np.unique(tree.nodes.conditions.items.feature)))
        for tree in trees
    )
    points, weights = roots_sh_legendre(max((max_path_features + 1) // 2, 1))
    return ShapTables(
        root=model.root_indices,
        first_output=np.arange(len(trees)) % model.aggregation.trees_per_stage,
        n_children=np.concatenate([tree.nodes.n_children for tree in trees]),
        fraction=np.concatenate([compute_node_fractions(tree) for tree in trees]),
        value=np.ascontiguousarray(outputs / model.compute_divisor()),
        points=points,
        weights=weights,
    )


def _compute_base_values(model: Model, tables: ShapTables) -> np.ndarray:
    """Return the expected outputs when no feature is known: the value of the empty coalition."""
    n_outputs, base_score = tables.value.shape[1], model.aggregation.base_score
    base = base_score.copy() if len(base_score) else np.zeros(n_outputs)
    for tree, root, first in zip(model.trees, tables.root, tables.first_output, strict=True):
        nodes = slice(root, root + len(tree))
        cover = tables.fraction[nodes].copy()
        for level in tree.depth_slices[1:]:
            cover[level] *= cover[tree.parent[level]]
        base[first : first + n_outputs] += (cover * tree.is_leaf) @ tables.value[nodes]
    return base
