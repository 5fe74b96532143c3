"""Bagging of any estimator."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from exactree.errors import DataError, ParameterError
from exactree.estimators.generic.base import GenericEnsemble
from exactree.training.bagging import check_out_of_bag_rows
from exactree.training.tree_sampler import TreeSampler
from exactree.training.warm_start import check_estimator_count


class GenericBagging(GenericEnsemble):
    def fit(self, X: Any, y: Any, sample_weight: Any, previous: "GenericBagging | None") -> Self:
        """`previous` has the estimators that a warm start keeps."""
        params = self.params
        X, y, weights = self._read_training_rows(
            X, y, sample_weight, allows_outputs=not params.is_classifier
        )
        self.samplers: list[TreeSampler] = []
        if previous is not None:
            self._keep_estimators(previous, len(y))
        sampler = TreeSampler.from_params(params, self.seed, X.shape[:2], weights)
        indices = range(len(self.estimators_), params.n_estimators)
        tasks = (delayed(self._fit_member)(X, y, weights, sampler, index) for index in indices)
        self.estimators_ += Parallel(params.n_jobs, prefer="threads")(tasks)
        self.samplers += [sampler] * len(indices)
        self.estimators_features_ = [
            sampler.draw_features(index) for index, sampler in enumerate(self.samplers)
        ]
        if params.oob_score:
            self._compute_oob_score(X, y, weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._to_predictions(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the mean class probabilities, or a regressor's mean prediction."""
        outputs = (self._predict_outputs(*pair) for pair in self._iter_inputs(X))
        return np.asarray(sum(outputs)) / len(self.estimators_)

    def decision_function(self, X: Any) -> np.ndarray:
        if any(len(member.classes_) < len(self.classes_) for member in self.estimators_):
            raise DataError(
                "decision_function is undefined, because a sample lacks a class. Use "
                "predict_proba, or increase max_samples."
            )
        scores = (member.decision_function(inputs) for member, inputs in self._iter_inputs(X))
        return np.asarray(sum(scores)) / len(self.estimators_)

    def _keep_estimators(self, previous: "GenericBagging", n_rows: int) -> None:
        check_estimator_count(self.params.n_estimators, len(previous.estimators_), warns=True)
        old, new = (getattr(each, "classes_", ()) for each in (previous, self))
        has_same_rows = {sampler.n_rows for sampler in previous.samplers} == {n_rows}
        if (
            previous.n_features_in_ != self.n_features_in_
            or not np.array_equal(old, new)
            or (self.params.oob_score and not has_same_rows)
        ):
            raise DataError(
                "warm_start requires the columns and classes of the previous fit, and with "
                "oob_score its rows. Set warm_start=False."
            )
        self.estimators_, self.samplers = [*previous.estimators_], [*previous.samplers]

    def _fit_member(
        self, X: Any, y: np.ndarray, weights: np.ndarray | None, sampler: TreeSampler, index: int
    ) -> Any:
        member = self._create_member(sampler.get_tree_seed(index))
        counts = sampler.draw_row_counts(np, index)
        X = X[:, sampler.draw_features(index)]
        weights = None if sampler.bootstrap else weights  # a bootstrap's counts already follow them
        if has_fit_parameter(member, "sample_weight"):
            member.fit(X, y, sample_weight=counts * (1 if weights is None else weights))
        elif weights is None:
            rows = np.arange(len(y)).repeat(counts)
            member.fit(X[rows], y[rows])
        else:
            raise ParameterError(
                f"{type(member).__name__} takes no sample_weight, so it requires bootstrap=True."
            )
        return member

    def _iter_inputs(self, X: Any) -> Iterator[tuple[Any, Any]]:
        """Yield each estimator with its columns of `X`."""
        X = self._read_rows(X)
        for member, features in zip(self.estimators_, self.estimators_features_, strict=True):
            yield member, X[:, features]

    def _predict_outputs(self, member: Any, X: Any) -> np.ndarray:
        if not self.params.is_classifier:
            return np.asarray(member.predict(X), np.float64)
        probabilities = np.zeros((X.shape[0], len(self.classes_)))
        if hasattr(member, "predict_proba"):
            probabilities[:, member.classes_] = member.predict_proba(X)
        else:
            probabilities[np.arange(X.shape[0]), np.asarray(member.predict(X), np.intp)] = 1
        return probabilities

    def _compute_oob_score(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
        is_classifier, metric = self.params.is_classifier, self.params.oob_score
        sums = np.zeros((len(y), len(self.classes_)) if is_classifier else y.shape)
        counts, has_weight = (
            np.zeros(len(y)),
            np.ones(len(y), bool) if weights is None else weights > 0,
        )
        for index, member in enumerate(self.estimators_):
            if len(rows := np.flatnonzero(self.samplers[index].draw_row_counts(np, index) == 0)):
                inputs = X[rows][:, self.estimators_features_[index]]
                sums[rows] += self._predict_outputs(member, inputs)
                counts[rows] += 1
        rows = np.flatnonzero(has_weight & (counts > 0))
        check_out_of_bag_rows(len(rows), int(has_weight.sum()))
        outputs = (sums.T / np.where(counts > 0, counts, np.nan)).T
        setattr(self, "oob_decision_function_" if is_classifier else "oob_prediction_", outputs)
        actual = self.classes_[y[rows]] if is_classifier else y[rows]
        predicted = self._to_predictions(outputs[rows])
        self.oob_score_ = (
            float(metric(actual, predicted))
            if callable(metric)
            else self._compute_score(actual, predicted, None if weights is None else weights[rows])
        )
