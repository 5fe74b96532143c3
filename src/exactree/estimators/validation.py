"""Declares estimator parameters, and validates their values."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

import numpy as np

from exactree.backends.memory.budget import MemoryBudget
from exactree.errors import ParameterError
from exactree.utils.scalars import is_integer, is_real


@dataclass(frozen=True, kw_only=True)
class Constraint:
    """One kind of value that a parameter accepts."""

    description: str  # for error messages
    type_name: str  # for docstrings
    is_satisfied_by: Callable[[Any], bool]


@dataclass(frozen=True, kw_only=True)
class Parameter:
    default: Any
    constraints: tuple[Constraint, ...]  # a value must satisfy at least one
    doc: str | None  # None inherits the text of the overridden parameter


def declare_parameter(
    default: Any, *constraints: Constraint, doc: str | None = None, kw_only: bool = True
) -> Any:
    """Return the dataclass field of an estimator parameter."""
    parameter = Parameter(default=default, constraints=constraints, doc=doc)
    return field(default=default, metadata={"parameter": parameter}, kw_only=kw_only)


def get_declared_parameters(estimator: Any) -> dict[str, Parameter]:
    """Return the parameters of an estimator or its class, sorted by name."""
    return _collect_parameters(estimator if isinstance(estimator, type) else type(estimator))


@cache
def _collect_parameters(estimator_class: Any) -> dict[str, Parameter]:
    return {
        declaration.name: declaration.metadata["parameter"]
        for declaration in sorted(fields(estimator_class), key=lambda item: item.name)
    }


def check_parameters(estimator: Any) -> None:
    """Raise `ParameterError` for the first parameter whose value satisfies no constraint."""
    for name, parameter in get_declared_parameters(estimator).items():
        value, constraints = getattr(estimator, name), parameter.constraints
        if value is parameter.default:
            continue
        if not any(constraint.is_satisfied_by(value) for constraint in constraints):
            expected = " or ".join(constraint.description for constraint in constraints)
            raise ParameterError(f"{name} must be {expected}, not {value!r}.")


def resolve_seed(random_state: Any) -> int:
    """Return a 64-bit seed. None draws it from NumPy's global generator, as in scikit-learn."""
    if is_integer(random_state):
        return int(random_state) % 2**64
    return int.from_bytes((np.random if random_state is None else random_state).bytes(8))


def allow_strings(*options: str) -> Constraint:
    return Constraint(
        description=" or ".join(map(repr, options)),
        type_name=f"{{{', '.join(map(repr, options))}}}",
        is_satisfied_by=lambda value: isinstance(value, str) and value in options,
    )


def allow_integers(minimum: int, maximum: float = math.inf) -> Constraint:
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    return Constraint(
        description=f"an integer {bounds}",
        type_name=f"int >= {minimum}" if maximum == math.inf else f"int in [{minimum}, {maximum}]",
        is_satisfied_by=lambda value: is_integer(value) and minimum <= value <= maximum,
    )


def allow_interval(low: float, high: float, brackets: str = "[]") -> Constraint:
    """`brackets` is "[]", "(]", "[)" or "()", where a square bracket includes its endpoint."""

    def is_in_interval(value: Any) -> bool:
        if not is_real(value):
            return False
        is_above = low <= float(value) if brackets[0] == "[" else low < float(value)
        return is_above and (float(value) <= high if brackets[1] == "]" else float(value) < high)

    interval = f"{brackets[0]}{low:g}, {high:g}{brackets[1]}"
    return Constraint(
        description=f"a number in {interval}",
        type_name=f"float in {interval}",
        is_satisfied_by=is_in_interval,
    )


def allow_types(*types: type, description: str, type_name: str) -> Constraint:
    return Constraint(
        description=description,
        type_name=type_name,
        is_satisfied_by=lambda value: isinstance(value, types),
    )


def _is_memory_limit(value: Any) -> bool:
    try:
        MemoryBudget.from_max_memory(value)
    except ValueError:
        return False
    return True


NONE = allow_types(type(None), description="None", type_name="None")
BOOLEAN = allow_types(bool, np.bool_, description="True or False", type_name="bool")
MAPPING = allow_types(Mapping, description="a dict", type_name="dict")
SEQUENCE = Constraint(
    description="a list",
    type_name="array-like",
    is_satisfied_by=lambda value: isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0,
)
COLUMNS = allow_types(Iterable, description="a list of columns", type_name="list of str or int")
GENERATOR = allow_types(
    np.random.RandomState,
    np.random.Generator,
    description="a NumPy generator",
    type_name="RandomState or Generator",
)
NON_NEGATIVE = allow_interval(0, math.inf, "[)")
POSITIVE = allow_interval(0, math.inf, "()")
OPEN_UNIT_INTERVAL = allow_interval(0, 1, "()")
POSITIVE_UP_TO_ONE = allow_interval(0, 1, "(]")
# For a parameter that also takes a count, so the integer 1 is not a fraction.
FRACTION = Constraint(
    description="a fraction in (0.0, 1.0]",
    type_name="float in (0, 1]",
    is_satisfied_by=lambda value: (
        not is_integer(value) and POSITIVE_UP_TO_ONE.is_satisfied_by(value)
    ),
)
NONZERO_INTEGER = Constraint(
    description="a nonzero integer",
    type_name="int",
    is_satisfied_by=lambda value: is_integer(value) and value != 0,
)
MEMORY_LIMIT = Constraint(
    description="a byte count, a size such as '8GiB', or a dict of those for 'host' and 'device'",
    type_name="int or str or dict",
    is_satisfied_by=_is_memory_limit,
)
