"""Vectorized formatting and merging of conditions match their scalar definitions."""

import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import exactree as xt
from exactree.data import Feature, FeatureKind
from exactree.explain.formatting import format_thresholds
from exactree.utils.strings import format_percent


def round_to_min_digits(threshold, below, above):
    rounded = (float(f"{threshold:.{digits}e}") for digits in range(17))
    return next(number for number in rounded if below < number <= above)


@pytest.mark.parametrize("width", [16, 32])
def test_narrow_float_threshold_has_minimum_digits_for_same_split(width):
    bits = np.random.default_rng(0).integers(0, 2**width, 3000).astype(f"u{width // 8}")
    values = bits.view(f"f{width // 8}")
    powers_of_ten = (10.0 ** np.arange(-4, 5)).astype(values.dtype)
    values = np.concatenate([values[np.isfinite(values)], powers_of_ten, powers_of_ten[:1] * 0])
    with np.errstate(over="ignore"):
        below, above = np.nextafter(values, -np.inf).astype(float), values.astype(float)
    below, above = below[below > -np.inf], above[below > -np.inf]
    feature = Feature(name="x", kind=FeatureKind.NUMERIC, type=pa.from_numpy_dtype(values.dtype))
    for thresholds in (above, (below + above) / 2):
        expected = [*map(round_to_min_digits, thresholds.tolist(), below.tolist(), above.tolist())]
        assert [*map(float, format_thresholds(feature, thresholds[:, None]))] == expected


@pytest.mark.parametrize(
    ("arrow_type", "threshold", "text"),
    [
        (pa.int64(), 2.5, "2.5"),
        (pa.int64(), -20.0, "-20"),
        (pa.int64(), 2**60 + Fraction(1, 2), "1152921504606846976.5"),
        (pa.float64(), 8.6, "8.6"),
        (pa.float64(), (0.1 + 0.2) / 2, "0.15000000000000002"),
        (pa.float64(), np.inf, "inf"),
        (pa.float32(), (8.5 + float(np.float32(8.7))) / 2, "8.6"),
        (pa.decimal128(9, 2), 1999.5, "19.995"),
        (pa.decimal128(9, 2), -0.5, "-0.005"),
        (pa.decimal128(5, -2), 1.5, "150"),
        (pa.timestamp("s", "UTC"), 1370097000.0, "2013-06-01 14:30 UTC"),
        (pa.timestamp("ms", "America/New_York"), 1370097000e3, "2013-06-01 10:30 -04:00"),
        (pa.timestamp("s", "Nowhere/Known"), 0.0, "1970-01-01 00:00 UTC"),
        (pa.timestamp("ns"), 0.5, "1970-01-01 00:00:00.000000001"),
        (pa.date32(), 0.5, "1970-01-02"),
        (pa.date64(), 43_200_000.0, "1970-01-02"),
        (pa.time32("ms"), 10_000.0, "00:00:10"),
        (pa.duration("ms"), 5_400_000.0, "90 min"),
    ],
)
def test_thresholds_are_formatted_in_input_units(arrow_type, threshold, text):
    first = float(threshold)
    expansions = np.array(
        [[first, 0 if first == threshold else threshold - Fraction(first)]], float
    )
    feature = Feature(name="x", kind=FeatureKind.NUMERIC, type=arrow_type)
    assert [*format_thresholds(feature, expansions)] == [text]


def test_ordinal_threshold_is_first_category_at_or_above_it():
    feature = Feature(
        name="x", kind=FeatureKind.ORDINAL, type=pa.string(), categories=("low", "mid", "high")
    )
    assert [*format_thresholds(feature, np.array([[0.5], [1.0], [1.5]]))] == ["mid", "mid", "high"]


def test_infinite_and_zero_thresholds_are_formatted():
    expansions = np.array([[-0.0], [math.inf], [3.0]])
    for arrow_type in (pa.float32(), pa.float64()):
        feature = Feature(name="x", kind=FeatureKind.NUMERIC, type=arrow_type)
        assert [*format_thresholds(feature, expansions)] == ["0", "inf", "3"]


def test_rule_merges_all_conditions_of_long_path():
    categories = [f"category {code:02}" for code in range(40)]
    X = pa.table({"text": categories * 2, "count": [2**60 + code for code in range(40)] * 2})
    for column in X.column_names:
        model = xt.DecisionTreeRegressor(features=[column]).fit(X, [*3.0 ** np.arange(40)] * 2)
        assert model.get_depth() > 16
        rules = {rule["leaf"]: rule["conditions"] for rule in model.rules().to_pylist()}
        for value, leaf in zip(X[column].to_pylist(), model.apply(X), strict=True):
            (condition,) = rules[leaf]
            if column == "text":
                assert condition["levels"] == [value]
            else:
                assert condition["low"] in (f"{value - 1}.5", None if value == 2**60 else "")
                assert condition["high"] in (f"{value}.5", None if value == 2**60 + 39 else "")


def test_text_is_in_preorder_and_marks_truncated_nodes():
    model = xt.DecisionTreeRegressor().fit(pa.table({"x": [0, 1, 2, 3, 4]}), [0, 1, 3, 20, 30])
    assert model.export_text(2).splitlines()[1:] == [
        "├─ x < 2.5: 1.33333333333 (3 rows)",
        "│  ├─ x < 1.5: 0.5 (2 rows) ...",
        "│  └─ x >= 1.5: 3 (1 row)",
        "└─ x >= 2.5: 25 (2 rows)",
        "   ├─ x < 3.5: 20 (1 row)",
        "   └─ x >= 3.5 or missing: 30 (1 row)",
    ]


def test_deep_line_prints_depth_instead_of_indent(deep_chain):
    lines = deep_chain.model.export_text().splitlines()
    assert lines[-1].startswith("   " * 32 + "└─ [depth 1199] x0 >= 1198.5")


@pytest.mark.parametrize(
    ("values", "dtype", "printed", "exact"),
    [
        ([0.3228, 0.32285], "f8", "~0.322825", "0.32282500000000003"),
        ([-12.345, 12.346], "f8", "~0.0005", "0.0004999999999997229"),
        ([8.5, 8.7], "f8", "8.6", "8.6"),
        ([1700000000123, 1700000000124], "f8", "1700000000123.5", "1700000000123.5"),
        ([0.3232, 0.32325], "f4", "~0.323225", "0.32322499"),
        ([1234.5, 1234.75], "f4", "1234.625", "1234.625"),
    ],
)
def test_printed_threshold_has_no_float_noise_and_exports_are_exact(values, dtype, printed, exact):
    X = {"x": np.array(values, dtype)}
    model = xt.DecisionTreeClassifier().fit(X, [0, 1])
    rule = model.rules().to_pylist()[0]
    assert (rule["rule"], rule["conditions"][0]["high"]) == (f"x < {printed}", exact)
    profile = model.split_profile(X, [0, 1], feature="x")
    for text in (model.export_text(), model.explain(X)[0], model.to_dot(), repr(profile)):
        assert f" {printed}" in text
    assert all(f"x < {exact}" in text for text in (model.to_json(), model.to_dot()))
    assert profile.best_threshold == exact


def test_bounds_that_would_round_to_the_same_text_stay_exact():
    x = 1 + 2.0**-50 * np.array([1, 3, 5])
    rules = xt.DecisionTreeClassifier().fit({"x": x}, [0, 1, 0]).rules()["rule"].to_pylist()
    assert f"{x[:2].mean()} <= x < {x[1:].mean()}" in rules


@pytest.mark.parametrize(
    ("fraction", "text"),
    [
        (0, "0.0%"),
        (1, "100.0%"),
        (0.5, "50.0%"),
        (5 / 20_000, "0.025%"),
        (0.99975, "99.975%"),
        (1e-20, "<0.000001%"),
    ],
)
def test_only_zero_and_one_are_printed_as_0_and_100_percent(fraction, text):
    assert format_percent(fraction) == text


@pytest.mark.parametrize(
    ("estimator", "weights", "expected"),
    [
        (xt.DecisionTreeClassifier(), None, "75.0% of 4 rows"),
        (xt.DecisionTreeClassifier(), [1, 1, 1, 7], "70.0% by weight, 4 rows"),
        (xt.DecisionTreeClassifier(), [0.4, 0.4, 0.4, 2.8], "70.0% by weight, 4 rows"),
        (xt.DecisionTreeClassifier(class_weight="balanced"), None, "50.0% by weight, 4 rows"),
        (xt.CARTClassifier(priors="equal"), None, "50.0% by weight, 4 rows"),
        (xt.C45Classifier(laplace=True), None, "66.7% smoothed, 4 rows"),
    ],
)
def test_only_a_percentage_of_rows_is_said_to_be_of_rows(estimator, weights, expected):
    model = estimator.fit([[0]] * 4, [0, 0, 0, 1], weights)
    for text in (model.export_text(), model.to_dot(), model.to_svg(), model.explain([[0]])[0]):
        assert expected in text


@pytest.mark.parametrize(("name", "tree"), [("forest", 0), ("samme", 1), ("c45", 0)])
def test_bootstrap_boosting_and_fractional_weights_are_stated(get_fitted, name, tree):
    text = get_fitted(name).model.export_text(tree=tree)
    assert "% by weight, " in text
    assert "% of " not in text


def test_mean_that_is_zero_but_for_rounding_prints_as_zero():
    model = xt.GradientBoostingRegressor(n_estimators=1).fit([[0], [0], [1]], [88.5, 88.6, 127.1])
    assert model.model_.trees[0].nodes.value[0, 0] != 0
    assert model.export_text().startswith("y: 0 (3 rows)")
