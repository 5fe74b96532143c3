"""Parses a row filter, in a subset of SQL's WHERE syntax, to a tree of comparisons.

The parser applies each NOT to the comparisons below it. A tree is therefore monotonic: replacing a
comparison with ALWAYS can only select more rows, which is how files and row groups are skipped.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

from exactree.data.validation import format_repr
from exactree.errors import ParameterError


@dataclass(frozen=True)
class Comparison:
    """A test of one column. Only "is null" is true for a missing value."""

    column: str
    operator: str  # a key of `_NEGATIONS`
    literal: str | bool | Decimal | None = None


@dataclass(frozen=True)
class Junction:
    is_conjunction: bool  # AND; otherwise OR
    operands: "tuple[Comparison | Junction, ...]"


type Condition = Comparison | Junction

ALWAYS = Junction(is_conjunction=True, operands=())
NEVER = Junction(is_conjunction=False, operands=())

_NEGATIONS = {"=": "!=", "<": ">=", ">": "<=", "is null": "is not null"}
_NEGATIONS |= {negation: operator for operator, negation in _NEGATIONS.items()}
_OPERATOR_ALIASES = {"==": "=", "<>": "!="}
_TOKEN_PATTERN = re.compile(
    r"""(?P<string>'(?:[^']|'')*')|(?P<quoted_name>"(?:[^"]|"")*")|(?P<date>\d{4}-\d\d-\d\d)
    |(?P<number>[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)|(?P<name>\w+)
    |(?P<symbol>[<>!=]=|<>|\S)""",
    re.VERBOSE,
)
_MAX_NESTING = 100


def join_conditions(is_conjunction: bool, operands: Iterable[Condition]) -> Condition:
    """Return the AND or the OR of `operands`, without any that are ALWAYS or NEVER."""
    identity, absorbing = (ALWAYS, NEVER) if is_conjunction else (NEVER, ALWAYS)
    kept = tuple(operand for operand in operands if operand != identity)
    if absorbing in kept:
        return absorbing
    return kept[0] if len(kept) == 1 else Junction(is_conjunction=is_conjunction, operands=kept)


def fold_condition[Result](
    condition: Condition,
    convert: Callable[[Comparison], Result],
    join: Callable[[bool, list[Result]], Result],
) -> Result:
    """Apply `convert` to each comparison, and `join(is_conjunction, operands)` to each junction."""
    if isinstance(condition, Comparison):
        return convert(condition)
    operands = [fold_condition(operand, convert, join) for operand in condition.operands]
    return join(condition.is_conjunction, operands)


def substitute_comparisons(
    condition: Condition, substitute: Callable[[Comparison], Condition]
) -> Condition:
    return fold_condition(condition, substitute, join_conditions)


def list_comparisons(condition: Condition) -> list[Comparison]:
    if isinstance(condition, Comparison):
        return [condition]
    return [item for operand in condition.operands for item in list_comparisons(operand)]


def list_columns(condition: Condition) -> list[str]:
    return list(dict.fromkeys(comparison.column for comparison in list_comparisons(condition)))


def parse_condition(text: str) -> Condition:
    parser = _Parser(text)
    condition = parser.parse_disjunction(depth=0)
    if parser.tokens:
        parser.raise_syntax_error("AND, OR or the end")
    return condition


def _negate(condition: Condition) -> Condition:
    return fold_condition(
        condition,
        lambda item: Comparison(item.column, _NEGATIONS[item.operator], item.literal),
        lambda is_conjunction, operands: join_conditions(not is_conjunction, operands),
    )


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = list(_TOKEN_PATTERN.finditer(text))[::-1]  # the next token is the last

    def parse_disjunction(self, depth: int) -> Condition:
        terms = [[self._parse_factor(depth)]]
        while keyword := self._accept("and", "or"):
            terms += [[]] * (keyword == "or")
            terms[-1].append(self._parse_factor(depth))
        return join_conditions(False, (join_conditions(True, factors) for factors in terms))

    def _parse_factor(self, depth: int) -> Condition:
        if depth > _MAX_NESTING:
            self.raise_syntax_error(f"at most {_MAX_NESTING} levels of nesting")
        if self._accept("not"):
            return _negate(self._parse_factor(depth + 1))
        if self._accept("("):
            condition = self.parse_disjunction(depth + 1)
            self._expect(")")
            return condition
        _, column = self._take("name", "quoted_name", expected="a column name")
        if operator := self._accept(*_NEGATIONS, *_OPERATOR_ALIASES):
            operator = _OPERATOR_ALIASES.get(operator, operator)
            return Comparison(column, operator, self._parse_literal())
        if not self.tokens or self.tokens[-1][0].lower() in ("and", "or", ")"):
            return Comparison(column, "=", True)
        has_is, is_negated = bool(self._accept("is")), self._accept("not")
        condition = self._parse_keyword_test(column, has_is)
        return _negate(condition) if is_negated else condition

    def _parse_keyword_test(self, column: str, has_is: bool) -> Condition:
        if has_is:
            self._expect("null")
            return Comparison(column, "is null")
        if self._accept("between"):
            low = Comparison(column, ">=", self._parse_literal())
            self._expect("and")
            return join_conditions(True, [low, Comparison(column, "<=", self._parse_literal())])
        if not self._accept("in"):
            self.raise_syntax_error("a comparison operator, IN, BETWEEN or IS NULL")
        self._expect("(")
        literals = [self._parse_literal()]
        while self._accept(","):
            literals.append(self._parse_literal())
        self._expect(")")
        return join_conditions(False, (Comparison(column, "=", item) for item in literals))

    def _parse_literal(self) -> Any:
        if keyword := self._accept("true", "false"):
            return keyword == "true"
        self._accept("date", "timestamp", "time")
        expected = "a number, TRUE, FALSE or text in single quotes"
        kind, text = self._take("string", "date", "number", expected=expected)
        return Decimal(text) if kind == "number" else text

    def _accept(self, *texts: str) -> str | None:
        is_match = self.tokens and self.tokens[-1][0].lower() in texts
        return self.tokens.pop()[0].lower() if is_match else None

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            self.raise_syntax_error(repr(text.upper()))

    def _take(self, *kinds: str, expected: str) -> tuple[str | None, str]:
        """Consume a token of one of `kinds`, and return its kind and its unquoted text."""
        if not self.tokens or self.tokens[-1].lastgroup not in kinds:
            self.raise_syntax_error(expected)
        token = self.tokens.pop()
        text = token[0]
        is_quoted = token.lastgroup in ("string", "quoted_name")
        return token.lastgroup, text[1:-1].replace(text[0] * 2, text[0]) if is_quoted else text

    def raise_syntax_error(self, expected: str) -> NoReturn:
        token = self.tokens[-1] if self.tokens else None
        actual = "the end" if token is None else format_repr(token.string[token.start() :])
        raise ParameterError(f"Cannot parse `where` (--where): expected {expected} at {actual}.")
