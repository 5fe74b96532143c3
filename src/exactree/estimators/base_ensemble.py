"""Base classes of the ensembles."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from copy import copy
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from exactree.backends.base import Backend
from exactree.data import Batch, TrainingData
from exactree.errors import ParameterError
from exactree.estimators.base import Estimator, generate_init
from exactree.estimators.base_tree import BaseTree
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.persistence import PUBLIC_CLASSES, label_model
from exactree.estimators.sklearn_api import clone
from exactree.estimators.sklearn_trees import convert_sklearn_tree
from exactree.estimators.validation import (
    BOOLEAN,
    NONE,
    Constraint,
    allow_integers,
    check_parameters,
    declare_parameter,
    get_declared_parameters,
)
from exactree.evaluation import compute_score
from exactree.model import Model
from exactree.utils.arrays import Array

_ROLE_PARAMETERS = ("features", "ignore", "categorical", "categorical_features", "ordinal")

# Cached per model, so that a loop over `estimators_[i]` does not rebuild every tree's predictor.
_BASE_ESTIMATORS: WeakKeyDictionary[Model, list[Any]] = WeakKeyDictionary()


@generate_init
class BaseEnsemble(Estimator):
    """The base class of the ensembles."""

    n_estimators: int = declare_parameter(100, allow_integers(1), doc="The number of trees.")

    @property
    def estimators_(self) -> list[Any]:
        """list of estimators: Each tree, as a fitted single-tree estimator."""
        model = self.model_
        if model not in _BASE_ESTIMATORS:
            _BASE_ESTIMATORS[model] = self._list_tree_estimators()
        return _BASE_ESTIMATORS[model]

    @property
    def estimator_(self) -> BaseTree:
        """estimator: The unfitted base estimator, whose parameters every tree has."""
        self._check_is_fitted()
        return clone(self._get_base_estimator())

    @add_shared_parameters()
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches in each tree.

        Returns
        -------
        ndarray of shape (n_rows, n_trees)
            The node index of each leaf, with the trees in the order of `estimators_`.
        """
        return self._map_batches(X, self._get_predictor().predict_all_leaves)

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseTree]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True  # otherwise Python calls `__len__`, which requires a fit

    def _get_base_estimator(self) -> BaseTree:
        """Return the unfitted estimator that holds the parameters of each tree."""
        raise NotImplementedError

    def _copy_tree_parameters(self, tree: BaseTree) -> BaseTree:
        """Set the growth parameters of `tree` to those of this ensemble, and return `tree`."""
        ensemble_only = get_declared_parameters(Estimator).keys() | {"class_weight"}
        names = get_declared_parameters(tree).keys() - ensemble_only
        return tree.set_params(
            **{name: getattr(self, name) for name in names if hasattr(self, name)}
        )

    def _get_previous_model(self) -> Model | None:
        """Return the model whose trees the next fit keeps."""
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        return self.model_ if is_warm else None

    def _fit_data(self, *args: Any, **options: Any) -> Self:
        """Record each tree's parameters, which can change between the fits of a warm start."""
        kept = getattr(self, "_tree_templates", []) if self._get_previous_model() else []
        super()._fit_data(*args, **options)
        n_added = len(self.model_.trees) - len(kept)
        self._tree_templates = kept + [copy(self._get_base_estimator())] * n_added
        return self

    def _list_tree_estimators(self) -> list[Any]:
        return [*map(self._create_tree_estimator, range(len(self.model_.trees)))]

    def _create_tree_estimator(self, index: int) -> BaseTree:
        templates = getattr(self, "_tree_templates", [])  # a loaded model has none
        tree = clone(templates[index]) if index < len(templates) else self.estimator_
        tree.backend_ = getattr(self, "backend_", None)
        tree.random_state = self._get_tree_seed(index, default=tree.random_state)
        return tree._set_model(label_model(self.model_.get_base_estimator(index), tree))

    def _get_tree_seed(self, index: int, default: Any) -> Any:
        return default

    def _create_params(self, **extra_fields: Any) -> Any:
        tree_params = self._get_base_estimator()._create_params()
        return super()._create_params(tree=tree_params, **extra_fields)

    def _prepare_data(self, data: TrainingData) -> TrainingData:
        tree = self._get_base_estimator()
        check_parameters(tree)
        if roles := list_role_parameters(tree):
            raise ParameterError(f"Set {roles[0]} on the ensemble, not on its base estimator.")
        return tree._prepare_data(data)


def list_role_parameters(estimator: Estimator) -> list[str]:
    """Return the parameters that are set and that assign roles to columns."""
    return [name for name in _ROLE_PARAMETERS if getattr(estimator, name) is not None]


def is_single_tree(estimator: Any) -> bool:
    """An ensemble grows such a tree itself, so a subclass that overrides `fit` is not one."""
    tree = convert_sklearn_tree(estimator, PUBLIC_CLASSES)
    return isinstance(tree, BaseTree) and type(tree).fit.__module__.startswith("exactree.")


def declare_base_estimator(*, is_classifier: bool, default_text: str) -> Any:
    """Declare the `estimator` parameter. `default_text` is the estimator that None stands for."""
    task = "classifier" if is_classifier else "regressor"

    def is_supported(value: Any) -> bool:
        if is_single_tree(value):
            return convert_sklearn_tree(value, PUBLIC_CLASSES)._is_classifier == is_classifier
        has_methods = all(hasattr(value, name) for name in ("fit", "predict", "get_params"))
        return has_methods and not isinstance(value, type)

    constraint = Constraint(
        description=f"a {task}",
        type_name="estimator",
        is_satisfied_by=is_supported,
    )
    doc = f"""The base estimator: any single-tree exactree {task}, or a scikit-learn tree, whose
    parameters are then copied. Set `features`, `ignore`, `categorical` and `ordinal` on the
    ensemble instead. None stands for `{default_text}`. Any other
    {task} is fitted to arrays by its own `fit`; the ensemble then predicts and scores, but is not
    saved, explained or exported."""
    return declare_parameter(None, constraint, NONE, doc=doc, kw_only=False)


def resolve_base_estimator(estimator: Any, default: BaseTree) -> BaseTree:
    return default if estimator is None else convert_sklearn_tree(estimator, PUBLIC_CLASSES)


def declare_warm_start() -> Any:
    doc = """Whether `fit` keeps the trees of the previous fit, and adds trees up to `n_estimators`.
    On the same data, the result is the model that a single fit gives."""
    return declare_parameter(False, BOOLEAN, doc=doc)


class BaseBoosting(BaseEnsemble):
    """An ensemble in which the trees of the first iterations also form a model."""

    @add_shared_parameters()
    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Predict after each boosting iteration.

        Yields
        ------
        ndarray of shape (n_rows,)
            The result of `predict` for the iterations so far.
        """
        model = self.model_
        for outputs in self._staged_predict_outputs(X):
            yield model.schema.target.decode_labels(model.to_predictions(outputs))

    @add_shared_parameters()
    def staged_score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Iterator[float]:
        """Compute the accuracy or R² after each boosting iteration.

        Yields
        ------
        float
            The result of `score` for the iterations so far.
        """
        predictor, model = self._get_predictor(), self.model_
        batches = [*predictor.read_labeled_batches(X, y, sample_weight)]
        for raw_by_batch in self._iter_stages(batches):
            outputs = map(predictor.apply_inverse_link, raw_by_batch)
            rows: Any = (
                (batch.target, model.to_predictions(batch_outputs), batch.weights)
                for batch, batch_outputs in zip(batches, outputs, strict=True)
            )
            yield compute_score(model.schema.target, rows).score

    def _staged_predict_outputs(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._get_predictor().apply_inverse_link, self._staged_predict_raw(X))

    def _staged_predict_raw(self, X: Any) -> Iterator[np.ndarray]:
        return map(np.concatenate, self._iter_stages(self._get_predictor().read_batches(X)))

    def _iter_stages(self, batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield, for each iteration, the raw predictions of every batch."""
        predictor = self._get_predictor()
        trees_per_stage = predictor.model.aggregation.trees_per_stage

        def iter_stages(backend: Backend, matrix: Array) -> Iterator[np.ndarray]:
            # This generator runs after `map_batches` has closed the backend, so close it again.
            with closing(backend):
                yield from predictor.staged_predict_raw(backend, matrix, trees_per_stage)

        pairs = predictor.map_batches(batches, iter_stages, self.backend, self.n_jobs)
        stages_by_batch = [stages for _, stages in pairs]
        return zip(*stages_by_batch, strict=True)


class BaseBoostingClassifier(BaseBoosting):
    @add_shared_parameters()
    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the raw predictions, before they are converted to probabilities.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows,)
            One score per class, in the order of `classes_`. With two classes, one margin per row,
            which is positive in favor of `classes_[1]`.
        """
        return to_decision_scores(self._map_batches(X, self._get_predictor().predict_raw))

    @add_shared_parameters()
    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """Compute the raw predictions after each boosting iteration.

        Yields
        ------
        ndarray of shape (n_rows, n_classes) or (n_rows,)
            The result of `decision_function` for the iterations so far.
        """
        return map(to_decision_scores, self._staged_predict_raw(X))

    @add_shared_parameters()
    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """Predict the class probabilities after each boosting iteration.

        Yields
        ------
        ndarray of shape (n_rows, n_classes)
            The result of `predict_proba` for the iterations so far.
        """
        return self._staged_predict_outputs(X)


def to_decision_scores(raw_predictions: np.ndarray) -> np.ndarray:
    if raw_predictions.shape[1] == 2:
        return raw_predictions[:, 1] - raw_predictions[:, 0]
    return raw_predictions[:, 0] if raw_predictions.shape[1] == 1 else raw_predictions
