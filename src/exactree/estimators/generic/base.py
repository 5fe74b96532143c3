"""What bagging and AdaBoost of any estimator share: reading arrays, and fitting one member."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from exactree.data import targets
from exactree.errors import ParameterError

# The base estimator decides which values it accepts.
_INPUT_OPTIONS = {
    "accept_sparse": ["csr", "csc"],
    "allow_nd": True,
    "dtype": None,
    "ensure_all_finite": False,
}


class GenericEnsemble(BaseEstimator):
    """The fitted state of an ensemble. Its public names are those of the exactree estimator."""

    def __init__(self, estimator: Any, params: Any, seed: int) -> None:
        self.estimator, self.params, self.seed = estimator, params, seed

    def predict(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return self._compute_score(y, self.predict(X), sample_weight)

    def _read_training_rows(
        self, X: Any, y: Any, sample_weight: Any, *, allows_outputs: bool = False
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Return the validated arguments. A classifier's `y` becomes class codes."""
        X, y = validate_data(self, X, y, multi_output=allows_outputs, **_INPUT_OPTIONS)
        if self.params.is_classifier:
            check_classification_targets(y)
            self.classes_, y = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator)
        self.estimators_: list[Any] = []
        return X, y, _read_weights(sample_weight, len(y))

    def _read_rows(self, X: Any) -> Any:
        return validate_data(self, X, reset=False, **_INPUT_OPTIONS)

    def _create_member(self, seed: int) -> Any:
        member = clone(self.estimator)
        names = [name for name in member.get_params() if name.endswith("random_state")]
        return member.set_params(**dict.fromkeys(names, seed % 2**31))

    def _to_predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes_[outputs.argmax(axis=1)] if self.params.is_classifier else outputs

    def _compute_score(self, actual: Any, predicted: np.ndarray, weights: Any) -> float:
        metric = accuracy_score if self.params.is_classifier else r2_score
        return float(metric(actual, predicted, sample_weight=weights))


def _read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if (values := targets.parse_weights(sample_weight)) is None:
        return None
    if isinstance(values, str):
        raise ParameterError("sample_weight must be an array if estimator is not a single tree.")
    targets.check_lengths(n_rows, "", values)
    weights = np.asarray(targets.convert_weights(values, sample_weight))
    targets.check_total_weight(targets.sum_weights(weights), n_rows)
    return weights
