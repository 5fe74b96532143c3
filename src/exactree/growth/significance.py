"""Chi-square and F tests. p-values are natural logarithms, so large tables do not tie at 0."""

from functools import cache
from typing import NamedTuple

import numpy as np

_UNDERFLOW_LIMIT = 1e-290  # smaller p-values come from a continued fraction
_N_CONTINUED_FRACTION_TERMS = 80  # far more than convergence needs below `_UNDERFLOW_LIMIT`
_RELATIVE_TOLERANCE = 2.0**-40


class TestResult(NamedTuple):
    statistic: np.ndarray
    dof: np.ndarray
    residual_dof: np.ndarray  # NaN for chi-square
    log_p: np.ndarray


def run_chi_square_test(counts: np.ndarray) -> TestResult:
    """Run Pearson's test on `counts` shaped (..., group, class). Empty margins are ignored."""
    by_group, by_class = counts.sum(axis=-1, keepdims=True), counts.sum(axis=-2, keepdims=True)
    expected = by_group * (by_class / np.maximum(by_class.sum(axis=-1, keepdims=True), 1e-300))
    difference = counts - expected
    terms = difference * (difference / np.where(expected > 0, expected, 1))
    # The contiguous copy makes the summation order independent of the memory layout.
    statistic = np.ascontiguousarray(terms).sum(axis=(-2, -1))
    n_groups, n_classes = ((sums > 0).sum(axis=(-2, -1)) for sums in (by_group, by_class))
    dof = np.maximum(n_groups - 1, 0) * np.maximum(n_classes - 1, 0) * 1.0
    return TestResult(
        statistic=statistic,
        dof=dof,
        residual_dof=np.full(dof.shape, np.nan),
        log_p=compute_chi_square_log_p(statistic * (dof > 0), np.maximum(dof, 1)),
    )


def run_f_test(moments: np.ndarray) -> TestResult:
    """Run a one-way ANOVA on `moments` shaped (..., group, 3): weight, sum, sum of squares."""
    weight, target_sum, sum_of_squares = np.moveaxis(moments, -1, 0)
    total_weight = weight.sum(axis=-1)
    tolerance = sum_of_squares.sum(axis=-1) * _RELATIVE_TOLERANCE
    mean = target_sum / np.where(weight > 0, weight, 1)
    grand_mean = target_sum.sum(axis=-1) / np.where(total_weight > 0, total_weight, 1)
    between = (weight * (mean - grand_mean[..., None]) ** 2).sum(axis=-1)
    within = np.maximum((sum_of_squares - target_sum * mean).sum(axis=-1), tolerance + 1e-300)
    dof = np.maximum(np.count_nonzero(weight, axis=-1) - 1.0, 0)
    residual_dof = total_weight - dof - 1
    is_testable = (dof > 0) & (residual_dof > 0) & (between > tolerance)
    safe_dof = np.where(is_testable, dof, 1)
    safe_residual_dof = np.where(is_testable, residual_dof, 1)
    statistic = np.where(is_testable, between, 0) / within * (safe_residual_dof / safe_dof)
    log_p = compute_f_log_p(statistic, safe_dof, safe_residual_dof)
    return TestResult(statistic=statistic, dof=dof, residual_dof=residual_dof, log_p=log_p)


def compute_chi_square_log_p(statistic: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """With one degree of freedom the statistic is a squared normal, whose tail is faster."""
    from scipy import special

    log_p = special.log_ndtr(-np.sqrt(statistic)) + np.log(2)
    if (is_general := dof > 1).any():
        log_p[is_general] = _compute_log_gamma_tail(statistic[is_general], dof[is_general])
    return log_p


def _compute_log_gamma_tail(statistic: np.ndarray, dof: np.ndarray) -> np.ndarray:
    from scipy import special

    p = special.chdtrc(dof, statistic)
    log_p = np.log(np.maximum(p, _UNDERFLOW_LIMIT))
    if (underflows := p < _UNDERFLOW_LIMIT).any():
        # Legendre's continued fraction for the upper incomplete gamma function.
        a, x, remainder = dof[underflows] / 2, statistic[underflows] / 2, 0.0
        for n in range(_N_CONTINUED_FRACTION_TERMS, 0, -1):
            remainder = n * (a - n) / (x + 2 * n + 1 - a + remainder)
        log_p[underflows] = a * np.log(x) - x - special.gammaln(a) - np.log(x + 1 - a + remainder)
    return log_p


def compute_f_log_p(statistic: np.ndarray, dof: np.ndarray, residual_dof: np.ndarray) -> np.ndarray:
    from scipy import special

    p = special.fdtrc(dof, residual_dof, statistic)
    log_p = np.log(np.maximum(p, _UNDERFLOW_LIMIT))
    if (underflows := p < _UNDERFLOW_LIMIT).any():
        # The continued fraction for the incomplete beta function.
        a, b = residual_dof[underflows] / 2, dof[underflows] / 2
        odds = (statistic * dof / residual_dof)[underflows]
        x, remainder = 1 / (1 + odds), 0.0
        for m in range(_N_CONTINUED_FRACTION_TERMS, -1, -1):
            even = (m + 1) * (b - m - 1) * x / (a + 2 * m + 1) / (a + 2 * m + 2) / (1 + remainder)
            remainder = -(a + m) / (a + 2 * m) * (a + b + m) / (a + 2 * m + 1) * x / (1 + even)
        leading = b * np.log(odds) - (a + b) * np.log1p(odds) - np.log(a) - special.betaln(a, b)
        log_p[underflows] = leading - np.log1p(remainder)
    return log_p


def compute_log_bonferroni_factor(
    n_categories: np.ndarray,
    n_groups: np.ndarray,
    is_nominal: np.ndarray,
    has_floating_category: np.ndarray,
) -> np.ndarray:
    """Return the log of the number of ways to partition `n_categories` into `n_groups`.

    Nominal categories can be grouped in any way. Ordinal categories can be grouped only with their
    neighbors, except for a floating category, which can join any group.
    """
    c, r = n_categories, n_groups  # Kass's notation
    ordinal = _compute_log_binomial(c - 1, r - 1)
    floating = np.logaddexp(
        _compute_log_binomial(c - 2, r - 2), np.log(r) + _compute_log_binomial(c - 2, r - 1)
    )
    result = np.where(has_floating_category, floating, ordinal)
    if is_nominal.any():
        c, r = c[is_nominal], r[is_nominal]
        shape = (1 << int(counts.max()).bit_length() for counts in (c, r))
        result[is_nominal] = _build_log_stirling_table(*shape)[c, r]
    return result


def _compute_log_binomial(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    from scipy import special

    clipped = np.clip(k, 0, n)
    value = special.gammaln(n + 1) - special.gammaln(clipped + 1) - special.gammaln(n - clipped + 1)
    return np.where(clipped == k, value, -np.inf)


@cache
def _build_log_stirling_table(n_categories: int, n_groups: int) -> np.ndarray:
    """Uses S(c, r) = r S(c - 1, r) + S(c - 1, r - 1), as the closed form suffers cancellation."""
    table, log_r = np.full((n_categories, n_groups), -np.inf), np.log(np.arange(1, n_groups))
    table[0, 0] = 0
    for c in range(1, n_categories):
        table[c, 1:] = np.logaddexp(log_r + table[c - 1, 1:], table[c - 1, :-1])
    return table
