"""Assembles converted trees into the scikit-learn estimator with the same aggregation."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor

from exactree.backends.base import Backend
from exactree.data import FeatureKind
from exactree.errors import ExportError, ExportWarning
from exactree.export.binary_tree import BinaryTree
from exactree.export.sklearn.categorical import CategoricalLayout
from exactree.export.sklearn.features import NO_COLUMN, FeatureLayout
from exactree.export.sklearn.thresholds import ThresholdConverter
from exactree.export.sklearn.tree import binarize_tree, to_sklearn_tree
from exactree.export.validation import check_aggregation
from exactree.model import AggregationRule, Model, Predictor
from exactree.model.fractional_instances import ACCUMULATOR_SCALE, round_probabilities
from exactree.utils.arrays import Array

_ENSEMBLE_PREFIXES = {
    AggregationRule.MEAN: "RandomForest",
    AggregationRule.VOTE: "AdaBoost",
    AggregationRule.MEDIAN: "AdaBoost",
    AggregationRule.SUM: "GradientBoosting",
}
# By criterion or estimator name, each impurity other than the Gini index and the squared error.
_CRITERIA = {
    **dict.fromkeys(["entropy", "gain_ratio"], "entropy"),
    "log_loss": "log_loss",
    **dict.fromkeys(["ID3Classifier", "C45Classifier"], "entropy"),
    "poisson": "poisson",
    "absolute_error": "absolute_error",
}


class _NanRejectingTree(BaseDecisionTree):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags


# Users' pickles refer to these two classes by module and name.
class CompleteRowsClassifier(_NanRejectingTree, DecisionTreeClassifier):
    """A scikit-learn ``DecisionTreeClassifier`` that raises ``ValueError`` for NaN in its input.

    ``to_sklearn`` returns it for a tree with surrogate splits or fractional instances, which
    scikit-learn cannot represent. Its parameters and attributes are those of its base class.
    """


class CompleteRowsRegressor(_NanRejectingTree, DecisionTreeRegressor):
    """A scikit-learn ``DecisionTreeRegressor`` that raises ``ValueError`` for NaN in its input.

    ``to_sklearn`` returns it for a tree with surrogate splits, which scikit-learn cannot
    represent. Its parameters and attributes are those of its base class.
    """


def to_sklearn(model: Model, X: Any = None, categorical_splits: bool = False) -> Any:
    check_aggregation(model, "scikit-learn")
    if model.aggregation.has_log_link:
        raise ExportError(
            "scikit-learn's GradientBoostingRegressor has no loss with a log link, such as "
            f"{model.parameters.get('loss')!r}. Export SQL, ONNX or Treelite."
        )
    is_numeric = all(feature.kind is FeatureKind.NUMERIC for feature in model.schema.features)
    layout = (CategoricalLayout if categorical_splits and not is_numeric else FeatureLayout)(model)
    matrix = None if X is None else layout.build_matrix(X)
    converter = ThresholdConverter(layout, matrix)
    trees = [binarize_tree(layout, index, converter) for index in range(len(model.trees))]
    tree_class, parameters = _select_tree_class(layout), _select_tree_parameters(model)
    estimators = [_set_fitted_attributes(tree_class(**parameters), layout) for _ in trees]
    for index, (estimator, tree) in enumerate(zip(estimators, trees, strict=True)):
        estimator.tree_ = to_sklearn_tree(layout, index, tree, _compute_node_values(model, index))
    if matrix is None:
        _check_rounding(model, converter)
    else:
        _check_leaves(_predict_leaves(model, X), trees, estimators, matrix)
    result = estimators[0] if model.is_single_tree else _build_ensemble(layout, estimators)
    if model.schema.has_column_names:
        result.feature_names_in_ = np.array(layout.column_names, object)
    return result


def _select_tree_class(layout: FeatureLayout) -> type:
    model = layout.model
    has_class_leaves = model.is_classifier and model.aggregation.rule is not AggregationRule.SUM
    if _needs_complete_rows(layout):
        return CompleteRowsClassifier if has_class_leaves else CompleteRowsRegressor
    return DecisionTreeClassifier if has_class_leaves else DecisionTreeRegressor


def _select_tree_parameters(model: Model) -> dict[str, str]:
    """Return the `criterion`, with which scikit-learn's diagrams label a node's impurity."""
    base_name = (model.parameters.get("estimator") or {}).get("estimator", model.estimator_name)
    criterion = _CRITERIA.get(model.get_tree_parameter("criterion") or base_name)
    return {"criterion": criterion} if criterion else {}


def _needs_complete_rows(layout: FeatureLayout) -> bool:
    """scikit-learn can only send missing values to one fixed child of each node."""
    return layout.model.metadata.has_fractional_instances or any(
        ((tree.nodes.conditions.sizes > 1) & (columns == NO_COLUMN)).any()
        for tree, columns in zip(layout.model.trees, layout.branch_columns, strict=True)
    )


def _compute_node_values(model: Model, tree_index: int) -> np.ndarray:
    value, aggregation = model.trees[tree_index].nodes.value, model.aggregation
    if model.metadata.has_fractional_instances:
        return round_probabilities(np.rint(value * ACCUMULATOR_SCALE))
    if aggregation.rule is not AggregationRule.SUM:
        return value
    value = value * aggregation.tree_weights[tree_index]
    if not model.is_classifier or tree_index >= len(aggregation.base_score):
        return value
    # A scikit-learn classifier's `init` must be probabilities, so the first stage includes the base
    # score. Replacing 0 by the largest negative float gives a tie to the first class.
    return value + (aggregation.base_score[tree_index] or -math.ulp(0))


def _set_fitted_attributes(estimator: Any, layout: FeatureLayout) -> Any:
    target = layout.model.schema.target
    estimator.n_outputs_ = len(target.all_outputs)
    estimator.n_features_in_ = estimator.max_features_ = len(layout.column_names)
    if hasattr(estimator, "categorical_features"):
        is_base_estimator = (
            isinstance(estimator, BaseDecisionTree) and not layout.model.is_single_tree
        )
        layout.set_categorical_attributes(estimator, has_encoder=not is_base_estimator)
    if hasattr(estimator, "predict_proba"):
        estimator.classes_ = [output.classes for output in target.outputs] or target.classes
        estimator.n_classes_ = target.value_counts if target.outputs else len(estimator.classes_)
    return estimator


def _build_ensemble(layout: FeatureLayout, estimators: list[Any]) -> Any:
    model, aggregation = layout.model, layout.model.aggregation
    suffix = "Classifier" if model.is_classifier else "Regressor"
    ensemble_class = getattr(ensemble, _ENSEMBLE_PREFIXES[aggregation.rule] + suffix)
    n_stages = len(estimators) // aggregation.trees_per_stage
    result = _set_fitted_attributes(ensemble_class(n_estimators=n_stages), layout)
    result.estimators_, result.estimator_ = estimators, type(estimators[0])()
    if aggregation.rule in (AggregationRule.VOTE, AggregationRule.MEDIAN):
        result.estimator_weights_ = aggregation.tree_weights.copy()
    if aggregation.rule is AggregationRule.SUM:
        result.estimators_ = np.array(estimators, object).reshape(n_stages, -1)
        result.n_estimators_, result.n_trees_per_iteration_ = result.estimators_.shape
        result.learning_rate, result._loss = 1.0, result._get_loss(None)
        result.init_ = _build_init(model)
    return result


def _build_init(model: Model) -> Any:
    """A classifier's first stage includes the base score, so its `init_` predicts log-odds of 0."""
    if not model.is_classifier:
        return DummyRegressor().fit([[0]], model.aggregation.base_score[:1])
    if model.aggregation.trees_per_stage > 1:
        return "zero"
    return DummyClassifier().fit([[0], [0]], [0, 1])  # the shap package rejects "zero"


def _check_rounding(model: Model, converter: ThresholdConverter) -> None:
    """Raise if float32 may merge the values that a split separates; warn if it only rounds them."""
    if converter.is_merged.any():
        raise ExportError(
            "scikit-learn rounds values to float32, which cannot distinguish those adjacent to a "
            f"threshold of {_format_feature_names(model, converter.is_merged)}. Export SQL or "
            "ONNX, or call to_sklearn(X) to verify the export on the rows of X."
        )
    if converter.is_rounded.any():
        warnings.warn(
            f"scikit-learn rounds {_format_feature_names(model, converter.is_rounded)} to float32, "
            "so a value within one part in 8 million of a threshold may take the other branch. "
            "Fit to float32, or call to_sklearn(X) to verify the export on the rows of X.",
            ExportWarning,
            stacklevel=4,
        )


def _predict_leaves(model: Model, X: Any) -> np.ndarray:
    """Return the leaf indices, with shape (n_trees, n_rows)."""
    predictor, tree_indices = Predictor(model), range(len(model.trees))

    def predict_batch(backend: Backend, rows: Array) -> np.ndarray:
        return np.array([predictor.predict_leaves(backend, rows, index) for index in tree_indices])

    results = predictor.map_batches(predictor.read_batches(X), predict_batch)
    return np.hstack([leaves for _, leaves in results])


def _check_leaves(
    expected: np.ndarray, trees: list[BinaryTree], estimators: list[Any], matrix: np.ndarray
) -> None:
    with np.errstate(over="ignore"):
        matrix = matrix.astype(np.float32)
    actual = [
        tree.source_nodes[estimator.tree_.apply(matrix)]
        for tree, estimator in zip(trees, estimators, strict=True)
    ]
    is_mismatch = (expected != actual).any(axis=0)
    if isinstance(estimators[0], _NanRejectingTree):
        is_mismatch &= ~np.isnan(matrix).any(axis=1)
    if is_mismatch.any():
        raise ExportError(
            f"scikit-learn rounds values to float32, which sends {is_mismatch.sum():,} of the "
            f"{len(is_mismatch):,} rows of X to a different leaf. Fit to float32, or export SQL "
            "or ONNX."
        )


def _format_feature_names(model: Model, feature_mask: np.ndarray) -> str:
    names = [repr(model.schema.features[index].name) for index in np.flatnonzero(feature_mask)]
    return ", ".join(names[:3]) + " and others" * (len(names) > 3)
