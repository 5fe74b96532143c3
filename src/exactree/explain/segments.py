"""Each leaf as a segment: its rule, and its target rate on given rows and in training."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from exactree.data import Batch
from exactree.data.conversion import build_arrow_table, to_arrow, to_nullable_arrow
from exactree.errors import ParameterError
from exactree.evaluation.leaf_statistics import (
    LeafAccumulator,
    LeafStatistics,
    compute_psi_terms,
    compute_training_statistics,
)
from exactree.evaluation.positive_class import resolve_positive_class
from exactree.explain.rules import build_complete_rules
from exactree.model import Predictor
from exactree.model.outputs import require_single_output
from exactree.utils.scalars import is_real
from exactree.utils.strings import pluralize


@dataclass(frozen=True, eq=False, kw_only=True)
class Segments:
    """The leaves of a tree with their figures, which an estimator's ``segments`` method returns.

    Attributes
    ----------
    table : pyarrow.Table
        One row for each leaf, by decreasing training rate. ``leaf``, ``rule`` and ``or_missing``
        identify it. ``n_rows``, ``support``, ``rate`` (``mean`` for a regressor), ``ci_low``,
        ``ci_high``, ``lift``, ``cumulative_support`` and ``cumulative_gain`` describe the given
        rows. Those columns, less the interval, follow with the prefix ``train_``. ``psi`` is the
        leaf's term of the index. An undefined figure is null.
    n_rows : int
        The number of given rows with a positive weight.
    pos_label : str or None
        The name of the class whose rate is reported; None for a regressor.
    overall, train_overall : float
        The rate or mean over all the given rows, and over the training rows.
    confidence_level : float
        The coverage of the intervals.
    psi : float
        The population stability index of the rows' distribution over the leaves, against that in
        training. By convention, below 0.1 is a small shift, and above 0.25 a large one.
    is_weighted : bool
        Whether ``sample_weight`` was given.
    """

    table: pa.Table
    n_rows: int
    pos_label: str | None
    overall: float
    train_overall: float
    confidence_level: float
    psi: float
    is_weighted: bool

    def __repr__(self) -> str:
        leaves, rows = pluralize(len(self.table), "leaf", "leaves"), pluralize(self.n_rows, "row")
        return f"<Segments: {leaves}, {rows}, PSI {self.psi:.3g}>"


def compute_segments(
    predictor: Predictor,
    batches: Iterable[Batch],
    pos_label: Any = None,
    confidence_level: float = 0.95,
    backend: str = "auto",
    n_jobs: int | None = None,
) -> Segments:
    model, tree = predictor.model, predictor.model.trees[0]
    require_single_output(model, "segments")
    if not model.is_single_tree:
        raise ParameterError(
            "Segments are the leaves of a single tree, but the model is an ensemble. Fit a "
            "decision tree, CART or CHAID."
        )
    if not (is_real(confidence_level) and 0 < confidence_level < 1):
        raise ParameterError(
            f"confidence_level must be a number in (0, 1), not {confidence_level!r}."
        )
    positive_class = resolve_positive_class(model, pos_label)
    accumulator = LeafAccumulator(len(tree), positive_class)
    accumulator.add_batches(
        predictor.map_batches(batches, predictor.predict_leaves, backend, n_jobs)
    )
    training = compute_training_statistics(model, positive_class)

    # Ordering by the given rows' own rates would overstate the gain.
    order = np.argsort(-training.mean[tree.is_leaf], kind="stable")
    leaves = np.flatnonzero(tree.is_leaf)[order]
    given, training = (each.take(leaves) for each in (accumulator.get_statistics(), training))
    low, high = (bounds[leaves] for bounds in accumulator.compute_intervals(confidence_level))
    mean_name, psi_terms = (
        "rate" if model.is_classifier else "mean",
        compute_psi_terms(training, given),
    )
    rules = build_complete_rules(model, tree)
    columns = {
        "leaf": leaves,
        **{
            name: pa.chunked_array([values]).take(to_arrow(order)) for name, values in rules.items()
        },
        **_build_columns(given, "", mean_name, ci_low=low, ci_high=high),
        **_build_columns(training, "train_", mean_name),
        "psi": psi_terms,
    }
    class_names = model.schema.target.get_class_names()
    return Segments(
        table=build_arrow_table(columns),
        n_rows=int(given.n_rows.sum()),
        pos_label=None if positive_class is None else class_names[positive_class],
        overall=given.overall_mean,
        train_overall=training.overall_mean,
        confidence_level=float(confidence_level),
        psi=float(psi_terms.sum()),
        is_weighted=accumulator.is_weighted,
    )


def _build_columns(
    statistics: LeafStatistics, prefix: str, mean_name: str, **intervals: np.ndarray
) -> dict[str, Any]:
    support, overall = statistics.support, statistics.overall_mean
    mean = np.where(statistics.weight > 0, statistics.mean, np.nan)
    # Ratios to the overall mean are meaningful only if no leaf's mean has the other sign.
    is_defined = overall != 0 and not (np.sign(mean) == -np.sign(overall)).any()
    divisor = overall if is_defined else np.nan
    figures = {
        "support": support,
        mean_name: mean,
        **intervals,
        "lift": mean / divisor,
        "cumulative_support": support.cumsum().clip(None, 1),
        "cumulative_gain": ((support * statistics.mean).cumsum() / divisor).clip(None, 1),
    }
    columns = {name: to_nullable_arrow(values) for name, values in figures.items()}
    return {
        prefix + name: values for name, values in ({"n_rows": statistics.n_rows} | columns).items()
    }
