"""Counter-based random numbers, and the folds, bootstraps and subsamples drawn from them.

Each random number is a hash of the seed and its purpose, so it does not depend on execution order.
"""

from types import ModuleType

import numpy as np

from exactree.backends.random_numbers import (
    compute_feature_hashes,
    compute_feature_keys,
    compute_splitmix64,
)
from exactree.growth.weights import to_fixed_point
from exactree.utils.arrays import Array, get_namespace


def derive_seed(seed: int, *counters: int) -> int:
    """Return the seed of the substream that `counters` identify, such as that of one tree."""
    state = np.array([seed], np.uint64)
    for counter in counters:
        state = compute_splitmix64(state, np.array([counter], np.uint64))
    return int(state[0])


def draw_feature_keys(node_seeds: np.ndarray, n_features: int) -> np.ndarray:
    """Return a random key for each (node, feature). A node samples features in key order."""
    return compute_feature_keys(node_seeds[:, None], compute_feature_hashes(n_features))


def select_lowest_keys(keys: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` lowest `keys` of each node."""
    return keys <= np.partition(keys, count - 1, axis=1)[:, count - 1, None]


def _draw_keys(xp: ModuleType, seed: int, count: int) -> Array:
    return compute_splitmix64(np.uint64(seed), xp.arange(count, dtype=np.uint64))


def _draw_stratified_order(seed: int, target: np.ndarray, stratum_size: int) -> np.ndarray:
    """Order the rows by stratum, and randomly within each, so evenly spaced rows are stratified.

    A stratum is a class or, for a float `target`, `stratum_size` rows with adjacent values.
    """
    order = np.argsort(_draw_keys(np, seed, len(target)))
    strata = target
    if target.dtype.kind == "f":
        by_value = order[np.argsort(target[order], kind="stable")]
        strata = np.empty(len(target), np.int64)
        strata[by_value] = np.arange(len(target)) // stratum_size
    return order[np.argsort(strata[order], kind="stable")]


def make_stratified_folds(seed: int, target: np.ndarray, n_folds: int) -> list[np.ndarray]:
    """Return the sorted row indices of each non-empty fold."""
    order = _draw_stratified_order(seed, target, n_folds)
    return [np.sort(order[fold::n_folds]) for fold in range(min(n_folds, len(target)))]


def draw_holdout_rows(seed: int, target: np.ndarray, fraction: float) -> np.ndarray:
    """Return the indices of a stratified `fraction` of the rows, but never all of a class.

    The result is empty only if no row can be spared.
    """
    n_rows = len(target)
    count = min(max(round(fraction * n_rows), 1), n_rows - 1)
    order = _draw_stratified_order(seed, target, max(round(2 / fraction), 2))
    rows = order[(2 * np.arange(count) + 1) * n_rows // (2 * max(count, 1))]
    if target.dtype.kind != "f":
        is_spare = np.append(False, target[order[1:]] == target[order[:-1]])
        is_exhausted = np.bincount(np.delete(target, rows), minlength=int(target.max()) + 1) == 0
        rows = rows[~np.isin(rows, order[~is_spare & is_exhausted[target[order]]])]
        rows = rows if len(rows) else order[is_spare][-1:]
    return np.sort(rows)


def find_only_rows(target: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are the only one of their class; none for a float `target`."""
    if target.dtype.kind == "f":
        return np.zeros(len(target), bool)
    return np.bincount(target)[target] == 1


def draw_bootstrap_counts(xp: ModuleType, seed: int, n_rows: int, n_draws: int) -> Array:
    """Return how often each row occurs in `n_draws` draws with replacement."""
    return _count_occurrences(draw_integers(xp, seed, n_draws, n_rows), n_rows)


def draw_weighted_bootstrap_counts(seed: int, weights: Array, n_draws: int) -> Array:
    """Like `draw_bootstrap_counts`, with each row's probability proportional to its weight."""
    xp, cumulative_weight = get_namespace(weights), to_fixed_point(weights)[0].cumsum()
    # Fractions of the total, unlike remainders, select the same rows at any scale of the weights.
    fractions = (_draw_keys(xp, seed, n_draws) >> np.uint64(11)).astype(np.float64) * 2.0**-53
    total = int(cumulative_weight[-1])
    points = xp.sort((fractions * float(total)).astype(np.int64).clip(0, total - 1))
    rows = xp.searchsorted(cumulative_weight, points, side="right")
    return _count_occurrences(rows, len(weights))


def draw_subsample_mask(xp: ModuleType, seed: int, n_rows: int, n_draws: int) -> Array:
    """Return 1 (uint8) for each of `n_draws` rows drawn without replacement, and 0 for the rest."""
    keys = _draw_keys(xp, seed, n_rows)
    return (keys <= xp.sort(keys)[n_draws - 1]).view(np.uint8)


def _count_occurrences(rows: Array, n_rows: int) -> Array:
    """Avoids `bincount`: CuPy's gives each thread block a copy of the bins, taking gigabytes."""
    xp = get_namespace(rows)
    counts = xp.zeros(n_rows, np.uint64)
    xp.add.at(counts, rows, np.uint64(1))
    return counts.view(np.int64)


def draw_integers(xp: ModuleType, seed: int, count: int, stop: int) -> Array:
    """Return `count` random integers in [0, `stop`)."""
    return (_draw_keys(xp, seed, count) % np.uint64(stop)).view(np.int64)
