"""Tables on which rounding or ties could hide the best split from a bound."""

import numpy as np

HARD_CASES = [
    "offset_target",
    "outlier_target",
    "tiny_target",
    "huge_target",
    "extreme_weights",
    "huge_integer_weights",
    "equal_features",
    "equal_gains",
    "long_runs",
    "informative_missing",
    "extreme_values",
]


def make_hard_case(name, n_rows=600):
    """Return (X, y, weights)."""
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(n_rows, 3)), None
    y = X[:, 0] + np.sin(3 * X[:, 1]) + rng.normal(size=n_rows)
    match name:
        case "offset_target":
            y += 1e12
        case "outlier_target":
            y[7] = 1e15
        case "tiny_target":
            y *= 1e-300
        case "huge_target":
            y *= 1e300
        case "extreme_weights":
            weights = 10.0 ** rng.integers(-30, 30, n_rows)
        case "huge_integer_weights":
            weights = rng.integers(1, 10**6, n_rows)
        case "equal_features":
            X[:, 1], X[:, 2] = -X[:, 0], X[:, 0]
        case "equal_gains":  # a checkerboard, where most splits gain exactly 0
            X = np.column_stack([*np.divmod(np.arange(n_rows), 30), np.zeros(n_rows)])
            y = (X[:, 0] + X[:, 1]) % 2
        case "long_runs":
            X[rng.random(X.shape) < 0.7] = 0
        case "informative_missing":
            X[y > 1, 2], X[:, 1] = np.nan, np.nan
        case "extreme_values":
            X = rng.choice([-np.inf, -1.6e308, -0.0, 0, 5e-324, 1, 1 + 2**-52, np.inf], X.shape)
    return X, y, weights
