"""One small estimator of each kind, and a dataset for it with categories and missing values."""

from sklearn.base import is_classifier
from tables import make_dataset

import exactree as xt

_SMALL_NODE_LIMITS = {"min_samples_split": 20, "min_samples_leaf": 8}

ESTIMATORS = {
    "tree": xt.DecisionTreeClassifier(criterion="gain_ratio", max_depth=5),
    "regression_tree": xt.DecisionTreeRegressor(max_leaf_nodes=20, split_search="two_stage"),
    "cart": xt.CARTClassifier(
        cv=3, select="min", priors="equal", costs=[[0, 1, 2], [1, 0, 1], [4, 1, 0]]
    ),
    "cart_regressor": xt.CARTRegressor(cv=3, significance=0.2, select="min"),
    "aid": xt.AIDRegressor(min_group_size=10),
    "id3": xt.ID3Classifier(features=["tied", "level"], categorical=["tied"]),
    "c45": xt.C45Classifier(),
    "c45_binary": xt.C45Classifier(binary_splits=True, reduced_error_pruning=True),
    "chaid": xt.CHAIDClassifier(alpha_resplit=0.05, **_SMALL_NODE_LIMITS),
    "chaid_regressor": xt.CHAIDRegressor(exhaustive=True, **_SMALL_NODE_LIMITS),
    "bagged_c45": xt.BaggingClassifier(estimator=xt.C45Classifier(max_depth=3), n_estimators=2),
    "bagged_cart": xt.BaggingRegressor(estimator=xt.CARTRegressor(select="none"), n_estimators=2),
    "forest": xt.RandomForestClassifier(n_estimators=3, max_depth=5, class_weight="balanced"),
    "regression_forest": xt.RandomForestRegressor(n_estimators=2, max_depth=4, max_samples=0.5),
    "samme": xt.AdaBoostClassifier(n_estimators=5),
    "adaboost_r2": xt.AdaBoostRegressor(n_estimators=3, loss="square"),
    "boosting": xt.GradientBoostingClassifier(n_estimators=2),
    "boosting_binary": xt.GradientBoostingClassifier(n_estimators=3, subsample=0.7, max_features=3),
    "huber": xt.GradientBoostingRegressor(n_estimators=3, loss="huber", l2_regularization=1),
}
BINARY_TARGET_NAMES = {"c45_binary", "boosting_binary"}  # other classifiers get three classes

# These take a numeric target, and have no saved model, as they add nothing to the file format.
SEARCH_VARIANTS = {
    "monotonic_cart": xt.CARTRegressor(select="none", monotonic_cst={"narrow": -1, "wide": 1}),
    "constrained_boosting": xt.GradientBoostingRegressor(
        n_estimators=2, monotonic_cst={"tied": 1, "wide": -1}, interaction_cst="pairwise"
    ),
    "extra_trees": xt.ExtraTreesRegressor(n_estimators=2, max_depth=4, max_features=3),
}


def make_dataset_for(name, weighting="none"):
    n_classes = is_classifier(ESTIMATORS[name]) * (2 if name in BINARY_TARGET_NAMES else 3)
    return make_dataset(11, 400, n_classes, weighting, n_categories=5)
