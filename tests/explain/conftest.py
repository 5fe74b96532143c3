"""Fitted models of every kind, and edge cases."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from estimator_cases import ESTIMATORS, make_dataset_for
from sklearn.base import clone

import exactree

MARKUP = '</script><img src=x onerror="alert(1)"> $\\bad$ &amp; "q" \x1b[31m\nx'


class FittedCase(NamedTuple):
    model: Any
    X: Any
    y: Any


@cache
def _fit_estimator(name):
    X, y, weights = make_dataset_for(name)
    return FittedCase(model=clone(ESTIMATORS[name]).fit(X, y, weights), X=X, y=y)


@pytest.fixture
def get_fitted():
    """A cached function that fits the named estimator."""
    return _fit_estimator


@pytest.fixture(params=ESTIMATORS)
def fitted(request):
    return _fit_estimator(request.param)


@pytest.fixture(scope="session")
def markup_model():
    """Every name, category and class contains markup and control characters."""
    rng = np.random.default_rng(0)
    number, category = rng.normal(size=60), rng.integers(0, 2, 60)
    X = pa.table({f"{MARKUP}1": number, f"{MARKUP}2": [f"{MARKUP}{code}" for code in category]})
    y = [f"{MARKUP}{code}" for code in (number > 0) & (category == 1)]
    X = X.append_column(MARKUP, [y])
    return FittedCase(model=exactree.DecisionTreeClassifier().fit(X, MARKUP), X=X, y=MARKUP)


@pytest.fixture(scope="session")
def deep_chain():
    """A tree that is deeper than Python's recursion limit."""
    X, y = np.arange(1200.0)[:, None], np.arange(1200) % 2
    return FittedCase(model=exactree.DecisionTreeClassifier(backend="numba").fit(X, y), X=X, y=y)


@pytest.fixture(scope="session")
def single_leaf():
    """A tree whose root is a leaf."""
    X, y = np.arange(4.0)[:, None], np.ones(4)
    return FittedCase(model=exactree.DecisionTreeRegressor().fit(X, y), X=X, y=y)
