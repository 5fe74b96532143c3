"""An expression graph of one row's float64 arithmetic, which each export format translates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

_MAX_ARGUMENTS = 100  # SQLite limits a function to 127


class Op(Enum):
    CONSTANT = auto()  # attribute: the number
    LEAF_VALUE = auto()  # attribute: (tree index, a value per node); the value of the row's leaf
    # attribute: (tree index, class); the class's probability over the row's fractional instances,
    # multiplied by ACCUMULATOR_SCALE
    FRACTIONAL_SUM = auto()
    OFFSET = auto()  # the row's offset
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MIN = auto()
    MAX = auto()
    POWER = auto()
    IF_LESS = auto()  # of (a, b, c, d): c if a < b, else d
    INDEX_OF = auto()  # the index of the first argument among the others
    LOOKUP = auto()  # attribute: the table that the argument indexes


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    op: Op
    arguments: tuple["Term", ...] = ()
    attribute: Any = None

    def __add__(self, other: "Operand") -> "Term":
        return apply_op(Op.ADD, self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return apply_op(Op.SUBTRACT, self, other)

    def __mul__(self, other: "Operand") -> "Term":
        return apply_op(Op.MULTIPLY, self, other)

    def __truediv__(self, other: "Operand") -> "Term":
        return apply_op(Op.DIVIDE, self, other)


type Operand = Term | float


def to_term(operand: Operand) -> Term:
    return operand if isinstance(operand, Term) else Term(op=Op.CONSTANT, attribute=float(operand))


def apply_op(op: Op, *operands: Operand) -> Term:
    return Term(op=op, arguments=tuple(map(to_term, operands)))


def sum_terms(terms: Sequence[Term]) -> Term:
    """Add from left to right, as prediction does; another order would round differently."""
    return sum(terms[1:], terms[0])


def reduce_terms(op: Op, terms: Sequence[Term]) -> Term:
    """Apply `Op.MIN` or `Op.MAX` to any number of terms."""
    result = terms[0]
    for start in range(1, len(terms), _MAX_ARGUMENTS):
        result = apply_op(op, result, *terms[start : start + _MAX_ARGUMENTS])
    return result


def round_term(term: Term) -> Term:
    """Round half to even, for magnitudes under 2^51. The engines' ROUND functions disagree."""
    shift = 1.5 * 2.0**52
    return term + shift - shift


def sort_topologically(results: Iterable[Term]) -> list[Term]:
    """Return `results` and every term that they depend on, each once and after its arguments."""
    visited: dict[Term, None] = {}
    stack = [*results][::-1]
    while stack:
        if unvisited := [term for term in stack[-1].arguments if term not in visited]:
            stack += unvisited[::-1]
        else:
            visited[stack.pop()] = None
    return [*visited]
