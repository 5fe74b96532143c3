"""A model as a fitted scikit-learn estimator."""

from exactree.export.sklearn.estimator import to_sklearn
from exactree.export.sklearn.features import to_sklearn_input

__all__ = ["to_sklearn", "to_sklearn_input"]
