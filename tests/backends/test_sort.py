"""The presort orders and ties every type as NumPy's does. The keys themselves may differ."""

import numpy as np
import pytest
from kernel_cases import REFERENCE, assert_same_sort_order, draw_edge_values

from exactree.data.columns import ArrayColumns, Column
from exactree.utils.arrays import to_host

pytestmark = pytest.mark.sanitizer

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]

DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "constant": lambda rng, n: np.full(n, 7.0),
    "all missing": lambda rng, n: np.full(n, np.nan),
    "some missing": lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
    "one outlier": lambda rng, n: np.append(1 + rng.random(n - 1) * 1e-9, -1e30),
    "descending": lambda rng, n: -np.arange(n) / 3,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("on_device", [False, True])
def test_every_type_sorts_by_value_with_missing_last(tested_backend, dtype, on_device):
    rng = np.random.default_rng(0)
    values = draw_edge_values(dtype, 700, rng)
    missing = (rng.random(700) < 0.2) | (values != values)
    class_bits = rng.integers(2, size=700).astype(np.uint16)
    transfer = tested_backend.to_device if on_device else np.asarray
    columns = [
        Column(values=transfer(values)),
        Column(values=transfer(values), missing=transfer(missing)),
    ]
    expected = REFERENCE.presort(
        [Column(values=values), Column(values=values, missing=missing)], class_bits
    )
    assert_same_sort_order(
        to_host(tested_backend.presort(columns, tested_backend.to_device(class_bits))), expected
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_rows", [1, 31, 33, 5000, 40_000])
def test_every_distribution_of_values_is_sorted(tested_backend, dtype, n_rows):
    rng = np.random.default_rng(0)
    X = np.stack(
        [draw_values(rng, n_rows) for draw_values in DISTRIBUTIONS.values()], axis=1
    ).astype(dtype)
    columns = ArrayColumns(X)
    assert_same_sort_order(
        to_host(tested_backend.presort(columns, None)), REFERENCE.presort(columns, None)
    )


@pytest.mark.parametrize("max_value", [2**32 - 2, 2**32 - 1, 2**32, 2**64 - 1])
def test_the_maximum_integer_does_not_get_the_missing_key(tested_backend, max_value):
    columns = [Column(values=np.array([max_value, 0, max_value - 1, 1, max_value] * 10, np.uint64))]
    assert_same_sort_order(
        to_host(tested_backend.presort(columns, None)), REFERENCE.presort(columns, None)
    )
