"""Forces the trees of an ensemble to use one strategy of split search."""

from contextlib import contextmanager
from unittest.mock import patch

from tables import make_decision_tree

import exactree as xt
from exactree.backends.numba import local_growth
from exactree.growth.partitioners.histogram import HistogramPlan
from exactree.training.histogram_plan import get_binned_features


def make_single_tree_ensemble(criterion, backend, **parameters):
    ensemble_type = xt.BaggingRegressor if criterion == "squared_error" else xt.BaggingClassifier
    tree = make_decision_tree(criterion, **parameters)
    return ensemble_type(estimator=tree, n_estimators=1, bootstrap=False, backend=backend)


def _disable_local_histograms():
    return patch("exactree.training.local_plan.is_faster", return_value=False)


@contextmanager
def force_sorted_segments():
    with (
        patch("exactree.training.tree.plan_histograms", return_value=None),
        _disable_local_histograms(),
    ):
        yield


@contextmanager
def force_local_histograms():
    grow = patch.object(local_growth, "grow_subtrees", side_effect=local_growth.grow_subtrees)
    with patch("exactree.training.local_plan.is_faster", return_value=True), grow as kernel:
        yield
    assert kernel.called


@contextmanager
def force_histograms(n_bins, max_leaves=256):
    """A tree switches to sorted segments once it has more than `max_leaves` leaves."""

    def plan_histograms(context, params, stats, successor_type, n_trees):
        assert stats.n_classes <= 2
        features = get_binned_features(context.presort, n_bins)
        if 2 ** (params.max_depth or 32) <= max_leaves:
            return HistogramPlan(features, max_leaves, None, max_trees=min(n_trees, 3))
        return HistogramPlan(features, max_leaves, successor_type)

    with (
        patch("exactree.training.tree.plan_histograms", side_effect=plan_histograms) as planner,
        patch("exactree.training.decision_tree._can_grow_as_batch", return_value=False),
        _disable_local_histograms(),
        patch("exactree.backends.binning.MAX_VALUES_PER_BIN", 1),  # so that ties are scanned too
    ):
        yield
    assert planner.called
