"""Fitted models, each with rows that an export could get wrong."""

import math
import warnings
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from estimator_cases import BINARY_TARGET_NAMES, ESTIMATORS, make_dataset_for
from sklearn.base import clone, is_classifier

import exactree as xt
from exactree.export.splits import collect_thresholds
from exactree.model import Aggregation, Predictor

NAN = math.nan
ADJACENT_VALUES = {
    "tiny": pa.array([1e-12, 3e-12]),
    "last_bit": pa.array([1 + 2**-52, 1 + 2**-51]),
    "huge": pa.array([1.2e308, 1.6e308]),
    "denormal": pa.array([0, 5e-324]),
    "huge_float32": pa.array([2e38, 3e38], pa.float32()),
    "float32_last_bit": pa.array([1, 1 + 2**-23], pa.float32()),
    "minus_infinity": pa.array([-math.inf, 0]),
    "infinity": pa.array([1, math.inf]),
    "nan": pa.array([7, NAN]),
    "minus_nan": pa.array([7, -NAN], pa.float32()),
    "day_numbers": pa.array([20240303, 20240304]),
    "int64": pa.array([2**60, 2**60 + 1]),
    "int64_ends": pa.array([-(2**63), 2**63 - 1]),
    "uint64": pa.array([2**64 - 2, 2**64 - 1], pa.uint64()),
    "nanoseconds": pa.array([2**60, 2**60 + 1], pa.timestamp("ns")),
    "microseconds": pa.array([10**15 - 2, 10**15 - 1], pa.timestamp("us", "Europe/Oslo")),
    "before_1970": pa.array([-1001, -1000], pa.timestamp("ms")),
    "seconds": pa.array([253402214399, 253402214400], pa.timestamp("s", "UTC")),
    "dates": pa.array([19000, 19001], pa.date32()),
    "times": pa.array([86399999998, 86399999999], pa.time64("us")),
    "durations": pa.array([-90001, -90000], pa.duration("s")),
    "cents": pa.array([Decimal("19.99"), Decimal("20.00")], pa.decimal128(9, 2)),
    "long_decimals": pa.array([Decimal(f"{10**30 + i}E-9") for i in (0, 1)], pa.decimal128(38, 9)),
    "booleans": pa.array([False, True]),
    "case": pa.array(["OSLO", "Oslo"]),
    "spaces": pa.array(["", " "]),
}
SPECIAL_STRINGS = [
    "it's",
    'a "b"',
    "line\nbreak",
    "</script>",
    "=1+1",
    "back\\",
    "%s ? $1 --",
    "é; /*",
]


class ExportCase(NamedTuple):
    model: Any
    rows: pa.Table


def call_without_warnings(function, rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xt.DataWarning)
        return function(rows)


@cache
def make_adjacent_case(name, as_category=False):
    X = pa.table({"x": ADJACENT_VALUES[name].take([0, 0, 1, 1])})
    model = xt.DecisionTreeClassifier(categorical=["x"] if as_category else None, backend="numpy")
    return ExportCase(model=model.fit(X, [0, 0, 1, 1]), rows=X)


@cache
def make_standard_case(name):
    X, y, _ = make_dataset_for(name)
    estimator = clone(ESTIMATORS[name]).set_params(backend="numpy")
    return ExportCase(model=estimator.fit(X, y), rows=append_edge_rows(estimator, X))


def append_edge_rows(estimator, X):
    """Append len(X) rows with values at or next to thresholds, missing, or unseen in training."""
    rng, model, columns = np.random.default_rng(0), estimator.model_, {}
    thresholds_by_name = {
        model.schema.features[index].name: values
        for index, values in collect_thresholds(Predictor(model)).items()
    }
    for name, column in zip(X.column_names, X.columns, strict=True):
        candidates = [*column.drop_null().unique().to_pylist()[:12], None]
        if pa.types.is_floating(column.type):
            thresholds = np.array(thresholds_by_name.get(name, []), column.type.to_pandas_dtype())
            adjacent = [
                np.nextafter(thresholds, thresholds.dtype.type(end)) for end in (-np.inf, np.inf)
            ]
            candidates += np.concatenate([thresholds, *adjacent]).tolist()
            candidates += [NAN, None, math.inf, -math.inf, -0.0] * (len(candidates) // 20 + 1)
        else:
            candidates += ["never seen" if pa.types.is_string(column.type) else 99]
        columns[name] = pa.array(candidates, column.type).take(
            rng.integers(0, len(candidates), len(X))
        )
    return pa.concat_tables([X, pa.table(columns)])


def make_float32_table(n_rows=400):
    """Return columns of every kind, whose values float32 represents exactly."""
    rng = np.random.default_rng(3)
    x, codes = rng.normal(size=n_rows).astype(np.float32), rng.integers(0, 5, n_rows)
    columns = {
        "smooth": x,
        "tied": (x + rng.normal(size=n_rows)).astype(np.int8),
        "level": np.array(list("abcde"))[codes],
        "flag": x + rng.normal(size=n_rows) > 0,
    }
    with_missing = {
        name: pa.array(values, mask=rng.random(n_rows) < 0.1) for name, values in columns.items()
    }
    return pa.table(with_missing), x + codes % 3 + columns["flag"] + rng.normal(size=n_rows) / 2


@cache
def make_float32_case(name):
    X, y = make_float32_table()
    if is_classifier(ESTIMATORS[name]):
        y = np.digitize(y, [1.5] if name in BINARY_TARGET_NAMES else [1, 2])
    return ExportCase(model=clone(ESTIMATORS[name]).set_params(backend="numpy").fit(X, y), rows=X)


def _make_mixed_type_table(n_rows=300):
    rng = np.random.default_rng(5)
    missing_masks = (rng.random(n_rows) < 0.15 for _ in range(9))
    latent = rng.normal(size=n_rows)
    noisy = (np.digitize(latent + rng.normal(size=n_rows), [-1, 0, 1]) for _ in range(9))
    choices = {
        "size": pa.array(["S", "M", "L", "XL"]),
        "shop": pa.array([7, -3, 2**60 + 1, 2**60]),
        "rate": pa.array([0.1, -0.0, math.inf, 2.5], pa.float32()),
        "member": pa.array([False, False, True, True]),
        "city": pa.array(SPECIAL_STRINGS[:4]),
        "code": pa.array([3, 1, 4, 15], pa.int16()),
    }
    columns = {
        name: values.take(pa.array(next(noisy), mask=next(missing_masks)))
        for name, values in choices.items()
    }
    return pa.table(columns | {"x": latent.round(1)}), latent + rng.normal(size=n_rows) / 2


_ROLES = {"ordinal": {"size": ["S", "M", "L", "XL"]}, "categorical": ["shop", "rate", "code"]}
_SHALLOW_C45 = xt.C45Classifier(max_depth=2)
MIXED_TYPE_ESTIMATORS = {
    "tree": xt.DecisionTreeClassifier(),
    "cart": xt.CARTClassifier(select="none", cp=0, min_samples_split=4, min_samples_leaf=2),
    "c45": xt.C45Classifier(),
    "c45_binary": xt.C45Classifier(binary_splits=True),
    "chaid": xt.CHAIDClassifier(min_samples_split=10, min_samples_leaf=4, alpha_merge=0.5),
    "boosted_c45": xt.AdaBoostClassifier(estimator=_SHALLOW_C45, n_estimators=3),
    "bagged_costs": xt.BaggingClassifier(estimator=ESTIMATORS["cart"], n_estimators=2),
    "tied_forest": xt.RandomForestClassifier(n_estimators=6, max_depth=2),
    "extra_trees": xt.ExtraTreesClassifier(n_estimators=2, max_depth=5),
    "monotonic": xt.DecisionTreeRegressor(max_depth=5, monotonic_cst={"member": 1, "size": -1}),
    "median": xt.AdaBoostRegressor(n_estimators=18, learning_rate=0.1),
}


@cache
def make_mixed_type_case(name):
    """Ordinals, numbers as categories, booleans and strings, all with missing values."""
    X, y = _make_mixed_type_table()
    if is_classifier(MIXED_TYPE_ESTIMATORS[name]):
        y = np.array(SPECIAL_STRINGS[2:5])[np.digitize(y, [-0.5, 0.5])]
    estimator = clone(MIXED_TYPE_ESTIMATORS[name]).set_params(backend="numpy", **_ROLES).fit(X, y)
    rows = append_edge_rows(estimator, X.drop(["member"]))
    return ExportCase(
        model=estimator, rows=rows.append_column("member", pa.chunked_array(X["member"].chunks * 2))
    )


def _make_chain_case():
    x = np.arange(5000)
    return ExportCase(
        model=_build_parity_tree(x, lambda low, high: low + 1),
        rows=pa.table({"x": [0, 1, 2500, 4999]}),
    )


def _make_complete_tree_case():
    """A complete binary tree that is deeper than the limit on nested CASE expressions."""
    x = np.arange(2**10)
    model = _build_parity_tree(x, lambda low, high: (low + high) // 2)
    return ExportCase(model=model, rows=pa.table({"x": [*range(2**10), None]}))


def _build_parity_tree(x, choose_split):
    """Return the tree for y = x mod 2 that splits each range at `choose_split(low, high)`."""
    estimator = xt.DecisionTreeRegressor(backend="numpy").fit(pa.table({"x": [0, 1]}), [0, 1])
    ranges, thresholds = [(0, len(x))], []
    for low, high in ranges:
        if high - low > 1:
            thresholds.append(choose_split(low, high))
            ranges += [(low, thresholds[-1]), (thresholds[-1], high)]
    stump = estimator.model_.trees[0]
    nodes = stump.nodes[np.array([0 if high - low > 1 else 1 + low % 2 for low, high in ranges])]
    nodes.conditions.items.rules.items.value[1::2, 0] = np.array(thresholds) - 0.5
    return estimator._set_model(replace(estimator.model_, trees=(type(stump)(nodes=nodes),)))


def _make_repeated_case(name, n_repeats, depth=9):
    model, rows = make_standard_case(name)
    original = model.model_.aggregation
    aggregation = Aggregation(
        rule=original.rule,
        tree_weights=np.tile(original.tree_weights, n_repeats),
        base_score=original.base_score,
    )
    trees = tuple(tree.prune(tree.depth < depth) for tree in model.model_.trees)
    repeated = replace(model.model_, trees=trees * n_repeats, aggregation=aggregation)
    return ExportCase(model=clone(model)._set_model(repeated), rows=rows.take([*range(0, 800, 40)]))


def _make_high_cardinality_case(search):
    codes = np.arange(600) % 150
    X = pa.table({"text": [f"category {code}" for code in codes], "number": codes // 2 / 10})
    y = (codes % 2) + (codes % 7 == 0) + (codes % 100 == 5)
    model = xt.DecisionTreeRegressor(
        categorical=["number"], categorical_search=search, backend="numpy"
    ).fit(X, y)
    return ExportCase(model=model, rows=append_edge_rows(model, X))


def _make_huge_mean_case():
    x = np.arange(40.0)
    forest = xt.RandomForestRegressor(7, backend="numpy")
    return ExportCase(
        model=forest.fit(pa.table({"x": x}), np.cos(x / 9) * 1.7e308), rows=pa.table({"x": x})
    )


LARGE_CASE_BUILDERS = {
    "huge mean": _make_huge_mean_case,
    "high cardinality": lambda: _make_high_cardinality_case("exact"),
    "ranked categories": lambda: _make_high_cardinality_case("auto"),
    "chain": _make_chain_case,
    "complete tree": _make_complete_tree_case,
    "sum of 1,002": lambda: _make_repeated_case("huber", 334, depth=1),
    "100 votes": lambda: _make_repeated_case("samme", 20),
    "median of 102": lambda: _make_repeated_case("adaboost_r2", 34, depth=1),
}


@cache
def make_large_case(name):
    return LARGE_CASE_BUILDERS[name]()


CASES = [
    *((make_standard_case, name) for name in ESTIMATORS),
    *((make_mixed_type_case, name) for name in MIXED_TYPE_ESTIMATORS),
    *((make_large_case, name) for name in LARGE_CASE_BUILDERS),
]
CASE_IDS = [f"{make_case.__name__} {name}" for make_case, name in CASES]
