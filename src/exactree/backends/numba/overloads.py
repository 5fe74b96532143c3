"""Makes code shared with NumPy callable from kernels: entry accessors, losses and criteria.

Each criterion is its own Numba type, so split evaluation is compiled with its formulas inlined.
"""

from collections.abc import Callable
from functools import cache, wraps
from inspect import getmembers, isfunction
from typing import Any

import numpy as np
from numba import types
from numba.extending import (
    NativeValue,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_model,
    typeof_impl,
    unbox,
)

from exactree.backends import (
    base,
    elementary,
    entropy_table,
    exponential_losses,
    gain_bounds,
    log_loss,
    random_numbers,
    score_math,
)
from exactree.backends.criteria import Criterion
from exactree.backends.monotonic import satisfies_constraints
from exactree.backends.numba.jit import INLINE_OPTIONS, jit_inline

_SHARED_FUNCTIONS: set[Callable[..., Any]] = {
    base.get_key,
    base.get_row_index,
    base.get_class_bit,
    base.offset_rows,
    elementary.exp,
    elementary.compute_binary_probabilities,
    gain_bounds.compute_corners,
    gain_bounds.compute_tolerance,
    gain_bounds.subtract_tolerance,
    satisfies_constraints,
    *dict(getmembers(random_numbers, isfunction)).values(),
    *dict(getmembers(exponential_losses, isfunction)).values(),
    *dict(getmembers(score_math, isfunction) + getmembers(log_loss, isfunction)).values(),
}
for _function in _SHARED_FUNCTIONS - {score_math.frexp, score_math.exp2}:
    jit_inline(_function)


@overload(score_math.exp2, jit_options=INLINE_OPTIONS)
def _overload_exp2(exponent: Any) -> Callable[..., Any]:
    def exp2(exponent: Any) -> Any:
        return np.int64((np.int64(exponent) + 1023) << 52).view(np.float64)

    return exp2


@overload(score_math.frexp, jit_options=INLINE_OPTIONS)
def _overload_frexp(x: Any) -> Callable[..., Any]:
    def frexp(x: Any) -> Any:
        """Valid only for positive normal floats."""
        bits = np.float64(x).view(np.int64)
        exponent = (bits >> 52) - 1022
        return np.int64(bits - (exponent << 52)).view(np.float64), exponent

    return frexp


@overload(entropy_table.xlog2x, jit_options=INLINE_OPTIONS)
def _overload_xlog2x(weights: Any, table: Any) -> Callable[..., Any]:
    def xlog2x(weights: Any, table: Any) -> Any:
        return table[np.uint64(weights)] if weights < len(table) else score_math.xlog2x(weights)

    return xlog2x


class CriterionType(types.Dummy):
    def __init__(self, criterion: Criterion) -> None:
        self.criterion_class = type(criterion)
        super().__init__(self.criterion_class.__name__)


def _register_member(name: str, member: Any) -> None:
    """Resolve the method or constant `name` of a criterion at compile time, from its class."""
    if isfunction(member):
        # With `strict`, Numba rejects an override whose annotations differ from the base method's.
        register = overload_method(CriterionType, name, jit_options=INLINE_OPTIONS, strict=False)  # type: ignore[call-arg]
        register(wraps(member)(lambda criterion, *_: getattr(criterion.criterion_class, name)))
    else:
        register = overload_attribute(CriterionType, name, jit_options=INLINE_OPTIONS)  # type: ignore[call-arg]
        register(lambda criterion: _make_getter(getattr(criterion.criterion_class, name)))


def _make_getter(value: bool) -> Callable[[Any], bool]:
    return lambda criterion: value


_get_criterion_type = cache(CriterionType)
typeof_impl.register(Criterion)(lambda criterion, _: _get_criterion_type(criterion))
register_model(CriterionType)(models.OpaqueModel)
unbox(CriterionType)(lambda _, __, c: NativeValue(c.context.get_dummy_value()))
for _name, _member in vars(Criterion).items():
    if not _name.startswith("_"):
        _register_member(_name, _member)
