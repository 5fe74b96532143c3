"""Draws a node's features. It matches `BestGainSplitter.find_candidates`."""

from typing import NamedTuple

import numpy as np

from exactree.backends.numba.jit import jit_function, jit_inline
from exactree.backends.random_numbers import compute_feature_keys
from exactree.utils.arrays import Array

_MAX_KEY = 2**32 - 1


class FeatureSampler(NamedTuple):
    features: Array  # those that the tree may use, ascending
    hashes: Array
    max_features: int
    keys: Array  # uint32, like `features`
    sample: Array  # int64, one longer


@jit_function
def draw_features(sampler: FeatureSampler, seed: np.uint64, first_rank: int, stop_rank: int) -> int:
    """Write the features whose keys have these ranks to `sample`, ascending. Return their count."""
    keys, count = sampler.keys, 0
    for index in range(len(keys)):
        keys[index] = compute_feature_keys(seed, sampler.hashes[index])
    low, high = _find_limit(keys, first_rank), _find_limit(keys, stop_rank)
    for index in range(len(keys)):
        sampler.sample[np.uint64(count)] = sampler.features[index]
        count += (keys[index] > low) & (keys[index] <= high)
    return count


@jit_inline
def _find_limit(keys: Array, count: int) -> int:
    """Return a value that exactly `count` of the distinct `keys` do not exceed, by bisection."""
    low, high = -1, _MAX_KEY
    if count == 0 or count >= len(keys):
        return high if count else low
    while True:
        middle, n_below = np.uint32((low + high + 1) // 2), np.uint32(0)
        for index in range(len(keys)):
            n_below = np.uint32(n_below + (keys[index] <= middle))
        if n_below == count:
            return np.int64(middle)  # type: ignore[return-value]
        low, high = (np.int64(middle), high) if n_below < count else (low, np.int64(middle))  # type: ignore[assignment]
