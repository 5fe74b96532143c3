"""Seeded datasets with ties, missing values and weights, and a bitwise comparison of models."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

import exactree
from exactree.model.serialization.format import pack_trees

TASKS = [("gini", 2), ("entropy", 2), ("gini", 5), ("entropy", 7), ("squared_error", 0)]
WEIGHTINGS = ["none", "integer", "fractional"]


class Dataset(NamedTuple):
    X: pa.Table
    y: np.ndarray
    weights: np.ndarray | None


def make_dataset(seed, n_rows, n_classes, weighting="none", n_categories=0):
    """`n_classes=0` gives a regression target, and `n_categories` a categorical column "level"."""
    rng = np.random.default_rng(seed)
    columns = {
        "smooth": rng.normal(size=n_rows),
        "tied": rng.integers(-2, 3, n_rows).astype(np.int8),
        "narrow": rng.normal(size=n_rows).round(1).astype(np.float32),
        "wide": rng.integers(0, 12, n_rows) + 2**60,
    }
    signal = columns["smooth"] + columns["tied"] * columns["narrow"] + rng.normal(size=n_rows)
    if n_categories:
        codes = rng.integers(0, n_categories, n_rows)
        columns["level"] = np.array([f"level {code}" for code in codes])
        signal += 2 * rng.normal(size=n_categories)[codes]
    X = pa.table(
        {
            name: pa.array(values, mask=rng.random(n_rows) < rng.choice([0, 0.1, 0.5]))
            for name, values in columns.items()
        }
    )
    y = signal.round(1)
    if n_classes:
        y = np.argsort(np.argsort(signal)) * n_classes // n_rows
    weights = {
        "none": None,
        "integer": np.append(1.0, rng.integers(0, 4, n_rows - 1)),
        "fractional": rng.lognormal(size=n_rows),
    }[weighting]
    return Dataset(X, y, weights)


def make_claims(loss, n_rows=300, seed=0):
    """Return a table with a column "log_exposure", and a target in the range of boosting `loss`."""
    X, signal, _ = make_dataset(seed, n_rows, 0, n_categories=4)
    rng = np.random.default_rng(seed)
    log_exposure = rng.uniform(-3, 3, n_rows)
    mean = np.exp(signal / 4 + log_exposure)
    counts = rng.poisson(mean)
    targets = {"poisson": counts, "gamma": rng.gamma(2, mean / 2), "tweedie": rng.gamma(counts)}
    y = counts > 0 if loss in ("log_loss", "exponential") else targets.get(loss, np.log(mean))
    return X.append_column("log_exposure", [log_exposure]), y


def make_booster(loss, **parameters):
    if loss in ("log_loss", "exponential"):
        return exactree.GradientBoostingClassifier(loss=loss, **parameters)
    return exactree.GradientBoostingRegressor(loss=loss, **parameters)


def make_decision_tree(criterion, **parameters):
    if criterion in ("squared_error", "absolute_error", "poisson"):
        return exactree.DecisionTreeRegressor(criterion=criterion, **parameters)
    return exactree.DecisionTreeClassifier(criterion=criterion, **parameters)


def get_model_arrays(model):
    weights = {"tree_weights": model.aggregation.tree_weights, "base": model.aggregation.base_score}
    return pack_trees(model.trees) | weights | model.fit_attributes


def assert_same_model(first, second, ignore=()):
    """Compare two fitted estimators bit for bit, except arrays with a prefix in `ignore`."""
    actual, expected = get_model_arrays(first.model_), get_model_arrays(second.model_)
    for name in actual.keys() | expected.keys():
        if name.startswith(tuple(ignore)):
            continue
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)
        assert actual[name].tobytes() == expected[name].tobytes(), name


def make_column(values, dtype=None):
    return np.array(values, dtype).reshape(-1, 1)
