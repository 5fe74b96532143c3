"""The saved models that every later release must load, and the table that they were fitted to.

`python tests/support/saved_models.py` adds any that the current format's directory lacks.
"""

import json
import math
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from estimator_cases import BINARY_TARGET_NAMES, ESTIMATORS
from sklearn.base import clone, is_classifier

from exactree import DecisionTreeRegressor
from exactree.model.serialization.format import FORMAT_VERSION

SAVED_DIRECTORY = Path(__file__).parents[1] / "model" / "saved"
SAVED_MODEL_PATHS = sorted(SAVED_DIRECTORY.glob("*/*.tree"))


def _generate_integers(n_rows, step, n_values):
    """Return pseudorandom integers from a fixed formula, which no library release can change."""
    return [(row * row * step + row * 31 + step) % 1009 % n_values for row in range(n_rows)]


def make_fixed_table(n_rows=150):
    """Return a column of each type, with missing values, and a target that depends on them all."""
    sizes = pa.array(["small", "medium", "large"])
    column_specs = {
        "smooth": (40, lambda n: pa.array([k / 10 if k else -math.inf for k in n])),
        "narrow": (9, lambda n: pa.array([k / 3 for k in n], pa.float32())),
        "tied": (4, lambda n: pa.array(n, pa.int8())),
        "wide": (6, lambda n: pa.array([2**60 + k for k in n])),
        "level": (5, lambda n: pa.array([f"level {k}" for k in n])),
        "size": (3, lambda n: pa.DictionaryArray.from_arrays(n, sizes, ordered=True)),
        "price": (7, lambda n: pa.array([Decimal(k) / 4 for k in n], pa.decimal128(6, 2))),
        "seen": (8, lambda n: pa.array([k * 10**14 for k in n], pa.timestamp("us", "UTC"))),
        "member": (2, lambda n: pa.array(map(bool, n))),
    }
    columns, signal = {}, [0.0] * n_rows
    for step, (name, (n_values, make_array)) in enumerate(column_specs.items(), 2):
        draws = _generate_integers(n_rows, 97 * step, n_values)
        signal = [total + draw / (n_values - 1) for total, draw in zip(signal, draws, strict=True)]
        present = [row if (row + step) % 13 else None for row in range(n_rows)]
        columns[name] = make_array(draws).take(pa.array(present))
    return pa.table(columns), signal


def compute_predictions(estimator):
    X = make_fixed_table()[0][:20]
    results = {"predictions": estimator.predict(X).tolist()}
    if is_classifier(estimator):
        results["probabilities"] = estimator.predict_proba(X).tolist()
    return results


def _fit_and_save(name, path):
    X, y = make_fixed_table()
    if is_classifier(ESTIMATORS[name]):
        edges = [4.5] if name in BINARY_TARGET_NAMES else [4, 5]
        y = [("low", "middle", "high")[sum(value > edge for edge in edges)] for value in y]
    _save_with_predictions(clone(ESTIMATORS[name]).fit(X, y), path)


def _fit_and_save_ranked(path):
    """Save a tree with a ranked feature, a redacted feature and an ignored column."""
    X = make_fixed_table(600)[0]
    y = [value * 10 % 7 if value and value > 0 else 0 for value in X["smooth"].to_pylist()]
    tree = DecisionTreeRegressor(max_depth=2, categorical=["smooth"], ignore=["tied"])
    _save_with_predictions(tree.fit(X, y), path)


def _save_with_predictions(estimator, path):
    estimator.save(path)
    path.with_suffix(".json").write_text(json.dumps(compute_predictions(estimator)) + "\n")


if __name__ == "__main__":
    directory = SAVED_DIRECTORY / f"version-{FORMAT_VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    for name in ESTIMATORS:
        if not (directory / f"{name}.tree").exists():
            _fit_and_save(name, directory / f"{name}.tree")
    if not (directory / "ranked_tree.tree").exists():
        _fit_and_save_ranked(directory / "ranked_tree.tree")
