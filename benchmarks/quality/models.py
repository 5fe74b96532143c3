"""The models of the quality benchmark. The models of a family have equal size limits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import exactree

type ModelFactory = Callable[[bool], Any]
"""Takes whether the task is classification, and returns an unfitted estimator."""

AUTO, EXACT = "exactree", 'exactree "exact"'

_BOOSTING = {"learning_rate": 0.1, "max_depth": 3}  # exactree's defaults, as are the 100 rounds
_MAX_HISTOGRAM_CATEGORIES = 255  # the limit of scikit-learn's histogram booster


def _create_estimator(module: Any, prefix: str, is_classification: bool, **parameters: Any) -> Any:
    suffix = "Classifier" if is_classification else "Regressor"
    return getattr(module, prefix + suffix)(**parameters)


def _list_exactree_models(prefix: str, **parameters: Any) -> dict[str, ModelFactory]:
    create = partial(_create_estimator, exactree, prefix, backend="numba", n_jobs=1, **parameters)
    return {AUTO: create, EXACT: partial(create, categorical_search="exact")}


def _list_tree_models(module: Any, prefix: str, **parameters: Any) -> dict[str, ModelFactory]:
    def create_peer(is_classification: bool) -> Any:
        peer = _create_estimator(module, prefix, is_classification, random_state=0, **parameters)
        return make_pipeline(FunctionTransformer(_to_codes), peer)

    return _list_exactree_models(prefix, **parameters) | {"scikit-learn": create_peer}


def _list_categorical_columns(X: pd.DataFrame, min_categories: int = 0) -> list[str]:
    names = X.select_dtypes("category")
    return [name for name in names if len(X[name].cat.categories) >= min_categories]


def _to_codes(X: pd.DataFrame, missing_value: float = np.nan) -> pd.DataFrame:
    names = _list_categorical_columns(X)
    return X.assign(**{name: X[name].cat.codes.replace(-1, missing_value) for name in names})


def _create_catboost(is_classification: bool) -> Any:
    import catboost

    def to_pool_frame(X: pd.DataFrame) -> pd.DataFrame:
        """CatBoost rejects missing categories, and takes the column list at construction."""
        if not peer.is_fitted():
            peer.set_params(cat_features=_list_categorical_columns(X))
        return _to_codes(X, missing_value=-1)

    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    peer = _create_estimator(
        catboost, "CatBoost", is_classification, n_estimators=100, **_BOOSTING, **options
    )
    return make_pipeline(FunctionTransformer(to_pool_frame), peer)


def _create_lightgbm(is_classification: bool) -> Any:
    import lightgbm

    return _create_estimator(lightgbm, "LGBM", is_classification, n_jobs=1, verbose=-1, **_BOOSTING)


def _create_xgboost(is_classification: bool) -> Any:
    import xgboost

    options = {"n_estimators": 100, "n_jobs": 1, "enable_categorical": True}
    return _create_estimator(xgboost, "XGB", is_classification, **_BOOSTING, **options)


def _create_histogram_booster(is_classification: bool) -> Any:
    """Columns with more categories than the booster accepts are target-encoded."""
    encoder = TargetEncoder(target_type="auto" if is_classification else "continuous")
    select_columns = partial(
        _list_categorical_columns, min_categories=_MAX_HISTOGRAM_CATEGORIES + 1
    )
    options = {"early_stopping": False, "random_state": 0}
    return make_pipeline(
        make_column_transformer((encoder, select_columns), remainder="passthrough").set_output(
            transform="pandas"
        ),
        _create_estimator(
            ensemble, "HistGradientBoosting", is_classification, **_BOOSTING, **options
        ),
    )


FAMILIES: dict[str, dict[str, ModelFactory]] = {
    "boosting": _list_exactree_models("GradientBoosting")
    | {
        "CatBoost": _create_catboost,
        "LightGBM": _create_lightgbm,
        "XGBoost": _create_xgboost,
        "scikit-learn": _create_histogram_booster,
    },
    "forest": _list_tree_models(ensemble, "RandomForest", n_estimators=30),
    "tree": _list_tree_models(tree, "DecisionTree"),
    "depth-6": _list_tree_models(tree, "DecisionTree", max_depth=6),
    "cart": _list_exactree_models("CART"),
}
