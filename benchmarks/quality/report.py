"""Summarizes trials as Markdown tables."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from benchmarks.quality.models import AUTO, EXACT, FAMILIES
from benchmarks.quality.tables import (
    DEVELOPMENT_TABLES,
    HELD_OUT_TABLES,
    TABLES,
    TableSpec,
    load_table,
)
from benchmarks.quality.trials import Trial, TrialResult

NOISE_CATEGORY_COUNTS = (50, 2_000, 50_000)
NOISE_TABLE_NAMES = ("wa_churn", "lending_club", "txhousing", "Chem97", "hpc_data")

_HALVES = {"development": DEVELOPMENT_TABLES, "held-out": HELD_OUT_TABLES}


@dataclass(frozen=True, kw_only=True)
class Reporter:
    get_result: Callable[[Trial], TrialResult]
    n_splits: int

    def format_scores(self, family: str) -> str:
        """A row for each table and, if the family has several peers, mean ranks by half."""
        models, rows = [*FAMILIES[family]], []
        for half, tables in _HALVES.items():
            scores = np.array(
                [
                    [self._average(family, model, table).score for model in models]
                    for table in tables
                ]
            )
            for table, table_scores in zip(tables, scores, strict=True):
                rows.append([*_describe_table(table), *(f"{score:.3f}" for score in table_scores)])
            if len(models) > 3:
                ranks = rankdata(-np.delete(scores, models.index(EXACT), axis=1), axis=1)
                cells = [f"**{rank:.2f}**" for rank in ranks.mean(axis=0)]
                cells.insert(models.index(EXACT), "")
                rows.append([f"**Mean rank, {half}**", "", *cells])
        return _format_table([family, "Most categories", *models], rows)

    def format_noise_costs(self, families: Sequence[str]) -> str:
        """The largest loss of score, over the tables, from adding one column of noise."""
        tables = [table for table in TABLES if table.short_name in NOISE_TABLE_NAMES]

        def format_cost(family: str, n_categories: int) -> str:
            costs = [
                self._average(family, AUTO, table).score
                - self._average(family, AUTO, table, n_categories).score
                for table in tables
            ]
            return f"{max(costs):.3f}"

        rows = [
            [family, *(format_cost(family, count) for count in NOISE_CATEGORY_COUNTS)]
            for family in families
        ]
        return _format_table(["Noise categories", *map("{:,}".format, NOISE_CATEGORY_COUNTS)], rows)

    def format_time_ratios(self, families: Sequence[str]) -> str:
        rows = []
        for family in families:
            ratios = [
                self._average(family, AUTO, table).fit_seconds
                / self._average(family, EXACT, table).fit_seconds
                for table in TABLES
            ]
            rows.append([family, f"{np.median(ratios):.2f}", f"{max(ratios):.2f}"])
        return _format_table(['Fit time, "auto" / "exact"', "Median", "Maximum"], rows)

    def _average(
        self, family: str, model: str, table: TableSpec, n_noise_categories: int = 0
    ) -> TrialResult:
        results = [
            self.get_result(Trial(family, model, table, seed, n_noise_categories))
            for seed in range(self.n_splits)
        ]
        return TrialResult(*np.mean(results, axis=0))


def _describe_table(table: TableSpec) -> tuple[str, str]:
    X, y = load_table(table)
    metric = f"AUC, {y.max() + 1} classes" if table.is_classification else "R²"
    n_categories = max(len(X[name].cat.categories) for name in X.select_dtypes("category"))
    return f"{table.short_name} ({metric})", f"{n_categories:,}"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    return "\n".join(lines)
