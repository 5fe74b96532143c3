"""Thresholds and prediction matrices, checked against exact rational arithmetic."""

import math
import random
from bisect import bisect_right
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from exactree.data.arrow_types import get_tick_size
from exactree.data.conversion import from_storage_values

TICK_RANGES = {
    pa.int8(): (-128, 127),
    pa.uint32(): (0, 2**32 - 1),
    pa.int64(): (-(2**63), 2**63 - 1),
    pa.uint64(): (0, 2**64 - 1),
    pa.decimal128(9, 2): (1 - 10**9, 10**9 - 1),
    pa.decimal128(38, 18): (1 - 10**38, 10**38 - 1),
    pa.decimal256(76, 3): (1 - 10**76, 10**76 - 1),
    pa.date32(): (-(2**31), 2**31 - 1),
    pa.timestamp("s"): (-(2**63), 2**63 - 1),
    pa.timestamp("ns", "Asia/Tokyo"): (-(2**63), 2**63 - 1),
    pa.duration("ms"): (-(2**63), 2**63 - 1),
    pa.duration("us"): (-(2**63), 2**63 - 1),
}
NUMBER_TYPES, INSTANT_TYPES, DURATION_TYPES = (
    [*TICK_RANGES][:7],
    [*TICK_RANGES][7:10],
    [*TICK_RANGES][10:],
)
COMPARABLE_TYPE_PAIRS = [
    (a, b) for types in (NUMBER_TYPES, INSTANT_TYPES, DURATION_TYPES) for a in types for b in types
]


def generate_ticks(arrow_type, near=()):
    """Return sorted ticks of every magnitude, in runs of consecutive integers."""
    low, high = TICK_RANGES[arrow_type]
    rng = random.Random(0)
    centers = [low, high, 0, 2**52, -(2**52), 2**53, 2**60, *near]
    centers += [rng.randint(low, high) >> rng.randrange(high.bit_length()) for _ in range(20)]
    return sorted(
        {
            center + step
            for center in centers
            for step in range(-2, 3)
            if low <= center + step <= high
        }
    )


def compute_adjacent_thresholds(data):
    rows = np.arange(data.n_rows - 1)
    return data.compute_thresholds(np.zeros_like(rows), rows, rows + 1)


@pytest.mark.parametrize("arrow_type", TICK_RANGES, ids=str)
def test_integer_thresholds_are_exact_midpoints(read_table, arrow_type):
    ticks = generate_ticks(arrow_type)
    data = read_table(from_storage_values(ticks, arrow_type))
    assert (np.diff(data.columns[0].values.astype(object)) > 0).all()
    for components, low, high in zip(
        compute_adjacent_thresholds(data), ticks, ticks[1:], strict=False
    ):
        assert sum(map(Fraction, components)) == Fraction(low + high, 2)
        assert components[0] == float(Fraction(low + high, 2))


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (8.5, 8.7, "f8", 8.6),
        (1 + 2**-52, 1 + 2**-51, "f8", 1 + 2**-51),
        (1.0, 1 + 2**-52, "f8", 1 + 2**-52),
        (2.0**1023, 1.5 * 2.0**1023, "f8", 1.25 * 2.0**1023),
        (2.0**127, 1.5 * 2.0**127, "f4", 1.25 * 2.0**127),
        (0.0, 2.0**-149, "f4", 2.0**-150),
        (1, 2, "f2", 1.5),
        (-np.inf, -0.0, "f8", 0.0),
        (-5e-324, -0.0, "f8", 0.0),
        (1, np.inf, "f8", np.inf),
        (-np.inf, np.inf, "f8", np.inf),
    ],
)
def test_float_thresholds_lie_above_low_and_not_above_high(read_table, low, high, dtype, expected):
    thresholds = compute_adjacent_thresholds(read_table(np.array([[low], [high]], dtype)))
    assert thresholds.tobytes() == np.float64(expected).tobytes()


def test_thresholds_of_mixed_features_are_padded_with_zeros(read_table):
    data = read_table(pa.table({"a": [1.0, 2.0], "b": [2**60, 2**60 + 1], "c": [2, 3]}))
    rows = np.zeros(4, int)
    thresholds = data.compute_thresholds(np.array([2, 1, 0, 2]), rows, rows + 1)
    assert thresholds.tolist() == [[2.5, 0], [2**60, 0.5], [1.5, 0], [2.5, 0]]
    assert data.compute_thresholds(rows[:0], rows[:0], rows[:0]).shape == (0, 1)


@pytest.mark.parametrize(("feature_type", "input_type"), COMPARABLE_TYPE_PAIRS, ids=str)
def test_any_type_and_unit_compares_exactly(read_table, build_matrix, feature_type, input_type):
    training_ticks = generate_ticks(feature_type)
    data, ratio = (
        read_table(from_storage_values(training_ticks, feature_type)),
        get_tick_size(input_type) / get_tick_size(feature_type),
    )
    thresholds = sorted(
        {Fraction(2 * tick + half, 2) for tick in training_ticks for half in (0, 1)}
    )
    ticks = generate_ticks(
        input_type, [math.floor(threshold / ratio) for threshold in thresholds[::7]]
    )
    column = pa.concat_arrays([from_storage_values(ticks, input_type), pa.nulls(1, input_type)])
    expected = [bisect_right(thresholds, tick * ratio) for tick in ticks]
    np.testing.assert_array_equal(
        build_matrix(column, data, {0: thresholds})[:, 0], [*expected, np.nan]
    )
    float_thresholds = [threshold for threshold in thresholds if float(threshold) == threshold]
    floats = build_matrix(column, data)[:-1, 0].tolist()
    assert [bisect_right(float_thresholds, x) for x in floats] == [
        bisect_right(float_thresholds, tick * ratio) for tick in ticks
    ]


def test_floats_are_ranked_among_exact_thresholds_by_exact_value(read_table, build_matrix):
    data = read_table(pa.array([2**60, 2**60 + 1]))
    floats = pa.array([-np.inf, 2.0**60, 2.0**60 + 256, np.inf, np.nan])
    ranks = build_matrix(floats, data, {0: [2**60 + Fraction(1, 2)]})
    np.testing.assert_array_equal(ranks[:, 0], [0, 0, 1, 1, np.nan])


@pytest.mark.parametrize("float_type", [pa.float32(), pa.float64()], ids=str)
@pytest.mark.parametrize("arrow_type", [pa.decimal128(9, 2), pa.decimal128(38, 18)], ids=str)
def test_a_float_equals_its_shortest_round_trip_decimal(
    read_table, build_matrix, arrow_type, float_type
):
    texts = pa.array([f"{cents / 100:.2f}" for cents in [*range(-500, 500), 123_456]])
    decimals, floats = texts.cast(arrow_type), texts.cast(float_type)
    data = read_table(decimals)
    np.testing.assert_array_equal(build_matrix(floats, data), data.build_matrix({}))
    data = read_table(texts.cast(pa.float64()))
    np.testing.assert_array_equal(build_matrix(decimals, data), data.build_matrix({}))


def test_numbers_just_below_a_threshold_stay_below_it(read_table, build_matrix):
    just_below = pa.array([Decimal("2.4" + "9" * 30)])
    assert build_matrix(just_below, read_table(pa.array([2.0, 3.0])))[0, 0] < 2.5
    cents = read_table(pa.array([Decimal("19.99")]))
    floats = pa.array([math.nextafter(19.995, 0), 19.995, 1e308, -np.inf])
    assert (build_matrix(floats, cents)[:, 0] >= 1999.5).tolist() == [False, True, True, False]


@pytest.mark.parametrize("arrow_type", TICK_RANGES, ids=str)
def test_the_training_matrix_is_the_prediction_matrix(read_table, build_matrix, arrow_type):
    ticks = generate_ticks(arrow_type)
    column = pa.concat_arrays([pa.nulls(1, arrow_type), from_storage_values(ticks, arrow_type)])
    data, rows = read_table(column), np.array([5, 0, 3, 3])
    for thresholds in ({}, {0: [tick + Fraction(1, 2) for tick in ticks]}):
        np.testing.assert_array_equal(
            data.build_matrix(thresholds, rows), build_matrix(column, data, thresholds)[rows]
        )
