"""`Predictor`'s arithmetic from leaf values to predictions, as a graph with identical rounding.

The last bit decides between classes that tie in exact arithmetic, so no operation may be reordered.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from exactree.backends.elementary import EXP_SERIES, LN2, LN2_HIGH, LN2_LOW
from exactree.errors import ExportError
from exactree.export.expression import (
    Op,
    Term,
    apply_op,
    reduce_terms,
    round_term,
    sum_terms,
    to_term,
)
from exactree.model import AggregationRule, Model
from exactree.model.fractional_instances import ACCUMULATOR_SCALE, PROBABILITY_SCALE
from exactree.model.model import encode_votes

# Prefix sums continue from a shared term once per block, as SQL needs a stage for each such term.
_PREFIX_BLOCK_SIZE = 16


class PredictionFormula(NamedTuple):
    prediction: Term  # a class code, or the regression value
    outputs: list[Term]  # each class's probability, or the regression value


def build_prediction_formula(model: Model) -> PredictionFormula:
    if model.is_single_tree:
        outputs = _build_tree_outputs(model, 0)
        if not model.metadata.has_fractional_instances:
            prediction = _build_leaf_value(0, model.to_predictions(model.trees[0].nodes.value))
            return PredictionFormula(prediction=prediction, outputs=outputs)
    elif model.aggregation.rule is AggregationRule.MEDIAN:
        outputs = [_build_weighted_median(model)]
    else:
        outputs = _apply_inverse_link(model, _build_raw_predictions(model))
    if model.schema.offset is not None:  # SQL's MIN and MAX would otherwise hide a missing offset
        outputs = [output + Term(op=Op.OFFSET) * 0 for output in outputs]
    costs = None if model.aggregation.rule is AggregationRule.VOTE else model.costs
    prediction = _select_class(outputs, costs) if model.is_classifier else outputs[0]
    return PredictionFormula(prediction=prediction, outputs=outputs)


def _build_leaf_value(tree_index: int, node_values: np.ndarray) -> Term:
    return Term(op=Op.LEAF_VALUE, attribute=(tree_index, node_values.astype(np.float64)))


def _build_lookup(index: Term, table: np.ndarray) -> Term:
    return Term(op=Op.LOOKUP, arguments=(index,), attribute=table)


def _build_tree_outputs(model: Model, tree_index: int) -> list[Term]:
    value = model.trees[tree_index].nodes.value
    if not model.metadata.has_fractional_instances:
        return [_build_leaf_value(tree_index, column) for column in value.T]
    sums = [
        Term(op=Op.FRACTIONAL_SUM, attribute=(tree_index, code)) for code in range(value.shape[1])
    ]
    ratio = PROBABILITY_SCALE / ACCUMULATOR_SCALE
    return [round_term(class_sum * ratio) * (1 / PROBABILITY_SCALE) for class_sum in sums]


def _select_class(outputs: list[Term], costs: np.ndarray | None) -> Term:
    if costs is None:
        return apply_op(Op.INDEX_OF, reduce_terms(Op.MAX, outputs), *outputs)
    risks = [sum_terms([*map(Term.__mul__, outputs, column)]) for column in costs.T]
    return apply_op(Op.INDEX_OF, reduce_terms(Op.MIN, risks), *risks)


def _build_raw_predictions(model: Model) -> list[Term]:
    aggregation = model.aggregation
    by_tree = [_build_weighted_outputs(model, index) for index in range(len(model.trees))]
    if aggregation.rule is not AggregationRule.SUM:
        return [sum_terms(terms) / model.compute_divisor() for terms in zip(*by_tree, strict=True)]
    updates, stride = [outputs[0] for outputs in by_tree], aggregation.trees_per_stage
    offsets = [] if model.schema.offset is None else [Term(op=Op.OFFSET)]
    if offsets and stride > 1:
        raise ExportError(
            "The model has an offset for each class, which cannot be exported. Fit without offset "
            "or init."
        )
    return [
        sum_terms([to_term(base_score), *offsets, *updates[output::stride]])
        for output, base_score in enumerate(aggregation.base_score)
    ]


def _build_weighted_outputs(model: Model, tree_index: int) -> list[Term]:
    if not model.metadata.has_fractional_instances:
        node_outputs = model.compute_weighted_outputs(tree_index)
        return [_build_leaf_value(tree_index, column) for column in node_outputs.T]
    weight, outputs = model.scaled_tree_weights[tree_index], _build_tree_outputs(model, tree_index)
    if model.aggregation.rule is not AggregationRule.VOTE:
        return [output * weight for output in outputs]
    predicted_class, n_classes = _select_class(outputs, model.costs), len(outputs)
    tables = encode_votes(np.arange(n_classes), n_classes).T * weight
    return [_build_lookup(predicted_class, table) for table in tables]


def _apply_inverse_link(model: Model, raw_predictions: list[Term]) -> list[Term]:
    if model.aggregation.has_log_link:
        return [*map(_build_exp, raw_predictions)]
    if not model.is_classifier or model.aggregation.rule is AggregationRule.MEAN:
        return raw_predictions
    if model.aggregation.rule is AggregationRule.SUM:
        return _build_softmax(raw_predictions)
    if len(raw_predictions) == 1:
        return [to_term(1)]
    return _build_softmax([vote / (len(raw_predictions) - 1) for vote in raw_predictions])


def _build_softmax(logits: list[Term]) -> list[Term]:
    if len(logits) == 1:
        odds = _build_exp(logits[0])
        first = to_term(1) / (odds + 1)
        return [first, odds * first]
    maximum = reduce_terms(Op.MAX, logits)
    exponentials = [_build_exp(logit - maximum) for logit in logits]
    total = sum_terms(exponentials)
    return [exponential / total for exponential in exponentials]


def _build_exp(x: Term) -> Term:
    x = apply_op(Op.MIN, apply_op(Op.MAX, x, -700), 700)
    exponent = round_term(x * (1 / LN2))
    remainder = x - exponent * LN2_HIGH - exponent * LN2_LOW
    series = remainder * EXP_SERIES[0]
    for coefficient in EXP_SERIES[1:-1]:
        series = (series + coefficient) * remainder
    return (series + 1) * apply_op(Op.POWER, 2, exponent)


def _build_weighted_median(model: Model) -> Term:
    """Sort the trees with a sorting network on the ranks of their values, since ranks never tie."""
    values = np.concatenate([tree.nodes.value[:, 0] for tree in model.trees])
    order = np.argsort(values, kind="stable")
    node_ranks = np.split(np.argsort(order), model.root_indices[1:])
    ranks = [_build_leaf_value(index, tree_ranks) for index, tree_ranks in enumerate(node_ranks)]
    weights = [*map(to_term, model.aggregation.tree_weights)]
    for low, high in _iter_comparators(len(ranks)):
        keys, payloads = (ranks[low], ranks[high]), (weights[low], weights[high])
        ranks[low], ranks[high] = apply_op(Op.MIN, *keys), apply_op(Op.MAX, *keys)
        weights[low] = apply_op(Op.IF_LESS, *keys, *payloads)
        weights[high] = apply_op(Op.IF_LESS, *keys, *payloads[::-1])
    prefix_sums = _build_prefix_sums(weights)
    half = prefix_sums[-1] / 2
    candidates = [
        apply_op(Op.IF_LESS, prefix_sum, half, len(values), rank)
        for prefix_sum, rank in zip(prefix_sums, ranks, strict=True)
    ]
    return _build_lookup(reduce_terms(Op.MIN, candidates), values[order])


def _iter_comparators(n_items: int) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of Batcher's merge exchange sorting network, in order."""
    bits = [1 << bit for bit in reversed(range((n_items - 1).bit_length()))]
    for bit in bits:
        passes = [(bit, 0), *((higher - bit, bit) for higher in bits if higher > bit)]
        for distance, required_bit in passes:
            for low in range(n_items - distance):
                if low & bit == required_bit:
                    yield low, low + distance


def _build_prefix_sums(terms: Sequence[Term]) -> list[Term]:
    sums: list[Term] = []
    for last in range(len(terms)):
        first = last - last % _PREFIX_BLOCK_SIZE
        sums.append(sum_terms([*sums[:first][-1:], *terms[first : last + 1]]))
    return sums
