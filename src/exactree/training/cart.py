"""Fits CART: grow a tree, estimate the error of each nested subtree, and select one."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from exactree.errors import DataError, ParameterError
from exactree.growth.policy import GrowthConfig
from exactree.growth.sampling import derive_seed, find_only_rows, make_stratified_folds
from exactree.growth.splitters.best import BestGainSplitter
from exactree.growth.splitters.surrogates import STATISTIC_NAMES, SurrogateSplitter
from exactree.growth.weights import Weights
from exactree.model import Model, TreeMetadata
from exactree.model.model import MONOTONIC_DIRECTIONS
from exactree.pruning.cost_complexity import PruningPath, RiskBound, estimate_error, select_subtree
from exactree.pruning.holdout_significance import prune_insignificant_splits
from exactree.pruning.risk import Loss, remove_class_factors
from exactree.training.cart_risk import RiskConfig, compute_prior_factors, to_cost_matrix
from exactree.training.class_weights import (
    apply_class_factors,
    apply_class_weight,
    record_class_fractions,
)
from exactree.training.constraints import get_monotonic_directions
from exactree.training.context import FitContext
from exactree.training.parallel import WorkerPool
from exactree.training.params import CartParams
from exactree.training.tree import (
    CRITERIA,
    create_best_gain_splitter,
    create_stopping_criteria,
    create_target,
    get_search_attributes,
    grow_binary_tree,
)
from exactree.utils.arrays import to_host
from exactree.utils.scalars import is_integer

MIN_ROWS_FOR_THREADS = 50_000  # smaller datasets are cross-validated one fold at a time
_FOLD_STREAM, _TEST_SAMPLE_STREAM = range(2)  # arguments of `derive_seed`


class _Fold(NamedTuple):
    excluded_rows: np.ndarray  # not used to grow the fold's tree
    test_rows: np.ndarray  # used to score it


def fit_cart(context: FitContext, params: CartParams) -> Model:
    input_context = context
    context, risk = _configure_risk(apply_class_weight(context, params.class_weight), params)
    splitter = create_best_gain_splitter(context, params)
    path = _grow_pruning_path(context, params, risk, splitter, min_alpha=None)
    path = path.truncate(params.cp * path.risks[0])

    table = path.compute_table(params.cp)
    alphas = table["cp"] * path.risks[0]  # decreasing: the lowest at which each subtree is optimal
    table |= _compute_test_errors(context, risk, path, alphas)
    if params.is_cross_validated and len(alphas) > 1:
        table |= _compute_cv_errors(context, params, risk, alphas)

    fit_attributes = get_search_attributes(splitter)
    if path.directions is not None:
        fit_attributes[MONOTONIC_DIRECTIONS] = path.directions.astype(np.int32)
    model = context.create_model(
        [path.prune(alphas[_select_table_row(params, table)])],
        metadata=TreeMetadata(statistic_names=STATISTIC_NAMES),
        costs=risk.loss.costs,
        unpruned_tree=path.unclipped_tree,
        fit_attributes=fit_attributes,
    ).with_pruning_table(table)
    if risk.test_rows is None or (params.class_weight is None and params.priors is None):
        return model
    return record_class_fractions(model, input_context.exclude_rows(risk.test_rows))


def _configure_risk(context: FitContext, params: CartParams) -> tuple[FitContext, RiskConfig]:
    """Return `context` without the rows of any test sample, and the risk configuration."""
    weights = context.get_host_weights()
    test_rows = _draw_test_rows(context, params)
    if test_rows is not None:
        context = context.exclude_rows(test_rows)
    costs = to_cost_matrix(params.costs, context.presort.n_classes)
    return context, RiskConfig(
        loss=Loss(is_classifier=params.is_classifier, costs=costs, criterion=params.criterion),
        weights=weights,
        test_rows=test_rows,
        prior_factors=compute_prior_factors(context, params.priors),
        cost_factors=None if costs is None else costs.sum(axis=1),
    )


def _draw_test_rows(context: FitContext, params: CartParams) -> np.ndarray | None:
    """Return the training rows to hold out as the test sample, or None if there are none."""
    if context.validation is not None:
        return None
    if fraction := params.validation_fraction or (1 / 3 if params.significance else None):
        rows = context.draw_holdout_rows(derive_seed(context.seed, _TEST_SAMPLE_STREAM), fraction)
        return rows if len(rows) else None
    if params.cv is None and params.select != "none":
        raise ParameterError(
            f"select={params.select!r} needs cv or a test sample. Set cv or validation_fraction, "
            "pass validation to fit, or set select='none'."
        )
    return None


def _grow_pruning_path(
    context: FitContext,
    params: CartParams,
    risk: RiskConfig,
    base_splitter: BestGainSplitter,
    min_alpha: float | None,
) -> PruningPath:
    """Grow every node that can survive pruning at `min_alpha` (in a fold) or at `params.cp`."""
    # A fold's tree is only scored, so it needs surrogates only if a split can leave a row
    # without a branch.
    presort = context.presort
    needs_surrogates = min_alpha is None or presort.is_categorical.any() or presort.has_missing
    config = GrowthConfig(
        splitter=SurrogateSplitter(
            base_splitter=base_splitter,
            max_surrogates=params.max_surrogates if needs_surrogates else 0,
            weights=Weights.from_array(context.weights),
        ),
        stopping=create_stopping_criteria(context, params),
        can_split=RiskBound(
            loss=risk.loss, class_factors=risk.cost_factors, cp=params.cp, alpha=min_alpha
        ),
        monotonic_directions=get_monotonic_directions(context, params),
    )
    growth_context = replace(context, owns_presort=False)  # the folds reuse the presort
    for factors in (risk.prior_factors, risk.cost_factors):
        if factors is not None:
            growth_context = apply_class_factors(growth_context, factors)
    target = create_target(growth_context, CRITERIA[params.criterion])
    tree = grow_binary_tree(growth_context, params, target, config)
    if risk.cost_factors is not None:
        tree = tree.replace_node_fields(**vars(remove_class_factors(tree.nodes, risk.cost_factors)))
    if params.significance and (holdout := risk.predict_test_sample(context, tree)):
        tree = prune_insignificant_splits(tree, holdout, params.is_classifier, params.significance)
    return PruningPath(tree, risk.loss, config.monotonic_directions)


def _select_table_row(params: CartParams, table: dict[str, np.ndarray]) -> int:
    last_row = len(table["cp"]) - 1
    source = "cv" if params.cv is not None else "test"
    if params.select == "none" or not last_row or f"{source}_error" not in table:
        return last_row
    errors, standard_errors = table[f"{source}_error"], table[f"{source}_standard_error"]
    return select_subtree(errors, standard_errors, params.select)


def _compute_test_errors(
    context: FitContext, risk: RiskConfig, path: PruningPath, alphas: np.ndarray
) -> dict[str, np.ndarray]:
    if (holdout := risk.predict_test_sample(context, path.tree)) is None:
        return {}
    holdout = risk.apply_priors(holdout, holdout.weights.max())
    return _to_error_columns("test", path.compute_loss_sums(holdout, alphas))


def _compute_cv_errors(
    context: FitContext, params: CartParams, risk: RiskConfig, alphas: np.ndarray
) -> dict[str, np.ndarray]:
    max_weight = context.get_host_weights().max()
    # Each subtree is represented by the geometric mean of the range in which it is optimal.
    fold_alphas = np.append(10 * alphas[0], np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]))

    def score_fold(worker_context: FitContext, fold: _Fold) -> np.ndarray | int:
        fold_context = worker_context.exclude_rows(fold.excluded_rows).create_subfit()
        if not fold_context.n_rows:
            return 0
        splitter = create_best_gain_splitter(fold_context, params)
        path = _grow_pruning_path(fold_context, params, risk, splitter, min_alpha=alphas[-1])
        if not is_integer(params.cv):
            # A splitter may separate groups or periods, whose rows must not inform each other.
            worker_context = worker_context.rank_categories_by(fold_context.get_host_weights() > 0)
        holdout = risk.predict_holdout(worker_context, path.tree, fold.test_rows)
        return path.compute_loss_sums(risk.apply_priors(holdout, max_weight), fold_alphas)

    folds = _make_folds(context, params.cv)
    is_large = context.data.n_rows >= MIN_ROWS_FOR_THREADS
    pool = WorkerPool.from_params(context, params, n_trees=len(folds), is_large=is_large)
    loss_sums = np.zeros((5, len(alphas)))  # the shape that `compute_loss_sums` returns
    for n_done, fold_sums in enumerate(pool.map_tasks(score_fold, context, folds), 1):
        context.progress.report(f"{n_done} of {len(folds)} folds", n_done / len(folds))
        loss_sums += fold_sums
    if not loss_sums[0].all():
        raise DataError("No test fold of cv has a row with a positive weight. Use a different cv.")
    return _to_error_columns("cv", loss_sums)


def _make_folds(context: FitContext, cv: Any) -> list[_Fold]:
    """`cv` is a fold count, a scikit-learn splitter, or pairs of training and test indices."""
    has_weight, target = context.get_host_weights() > 0, to_host(context.data.target)
    if is_integer(cv):
        rows = np.flatnonzero(has_weight)
        # Every subtree would misclassify a class's only row. With equal priors that one error
        # dominates the standard error, and "1se" then prunes far too much.
        if not (is_only_row := find_only_rows(target[rows])).all():
            rows = rows[~is_only_row]
        folds = make_stratified_folds(derive_seed(context.seed, _FOLD_STREAM), target[rows], cv)
        return [_Fold(excluded_rows=rows[fold], test_rows=rows[fold]) for fold in folds]
    rows = np.arange(len(target))
    splits = cv.split(rows[:, None], target, context.groups) if hasattr(cv, "split") else cv
    try:
        pairs = [(np.delete(rows, train), rows[test]) for train, test in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise ParameterError(f"cv cannot divide {len(target):,} rows: {error}") from error
    return [
        _Fold(excluded_rows=excluded, test_rows=test[has_weight[test]]) for excluded, test in pairs
    ]


def _to_error_columns(source: str, loss_sums: np.ndarray) -> dict[str, np.ndarray]:
    error, standard_error = estimate_error(loss_sums)
    return {f"{source}_error": error, f"{source}_standard_error": standard_error}
