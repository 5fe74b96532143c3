"""exp and log from + - * / alone, so that every backend gives the same bits on any machine."""

import math

import numpy as np

from exactree.backends.score_math import exp2, log2
from exactree.utils.arrays import Array, get_namespace

LN2 = 0.6931471805599453
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # HIGH's integer multiples are exact
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


def exp[Values: (Array, float)](x: Values) -> Values:
    """Return e^x. `x` is clipped to [-700, 700], so the result is never 0 or infinite."""
    x = np.minimum(np.maximum(x, -700.0), 700.0)
    exponent = np.rint(x * (1 / LN2))
    remainder = x - exponent * LN2_HIGH - exponent * LN2_LOW
    series = remainder * EXP_SERIES[0]
    for index in range(1, len(EXP_SERIES) - 1):
        series += EXP_SERIES[index]
        series *= remainder
    return (series + 1.0) * exp2(exponent)


def log[Values: (Array, float)](x: Values) -> Values:
    """Return the natural logarithm of x > 0, to within 2e-14."""
    return log2(x) * LN2


def compute_binary_probabilities[Values: (Array, float)](log_odds: Values) -> tuple[Values, Values]:
    odds = exp(log_odds)
    first_probability = 1 / (1 + odds)
    return first_probability, odds * first_probability


def softmax(raw_predictions: Array) -> Array:
    """Return each row's probabilities. A single column is the log-odds of the second class."""
    xp = get_namespace(raw_predictions)
    if raw_predictions.shape[1] == 1:
        return xp.stack(compute_binary_probabilities(raw_predictions[:, 0]), axis=1)
    exponentials = exp(raw_predictions - raw_predictions.max(axis=1, keepdims=True))
    total = exponentials[:, 0].copy()
    for column in range(1, raw_predictions.shape[1]):  # `sum` does not guarantee an order
        total += exponentials[:, column]
    return exponentials / total[:, None]
