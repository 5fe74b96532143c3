"""The hash behind every random number, and the draws that the random splitter makes from it.

The functions work on NumPy arrays, and Numba compiles them for scalars.
"""

from functools import lru_cache
from typing import Any

import numpy as np

# The constants of SplitMix64.
INCREMENT = np.uint64(0x9E3779B97F4A7C15)
MULTIPLIER_1 = np.uint64(0xBF58476D1CE4E5B9)
MULTIPLIER_2 = np.uint64(0x94D049BB133111EB)

SPLIT_STREAM, THRESHOLD_STREAM = np.uint64(1), np.uint64(2)  # hashed with a node's seed

_MAX_FLOAT = float(np.finfo(np.float64).max)


def compute_splitmix64(state: Any, counter: Any) -> Any:
    """Return output number `counter` of the SplitMix64 stream that starts at `state`.

    Both are uint64. In NumPy `counter` must be an array, as it warns when a scalar overflows.
    """
    bits = counter * INCREMENT + INCREMENT + state
    bits = (bits ^ (bits >> np.uint64(30))) * MULTIPLIER_1
    bits = (bits ^ (bits >> np.uint64(27))) * MULTIPLIER_2
    return bits ^ (bits >> np.uint64(31))


def to_fraction(bits: Any) -> Any:
    """Convert the high 53 of 64 random `bits` to a float in [0, 1)."""
    return np.float64(np.int64(bits >> np.uint64(11))) * 2.0**-53


def to_boolean(bits: Any) -> Any:
    """Convert the lowest of 64 random `bits`, which `to_fraction` does not use."""
    return (bits & np.uint64(1)) != 0


def draw_between(low: Any, high: Any, bits: Any) -> Any:
    """Return a float64 that is uniform from `low` to `high`, but may be rounded past either."""
    fraction = to_fraction(bits)
    low = np.minimum(np.maximum(low, -_MAX_FLOAT), _MAX_FLOAT)
    high = np.minimum(np.maximum(high, -_MAX_FLOAT), _MAX_FLOAT)
    return low * (1.0 - fraction) + high * fraction


def derive_child_seeds(parent_seeds: Any, branch: Any) -> Any:
    """A node's seed is a 64-bit hash of its tree's seed and of the branches from the root."""
    return (parent_seeds + INCREMENT) * MULTIPLIER_1 + np.uint64(branch)


def compute_feature_keys(node_seeds: Any, feature_hashes: Any) -> Any:
    """Return the uint32 keys in whose order a node samples its features.

    Each node applies its own XOR and odd multiplier to the feature hashes. Both operations are
    bijections, so a node's keys are distinct.
    """
    bits = compute_splitmix64(INCREMENT, node_seeds)
    xor_mask, multiplier = np.uint32(bits >> np.uint64(32)), np.uint32(bits | np.uint64(1))
    return (feature_hashes ^ xor_mask) * multiplier


@lru_cache(8)
def compute_feature_hashes(n_features: int) -> np.ndarray:
    """Return a 32-bit hash of each feature. Its low bits are the feature index, so all differ."""
    features = np.arange(n_features, dtype=np.uint64)
    high_bits = compute_splitmix64(INCREMENT, features) << np.uint64(n_features.bit_length())
    return (high_bits | features).astype(np.uint32)
