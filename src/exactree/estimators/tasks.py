"""The base classes that add the prediction methods of classification and of regression."""

from typing import Any

import numpy as np

from exactree.estimators.base import Estimator
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.sklearn_api import ClassifierMixin, RegressorMixin


class Classifier(ClassifierMixin, Estimator):
    _is_classifier = True
    score = Estimator.score

    @property
    def classes_(self) -> Any:
        """ndarray of shape (n_classes,): The class labels, sorted; for several outputs, a list."""
        target = self.model_.schema.target
        return [output.classes for output in target.outputs] or target.classes

    @property
    def n_classes_(self) -> Any:
        """int: The number of classes; for several outputs, an array."""
        target = self.model_.schema.target
        return target.value_counts.copy() if target.outputs else len(self.classes_)

    @add_shared_parameters()
    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each row.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The class labels, in the type of the training target.
        """
        class_codes = self._map_batches(X, self._get_predictor().predict_targets)
        return self.model_.schema.target.decode_labels(class_codes)

    @add_shared_parameters()
    def predict_proba(self, X: Any) -> Any:
        """Predict the class probabilities of each row.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`. For several outputs, a list of those.
        """
        outputs = self._map_batches(X, self._get_predictor().predict_outputs)
        target = self.model_.schema.target
        return target.split_values(outputs) if target.outputs else outputs

    @add_shared_parameters()
    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithms of the class probabilities of each row.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The log-probabilities, in the order of `classes_`. A probability of 0 gives -inf. For
            several outputs, a list of those.
        """
        proba = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [*map(np.log, proba)] if isinstance(proba, list) else np.log(proba)


class Regressor(RegressorMixin, Estimator):
    _is_classifier = False
    score = Estimator.score

    @add_shared_parameters()
    def predict(self, X: Any) -> np.ndarray:
        """Predict the target value of each row.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions, as float64.
        """
        return self._map_batches(X, self._get_predictor().predict_targets)
