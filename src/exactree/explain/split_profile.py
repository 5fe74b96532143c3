"""`split_profile`: selects the rows that reach a node, and profiles one numeric feature."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from exactree.backends.base import Backend
from exactree.data import ColumnRoles, FeatureKind, Schema, TrainingData, read_training_data
from exactree.data.validation import format_repr, make_unknown_columns_error
from exactree.errors import DataError, ParameterError
from exactree.explain.rows import LabeledData
from exactree.explain.threshold_statistics import (
    ThresholdStatistics,
    compute_entropy_fields,
    compute_variance_fields,
)
from exactree.explain.validation import check_index
from exactree.model import Predictor
from exactree.model.outputs import require_single_output
from exactree.utils.arrays import Array, to_host

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SplitProfile(ThresholdStatistics):
    """The statistics of every candidate threshold of one numeric feature in one node.

    An estimator's ``split_profile`` method returns it. The left side is ``x < threshold``.
    Impurity is entropy in bits for a classifier, and variance for a regressor. Storage units are
    the feature's own, except that times are ticks and decimals are unscaled integers.

    Attributes
    ----------
    table : pyarrow.Table
        A row for each candidate threshold, in ascending order: ``threshold``, ``gain``, and with
        the prefixes ``left_`` and ``right_``, the columns ``rows``, ``weight``, ``entropy`` and
        ``share_<class>``. A regressor has ``variance`` and ``mean`` instead of the last two.
    best : int
        The index of the first row of `table` that has the highest gain.
    best_threshold : str
        The threshold of row `best`, as exact text.
    n_rows : int
        The number of rows with positive weight that reach the node and have a value.
    n_missing : int
        The number of such rows whose value is missing. No statistic includes them.
    feature : Feature
        The profiled feature, with its ``name`` and its Arrow ``type``.
    target : str
        The name of the target.
    node : int
        The index of the node in its tree.
    classes : list of str or None
        The class names, or None for a regressor.
    values : ndarray of shape (n_thresholds + 1,)
        The feature's distinct values in the node, ascending, as floats in storage units.
    weights : ndarray of shape (n_thresholds + 1, n_outputs)
        The total weight at each of `values`, by class. ``n_outputs`` is 1 for a regressor.
    threshold_expansions : ndarray of shape (n_thresholds, n_components)
        Each threshold in storage units, as floats whose exact sum it is.
    n_left : ndarray of shape (n_thresholds,)
        The number of rows to the left of each threshold.
    value : ndarray of shape (n_outputs,)
        The node's class fractions, or its mean target.
    value_left : ndarray of shape (n_thresholds, n_outputs)
        The class fractions or the mean target to the left of each threshold.
    value_right : ndarray of shape (n_thresholds, n_outputs)
        The class fractions or the mean target to the right of each threshold.
    impurity : float
        The node's impurity.
    impurity_left : ndarray of shape (n_thresholds,)
        The impurity to the left of each threshold.
    impurity_right : ndarray of shape (n_thresholds,)
        The impurity to the right of each threshold.
    gain : ndarray of shape (n_thresholds,)
        The node's impurity minus the weighted mean impurity of the two sides.

    Examples
    --------
    >>> from exactree import DecisionTreeClassifier
    >>> X, y = [[1], [2], [3], [4]], ["a", "a", "b", "b"]
    >>> profile = DecisionTreeClassifier().fit(X, y).split_profile(X, y, feature=0)
    >>> profile.best_threshold, profile.gain.round(3).tolist()
    ('2.5', [0.311, 1.0, 0.311])
    """

    def plot(self) -> "Figure":
        """Plot the profile with Matplotlib, which the ``plot`` extra installs.

        Returns
        -------
        matplotlib.figure.Figure
            Four panels with a shared x axis: the feature's histogram, the class fractions or the
            mean of each side, the impurity of each side, and the gain.
        """
        from exactree.explain.plots.split_profile import plot_profile

        return plot_profile(self)

    def __repr__(self) -> str:
        return (
            f"<SplitProfile of {format_repr(self.feature.name)} at node {self.node}: "
            f"{len(self.gain):,} candidates, the best at {self._best_threshold_label} "
            f"with gain {self.gain.max():.6g}>"
        )


def compute_split_profile(
    predictor: Predictor, data: LabeledData, feature: str | int, node: int, tree_index: int
) -> SplitProfile:
    """`data` is read twice: to find the node's rows, and to get `feature` in its own type."""
    model = predictor.model
    require_single_output(model, "split_profile")
    check_index("tree", tree_index, len(model.trees), "model")
    check_index("node", node, len(model.trees[tree_index]), "tree")
    column = _resolve_column(model.schema, feature)
    results = predictor.map_batches(
        predictor.read_labeled_batches(data.X, data.y, data.sample_weight),
        lambda backend, X: _compute_row_fractions(predictor, backend, X, tree_index, node),
    )
    fractions = np.concatenate([batch_fractions for _, batch_fractions in results])
    table = read_training_data(
        data.X,
        data.y,
        data.sample_weight,
        is_classification=model.is_classifier,
        roles=ColumnRoles(features=[column]),
    )
    if table.schema.features[0].kind is not FeatureKind.NUMERIC:
        raise DataError(
            f"Column {format_repr(column)} of X is categorical, but the model's feature is "
            "numeric. Convert the column."
        )
    weights = fractions if table.weights is None else fractions * to_host(table.weights)
    return _build_profile(table, weights, node)


def _resolve_column(schema: Schema, feature: str | int) -> str | int:
    """Return the feature's column name, or its index if the model was fitted without names."""
    if not isinstance(feature, str):
        check_index("feature", feature, len(schema.array_column_names), "model")
        feature = schema.array_column_names[feature]
    kinds = {each.name: each.kind for each in schema.features}
    if feature not in kinds:
        raise make_unknown_columns_error([feature], [*kinds])
    if kinds[feature] is not FeatureKind.NUMERIC:
        raise ParameterError(
            f"feature must be numeric, but {format_repr(feature)} holds categories."
        )
    return feature if schema.has_column_names else schema.array_column_names.index(feature)


def _compute_row_fractions(
    predictor: Predictor, backend: Backend, X: Array, tree_index: int, node: int
) -> Array:
    """Return the fraction of each row of `X` that passes through `node`."""
    tree = predictor.model.trees[tree_index]
    is_node = np.arange(len(tree)) == node
    is_in_subtree = is_node | ~tree.find_reachable(~is_node)
    if not predictor.model.metadata.has_fractional_instances:
        return is_in_subtree[predictor.predict_leaves(backend, X, tree_index)].astype(np.float64)
    traversal, fractions = predictor.get_fractional_traversal(tree_index), np.zeros(len(X))
    for rows, leaves, leaf_fractions in traversal.iter_leaf_fractions(backend, X):
        fractions += np.bincount(rows, leaf_fractions * is_in_subtree[leaves], len(X))
    return fractions


def _build_profile(table: TrainingData, weights: np.ndarray, node: int) -> SplitProfile:
    (feature,), (column,), target = table.schema.features, table.columns, table.schema.target
    keys = to_host(column.values)
    is_missing = np.isnan(keys) if column.missing is None else to_host(column.missing)
    rows = np.flatnonzero((weights > 0) & ~is_missing)
    keys, first, value_index, counts = np.unique(
        keys[rows], return_index=True, return_inverse=True, return_counts=True
    )
    if len(keys) < 2:
        raise DataError(
            f"{format_repr(feature.name)} has fewer than 2 distinct values in the {len(rows):,} "
            f"non-missing rows of node {node}, so it has no threshold. "
            "Choose another node or feature."
        )
    y, n_classes = to_host(table.target)[rows], len(target.categories or ())
    target_fields = (
        compute_entropy_fields(value_index, y, weights[rows], n_classes)
        if n_classes
        else compute_variance_fields(value_index, y, weights[rows])
    )
    return SplitProfile(
        feature=feature,
        target=target.name,
        node=node,
        classes=target.get_class_names() if n_classes else None,
        values=(table.values_by_rank[0][keys] if table.values_by_rank else keys).astype(np.float64),
        threshold_expansions=table.compute_thresholds(
            np.zeros(len(keys) - 1, np.int64), rows[first[:-1]], rows[first[1:]]
        ),
        n_left=counts.cumsum()[:-1],
        n_rows=len(rows),
        n_missing=int(np.count_nonzero((weights > 0) & is_missing)),
        **target_fields,
    )
