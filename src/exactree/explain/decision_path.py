"""One sentence per row: its path through a tree, or an ensemble's largest contributions."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from exactree.backends.base import Backend
from exactree.data import Batch
from exactree.explain.conditions import BranchConditions
from exactree.explain.formatting import TextArray, format_rows
from exactree.explain.labels import ConditionFormatter
from exactree.explain.rows import format_input_values, take_rows
from exactree.explain.tree_formatter import TreeFormatter
from exactree.model import AggregationRule, Predictor
from exactree.model.outputs import require_single_output
from exactree.tree import NO_BRANCH
from exactree.utils.arrays import compute_offsets
from exactree.utils.strings import escape_unprintable, format_percent, join_with_and

_MAX_NAMED_FEATURES = 5  # in a sentence about an ensemble
_MAX_NAMED_LEAVES = 3  # of those that a row reaches as fractional instances
_NO_STEP = -1

type Explainer = Callable[[Backend, Batch], list[str]]

type _StepIndices = dict[tuple[int, int, int], int]
"""Numbers each distinct step: (split condition, branch, previous step on the same feature)."""


def create_explainer(predictor: Predictor, tree_index: int | None, n_jobs: int | None) -> Explainer:
    require_single_output(predictor.model, "explain")
    if tree_index is not None or predictor.model.is_single_tree:
        return _PathExplainer(predictor, tree_index or 0)
    if predictor.model.aggregation.rule is AggregationRule.MEDIAN:
        return partial(_explain_median, predictor)
    return _ShapExplainer(predictor, n_jobs)


def explain_batch(
    predictor: Predictor, explainer: Explainer, batch: Batch, n_jobs: int | None
) -> list[str]:
    results = predictor.map_batches(
        [batch], lambda backend, _: explainer(backend, batch), "auto", n_jobs
    )
    return next(results)[1]


def _explain_median(predictor: Predictor, backend: Backend, batch: Batch) -> list[str]:
    """A weighted median equals one tree's prediction, so return each row's path in that tree."""
    trees, medians = predictor.model.trees, predictor.predict_targets(backend, batch.matrix)
    sentences, is_pending = np.empty(len(medians), object), np.ones(len(medians), bool)
    for index, tree in enumerate(trees):
        values = tree.nodes.value[predictor.predict_leaves(backend, batch.matrix, index), 0]
        if len(rows := np.flatnonzero(is_pending & (values == medians))):
            suffix = f" This is tree {index}, the weighted median of {len(trees):,}."
            paths = _PathExplainer(predictor, index)(backend, take_rows(batch, rows))
            sentences[rows], is_pending[rows] = [path + suffix for path in paths], False
    return sentences.tolist()


class _ShapExplainer:
    def __init__(self, predictor: Predictor, n_jobs: int | None) -> None:
        from exactree.explain.shap import TreeShap  # imports Numba, which is slow

        self._predictor, self._shap = predictor, TreeShap(predictor, n_jobs)
        schema = predictor.model.schema
        self._target_name = escape_unprintable(schema.target.name)
        self._feature_names = [escape_unprintable(feature.name) for feature in schema.features]
        self._class_names = [*map(escape_unprintable, schema.target.get_class_names())]

    def __call__(self, backend: Backend, batch: Batch) -> list[str]:
        outputs = self._predictor.predict_outputs(backend, batch.matrix)
        predictions = self._predictor.model.to_predictions(outputs)
        values, base = self._select_predicted_output(predictions, self._shap(backend, batch.matrix))
        offsets = batch.matrix[:, len(self._feature_names) :, None]
        if has_offset := offsets.size > 0:
            offsets = self._select_predicted_output(predictions, offsets.transpose(0, 2, 1))[0]
        get_input_texts = cache(partial(format_input_values, batch))
        rankings = np.argsort(-np.abs(values), axis=1, kind="stable")
        sentences = []
        for row, (contributions, ranking) in enumerate(zip(values, rankings, strict=True)):
            terms = [
                self._format_term(feature, get_input_texts(feature)[row], contributions[feature])
                for feature in ranking[:_MAX_NAMED_FEATURES].tolist()
                if contributions[feature]
            ]
            if (remaining := contributions[ranking[_MAX_NAMED_FEATURES:]]).any():
                terms.append(f"the other features ({remaining.sum():+.3g})")
            if has_offset:
                terms.insert(0, f"the offset ({offsets[row, 0]:+.3g})")
            prediction = self._format_prediction(predictions[row], outputs[row])
            sentences.append(
                f"{self._target_name} = {prediction}: from a base {self._shap.scale} of "
                f"{base[row]:.4g}, moved by {join_with_and(terms) or 'nothing'}."
            )
        return sentences

    def _select_predicted_output(
        self, predictions: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's contributions and base value for the class that it is predicted as."""
        if values.shape[2] > 1:
            return values[np.arange(len(values)), :, predictions], self._shap.base[predictions]
        # A binary classifier's single output is the second class's.
        sign = np.where((predictions == 0) & (len(self._class_names) == 2), -1, 1)
        return values[:, :, 0] * sign[:, None], self._shap.base * sign

    def _format_prediction(self, prediction: np.number, outputs: np.ndarray) -> str:
        if not self._class_names:
            return f"{prediction:.6g}"
        return _format_class(self._class_names, int(prediction), outputs)

    def _format_term(self, feature: int, input_text: str | None, contribution: float) -> str:
        value = "missing" if input_text is None else f"= {input_text}"
        return f"{self._feature_names[feature]} {value} ({contribution:+.3g})"


@dataclass(slots=True)
class _FeatureTrace:
    """How one row's path used one feature."""

    last_step: int = _NO_STEP
    # An ordered set of what chose the branch where this feature could not.
    fallbacks: dict[str, None] = field(default_factory=dict)


class _PathExplainer:
    def __init__(self, predictor: Predictor, tree_index: int) -> None:
        model = predictor.model
        self._predictor, self._tree_index = predictor, tree_index
        self._formatter = TreeFormatter(model, tree_index)
        self._has_fractional_instances = model.metadata.has_fractional_instances
        self._is_categorical = model.schema.is_categorical
        self._conditions = self._formatter.tree.nodes.conditions
        self._feature_names = [escape_unprintable(each.name) for each in model.schema.features]
        self._get_parent_edge = cache(self._find_parent_edge)
        self._get_listed_codes = cache(self._find_listed_codes)

    def __call__(self, backend: Backend, batch: Batch) -> list[str]:
        leaves = self._predictor.predict_leaves(backend, batch.matrix, self._tree_index)
        steps: _StepIndices = {}
        traces_by_row = [
            self._trace_path(leaf, batch.matrix[row].tolist(), steps)
            for row, leaf in enumerate(leaves.tolist())
        ]
        predictions = self._formatter.format_summaries(leaves) + format_rows(" at leaf {}", leaves)
        fractional = self._format_fractional_rows(backend, batch)
        predicates, names = self._format_predicates(steps), self._feature_names
        get_input_texts = cache(partial(format_input_values, batch))
        sentences = []
        for row, traces in enumerate(traces_by_row):
            clauses = [
                _format_clause(names[feature], get_input_texts(feature)[row], trace, predicates)
                for feature, trace in traces.items()
            ]
            prediction, suffix = fractional.get(row, (predictions[row], ""))
            reason = f"because {join_with_and(clauses)}" if clauses else "as for every row"
            sentences.append(f"{self._formatter.target_name} = {prediction}, {reason}.{suffix}")
        return sentences

    def _find_parent_edge(self, node: int) -> tuple[int, int, list[tuple[int, int]]]:
        """Return the parent of `node`, the branch taken, and each (condition, feature) there."""
        parent = self._formatter.tree.parent.item(node)
        indices = range(*self._conditions.offsets[parent : parent + 2])
        conditions = [(index, self._conditions.items.feature.item(index)) for index in indices]
        return parent, node - self._formatter.get_children(parent).start, conditions

    def _find_listed_codes(self, condition: int) -> set[float] | None:
        """Return the only codes that `condition` can assign, or None if it assigns any value."""
        conditions = self._conditions.items
        is_categorical = self._is_categorical[conditions.feature[condition]]
        if not is_categorical or conditions.unlisted_branch[condition] != NO_BRANCH:
            return None
        return set(conditions.rules[condition : condition + 1].items.value[:, 0].tolist())

    def _can_assign(self, condition: int, value: float) -> bool:
        codes = self._get_listed_codes(condition)
        return not math.isnan(value) if codes is None else value in codes

    def _trace_path(
        self, node: int, values: list[float], steps: _StepIndices
    ) -> dict[int, _FeatureTrace]:
        """Return a trace per feature on the path to `node`, and add new steps to `steps`."""
        path, traces = [], defaultdict[int, _FeatureTrace](_FeatureTrace)
        while node:
            node, branch, conditions = self._get_parent_edge(node)
            path.append((branch, conditions))
        for branch, conditions in reversed(path):
            applicable = (pair for pair in conditions if self._can_assign(pair[0], values[pair[1]]))
            applied, primary = next(applicable, None), conditions[0]
            if applied != primary:
                traces[primary[1]].fallbacks[self._format_fallback(applied)] = None
            if applied is not None:
                condition, feature = applied
                trace = traces[feature]
                trace.last_step = steps.setdefault((condition, branch, trace.last_step), len(steps))
            elif self._has_fractional_instances:
                break
        return traces

    def _format_fallback(self, surrogate: tuple[int, int] | None) -> str:
        if surrogate is not None:
            return f"the surrogate {self._feature_names[surrogate[1]]}"
        return "every branch" if self._has_fractional_instances else "the default branch"

    def _format_predicates(self, steps: _StepIndices) -> TextArray:
        """Format each step's condition, intersected with the previous steps on its feature."""
        condition, branch, previous = np.array([*steps], np.int64).reshape(-1, 3).T
        unique, inverse = np.unique(condition, return_inverse=True)
        n_branches = self._formatter.tree.nodes.n_children[self._conditions.segment_ids[unique]]
        all_branches = BranchConditions.from_splits(
            self._conditions.items[unique], self._is_categorical, n_branches
        )
        step_conditions = all_branches[compute_offsets(n_branches)[inverse] + branch]
        previous = np.where(previous == _NO_STEP, np.arange(len(steps)), previous)
        merged = step_conditions.intersect_chains(previous)
        return ConditionFormatter(self._formatter.model, merged).format_predicates()

    def _format_fractional_rows(self, backend: Backend, batch: Batch) -> dict[int, tuple[str, str]]:
        """Return the prediction and the final sentence of each row that reaches several leaves."""
        if not self._has_fractional_instances:
            return {}
        traversal = self._predictor.get_fractional_traversal(self._tree_index)
        leaf_fractions: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for rows, leaves, fractions in traversal.iter_leaf_fractions(backend, batch.matrix):
            for i in np.flatnonzero(fractions < 1).tolist():
                leaf_fractions[int(rows[i])].append((int(leaves[i]), float(fractions[i])))
        probabilities = traversal.predict_proba(backend, batch.matrix)
        predictions = self._formatter.model.to_predictions(probabilities)
        return {
            row: (
                _format_class(self._formatter.class_names, predictions[row], probabilities[row]),
                self._format_leaf_fractions(pairs),
            )
            for row, pairs in leaf_fractions.items()
        }

    def _format_leaf_fractions(self, leaf_fractions: list[tuple[int, float]]) -> str:
        names, predictions = self._formatter.class_names, self._formatter.predictions
        ranked = sorted(leaf_fractions, key=lambda pair: (-pair[1], pair[0]))
        terms = [
            f"{format_percent(fraction)} at leaf {leaf} ({names[predictions[leaf]]})"
            for leaf, fraction in ranked[:_MAX_NAMED_LEAVES]
        ]
        if remaining := [fraction for _, fraction in ranked[_MAX_NAMED_LEAVES:]]:
            terms.append(f"{format_percent(sum(remaining))} at {len(remaining):,} more")
        return f" It ends {join_with_and(terms)}."


def _format_class(class_names: list[str], code: int, probabilities: np.ndarray) -> str:
    return f"{class_names[code]} (probability {format_percent(probabilities[code])})"


def _format_clause(
    feature_name: str, input_text: str | None, trace: _FeatureTrace, predicates: TextArray
) -> str:
    notes = [] if trace.last_step == _NO_STEP else [predicates[trace.last_step].removeprefix("is ")]
    if trace.fallbacks:
        cause = "" if input_text is None else "unlisted, "
        notes.append(f"{cause}so it follows {join_with_and([*trace.fallbacks])}")
    statement = "is missing" if input_text is None else f"= {input_text}"
    suffix = "" if notes == [statement] else f" ({'; '.join(notes)})"
    return f"{feature_name} {statement}{suffix}"
