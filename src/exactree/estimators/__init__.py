"""The scikit-learn estimators: parameters, docstrings and fitted attributes."""

from exactree.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from exactree.estimators.bagging import (
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from exactree.estimators.base import Estimator
from exactree.estimators.cart import CARTClassifier, CARTRegressor
from exactree.estimators.decision_tree import (
    AIDRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from exactree.estimators.extra_trees import (
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)
from exactree.estimators.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from exactree.estimators.multiway import (
    C45Classifier,
    CHAIDClassifier,
    CHAIDRegressor,
    ID3Classifier,
)
from exactree.estimators.persistence import load
from exactree.estimators.sklearn_functions import export_graphviz, export_text, plot_tree

__all__ = [
    "AIDRegressor",
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "CHAIDClassifier",
    "CHAIDRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "Estimator",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "ID3Classifier",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "export_graphviz",
    "export_text",
    "load",
    "plot_tree",
]
