"""Dispatches from a single-tree parameter record to its fitting procedure."""

from collections.abc import Callable
from typing import Any

from exactree.model import Model
from exactree.training.c45 import fit_c45
from exactree.training.cart import fit_cart
from exactree.training.context import FitContext
from exactree.training.decision_tree import fit_aid, fit_decision_tree, fit_decision_trees
from exactree.training.multiway import fit_chaid, fit_id3
from exactree.training.params import (
    AidParams,
    C45Params,
    CartParams,
    ChaidParams,
    DecisionTreeParams,
    ID3Params,
    MethodParams,
)

_PROCEDURES: dict[type[MethodParams], Callable[[FitContext, Any], Model]] = {
    DecisionTreeParams: fit_decision_tree,
    CartParams: fit_cart,
    AidParams: fit_aid,
    ID3Params: fit_id3,
    C45Params: fit_c45,
    ChaidParams: fit_chaid,
}


def fit_single_tree(context: FitContext, params: MethodParams) -> Model:
    return _PROCEDURES[type(params)](context, params)


def fit_tree_batch(contexts: list[FitContext], params: MethodParams) -> list[Model]:
    """Fit one tree per context. Only decision trees can share a frontier."""
    if isinstance(params, DecisionTreeParams):
        return fit_decision_trees(contexts, params)
    return [fit_single_tree(context, params) for context in contexts]
