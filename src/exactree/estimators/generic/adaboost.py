"""AdaBoost of any estimator."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from exactree.backends.elementary import softmax
from exactree.errors import ParameterError
from exactree.estimators.base_ensemble import to_decision_scores
from exactree.estimators.generic.base import GenericEnsemble
from exactree.model.model import compute_weighted_median, encode_votes
from exactree.training.adaboost import derive_tree_seed, iter_boosting


class GenericAdaBoost(GenericEnsemble):
    def fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        X, y, weights = self._read_training_rows(X, y, sample_weight)
        if not self.params.resample and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ParameterError(
                f"{type(self.estimator).__name__} doesn't support sample_weight. Set resample=True."
            )

        def fit_member(weights: np.ndarray, index: int) -> tuple[Any, np.ndarray]:
            member = self._create_member(derive_tree_seed(self.seed, index))
            if self.params.resample:  # the weights are counts
                rows = np.arange(len(y)).repeat(weights)
                member.fit(X[rows], y[rows])
            else:
                member.fit(X, y, sample_weight=weights)
            return member, np.asarray(member.predict(X))

        weights = np.ones(len(y)) if weights is None else weights
        n_classes = len(getattr(self, "classes_", ()))
        iterations = iter_boosting(self.params, self.seed, y, weights, n_classes, fit_member)
        members, estimator_weights, errors = zip(*iterations, strict=True)
        self.estimators_ = [*members]
        self.estimator_weights_, self.estimator_errors_ = map(np.array, (estimator_weights, errors))
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._to_predictions(self._predict_raw(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        return _to_probabilities(self._predict_raw(X))

    def decision_function(self, X: Any) -> np.ndarray:
        return to_decision_scores(self._predict_raw(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._to_predictions, self._iter_raw(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return map(_to_probabilities, self._iter_raw(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return map(to_decision_scores, self._iter_raw(X))

    def staged_score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Iterator[float]:
        return (self._compute_score(y, stage, sample_weight) for stage in self.staged_predict(X))

    def _predict_raw(self, X: Any) -> np.ndarray:
        return next(self._iter_raw(X, first_size=len(self.estimators_)))

    def _iter_raw(self, X: Any, first_size: int = 1) -> Iterator[np.ndarray]:
        """Yield the mean votes, or the weighted medians, of `first_size` members and then more."""
        X, weights = self._read_rows(X), self.estimator_weights_
        predictions = np.stack([member.predict(X) for member in self.estimators_], axis=1)
        votes = np.zeros((1, 1))
        for size, weight in enumerate(weights, 1):
            if self.params.is_classifier:
                votes = votes + encode_votes(predictions[:, size - 1], len(self.classes_)) * weight
            if size >= first_size and self.params.is_classifier:
                yield votes / weights[:size].sum()
            elif size >= first_size:
                yield compute_weighted_median(predictions[:, :size], weights[:size])[:, 0]


def _to_probabilities(votes: np.ndarray) -> np.ndarray:
    return softmax(votes / (votes.shape[1] - 1)) if votes.shape[1] > 1 else np.ones_like(votes)
