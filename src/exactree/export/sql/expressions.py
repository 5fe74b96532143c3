"""Translates an expression graph to a chain of SELECTs, called stages.

A single SQL expression cannot name an intermediate value, and its depth is limited.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from exactree.export.expression import Op, Term, sort_topologically
from exactree.export.sql.case import LiteralFormatter, NodeValues, format_lookup, format_trees
from exactree.export.sql.conditions import BranchFormatter
from exactree.export.sql.dialects import Dialect
from exactree.export.sql.recursive import format_sum_name

OFFSET_ALIAS = "row_offset"

_MAX_EXPRESSION_DEPTH = 100  # DuckDB and SQLite allow 1,000

# Each operator's symbol and precedence.
_INFIX = {Op.ADD: ("+", 1), Op.SUBTRACT: ("-", 1), Op.MULTIPLY: ("*", 2), Op.DIVIDE: ("/", 2)}


@dataclass(frozen=True)
class Expression:
    text: str
    dependencies: frozenset[str] = frozenset()  # the columns that it reads
    depth: int = 0
    precedence: int = 3  # 1 for a sum, 2 for a product, 3 if it never needs parentheses

    @classmethod
    def from_column(cls, name: str) -> "Expression":
        return cls(text=name, dependencies=frozenset([name]))


class StageScheduler:
    """Stage 0 is the source. Each later stage adds columns, and forwards those still needed."""

    def __init__(self, source_columns: Iterable[str]) -> None:
        self._defining_stage = dict.fromkeys(source_columns, 0)
        self._last_use: dict[str, int] = {}
        self._definitions: dict[str, str] = {}

    def add_column(self, expression: Expression) -> Expression:
        """Compute `expression` in the earliest possible stage, and return a reference to it."""
        name = f"v{len(self._definitions)}"
        input_stage = max(map(self._defining_stage.__getitem__, expression.dependencies), default=0)
        self._record_use(expression.dependencies, input_stage)
        self._defining_stage[name], self._definitions[name] = input_stage + 1, expression.text
        return Expression.from_column(name)

    def build_select_lists(self, output_columns: Iterable[str]) -> list[list[str]]:
        """Return the select list of each stage after the source."""
        last_stage = max(self._defining_stage.values(), default=0)
        self._record_use(output_columns, last_stage)
        select_lists: list[list[str]] = [[] for _ in range(last_stage + 1)]
        for name, stage in self._defining_stage.items():
            if stage:
                select_lists[stage].append(f"{self._definitions[name]} AS {name}")
            for later_stage in range(stage + 1, self._last_use.get(name, 0) + 1):
                select_lists[later_stage].append(name)
        return select_lists[1:]

    def _record_use(self, names: Iterable[str], stage: int) -> None:
        for name in names:
            self._last_use[name] = max(self._last_use.get(name, 0), stage)


class TermTranslator:
    def __init__(
        self,
        branch_formatter: BranchFormatter,
        dialect: Dialect,
        scheduler: StageScheduler,
    ) -> None:
        self._branch_formatter, self._dialect, self._scheduler = (
            branch_formatter,
            dialect,
            scheduler,
        )

    def translate_terms(self, results: Sequence[Term]) -> list[Expression]:
        """Translate `results`. A term that is used twice, or is too deep, gets its own column."""
        terms, expressions = sort_topologically(results), dict[Term, Expression]()
        n_uses = Counter([*results, *(argument for term in terms for argument in term.arguments)])
        n_uses.update(term.arguments[0] for term in terms if term.op is Op.LOOKUP)
        # Adjacent trees are formatted together, so the outputs of one tree share its conditions.
        lookups = sorted((t for t in terms if t.op is Op.LEAF_VALUE), key=lambda t: t.attribute[0])
        cases = self.translate_trees([t.attribute for t in lookups], self._dialect.format_doubles)
        expressions.update(zip(lookups, cases, strict=True))
        for term in terms:
            arguments = [*map(expressions.__getitem__, term.arguments)]
            expression = expressions.get(term) or self._translate_term(term, arguments)
            is_shared = n_uses[term] > 1 and term.op not in (Op.CONSTANT, Op.FRACTIONAL_SUM)
            if is_shared or expression.depth >= _MAX_EXPRESSION_DEPTH:
                expression = self._scheduler.add_column(expression)
            expressions[term] = expression
        return [expressions[term] for term in results]

    def translate_trees(
        self, trees: Sequence[NodeValues], format_literals: LiteralFormatter
    ) -> list[Expression]:
        """Return the value of a row's leaf in each of `trees`."""
        formatter = self._branch_formatter
        texts = format_trees(formatter, trees, format_literals)
        return [
            Expression(text=text, dependencies=formatter.find_aliases(tree_index))
            for (tree_index, _), text in zip(trees, texts, strict=True)
        ]

    def _translate_term(self, term: Term, arguments: list[Expression]) -> Expression:
        if term.op is Op.CONSTANT:
            return Expression(text=self._dialect.format_double(term.attribute))
        if term.op is Op.OFFSET:
            return Expression.from_column(OFFSET_ALIAS)
        if term.op is Op.FRACTIONAL_SUM:
            return Expression.from_column(format_sum_name(*term.attribute))
        dependencies = frozenset[str]().union(*(argument.dependencies for argument in arguments))
        depth = 1 + max(argument.depth for argument in arguments)
        if term.op not in _INFIX:
            text = self._format_call(term, [argument.text for argument in arguments])
            return Expression(text=text, dependencies=dependencies, depth=depth)
        (symbol, precedence), (left, right) = _INFIX[term.op], arguments
        text = f"{_parenthesize(left, precedence)} {symbol} {_parenthesize(right, precedence + 1)}"
        return Expression(text=text, dependencies=dependencies, depth=depth, precedence=precedence)

    def _format_call(self, term: Term, arguments: list[str]) -> str:
        dialect = self._dialect
        if term.op is Op.IF_LESS:
            return "CASE WHEN {} < {} THEN {} ELSE {} END".format(*arguments)
        if term.op is Op.LOOKUP:
            entries = dialect.format_doubles(term.attribute).to_pylist()
            return format_lookup(arguments[0], entries)
        if term.op is Op.INDEX_OF:
            clauses = (f"WHEN {text} THEN {index}" for index, text in enumerate(arguments[1:]))
            return f"CASE {arguments[0]} {' '.join(clauses)} END"
        functions = {Op.MIN: dialect.min_function, Op.MAX: dialect.max_function, Op.POWER: "POWER"}
        return f"{functions[term.op]}({', '.join(arguments)})"


def _parenthesize(expression: Expression, min_precedence: int) -> str:
    return expression.text if expression.precedence >= min_precedence else f"({expression.text})"
