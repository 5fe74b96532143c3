"""Kernel launches: their number, and the validation of their arguments."""

import sys

import numpy as np
import pytest
from kernel_cases import copy_stats_to_device, make_case_for_criterion
from sklearn.base import clone
from tables import assert_same_model, make_dataset

from exactree import (
    C45Classifier,
    CARTClassifier,
    CHAIDClassifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from exactree.backends.criteria import ENTROPY, GINI, SQUARED_ERROR
from exactree.backends.cuda import CudaBackend
from exactree.backends.cuda.declarations import get_dtype
from exactree.backends.cuda.launch import KernelModule, Struct
from exactree.backends.node_table import NODE_DTYPE
from exactree.model import Predictor


def count_level_operations(device_state, criterion, n_classes, sizes):
    """Return (launches, synchronizations) by backend call. The first call creates the layout."""
    backend, case = CudaBackend(), make_case_for_criterion(criterion, sizes, n_classes)
    entries = backend.to_device(case.sorted_entries)
    stats = copy_stats_to_device(backend, case.stats)
    segments, row_branch = case.segments, backend.xp.zeros(case.n_rows, np.uint8)
    calls = {
        "evaluate_splits": (entries, case.make_params(criterion), stats),
        "sum_segments": (entries, segments, stats),
        "assign_branches": (entries, segments, np.arange(len(segments)) % 2, row_branch),
        "partition": (entries, segments, row_branch, True),
        "partition_columns": (entries, segments, row_branch),
    }
    counts = {}
    for name, arguments in calls.items():
        device_state.reset(0)
        getattr(backend, name)(*arguments)
        counts[name] = (device_state.launch_counts.total(), device_state.n_synchronizations)
    return counts


@pytest.mark.parametrize("sizes", [[40], [6000], [3] * 2000], ids=["small", "large", "many"])
@pytest.mark.parametrize(
    ("criterion", "n_classes", "n_split_launches"),
    [(ENTROPY, 2, 8), (SQUARED_ERROR, 0, 8), (GINI, 26, 7)],
)
def test_launches_and_synchronizations_do_not_depend_on_the_node_count(
    device_state, criterion, n_classes, n_split_launches, sizes
):
    expected = {
        "evaluate_splits": (n_split_launches, 2),
        "sum_segments": (1, 1),
        "assign_branches": (1, 0),
        "partition": (4, 1),
        "partition_columns": (4, 0),
    }
    assert count_level_operations(device_state, criterion, n_classes, sizes) == expected


def count_boosting_operations(device_state, max_depth, n_classes):
    X, y, _ = make_dataset(0, 4000, n_classes)
    device_state.reset(0)
    GradientBoostingClassifier(n_estimators=1, max_depth=max_depth, backend="cuda").fit(X, y)
    counts = device_state.n_synchronizations, device_state.n_uploads
    return np.array([device_state.launch_counts.total(), *counts])


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_boosting_level_synchronizes_once_and_uploads_nothing(device_state, n_classes):
    shallow, deep = (count_boosting_operations(device_state, depth, n_classes) for depth in (1, 2))
    assert (deep - shallow).tolist() == [12, 1, 0]


def count_tree_level(device_state, estimator, n_rows=2000, missing_fraction=0.0, n_classes=2):
    """Return what the third level adds: launches, synchronizations, uploads, and bytes copied."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    X[:, 0] = 0  # the ranges of a split on column 0 would save the next level a layout
    y = X[:, 1] + X[:, 2] + X[:, 3] + rng.normal(size=n_rows)
    y = np.digitize(y, np.linspace(0, 1, n_classes - 1)) if n_classes else y
    X[rng.random(X.shape) < missing_fraction] = np.nan
    counts = []
    for max_depth in (2, 3):
        device_state.reset(0)
        model = estimator.set_params(max_depth=max_depth, backend="cuda").fit(X, y)
        n_bytes = device_state.uploaded_bytes + device_state.downloaded_bytes
        operations = device_state.n_synchronizations, device_state.n_uploads, n_bytes
        counts.append([device_state.launch_counts.total(), *operations])
    assert_same_model(model, clone(estimator).set_params(backend="numpy").fit(X, y))
    return np.diff(counts, axis=0)[0].tolist()


@pytest.mark.parametrize(
    ("estimator", "options", "expected"),
    [
        (DecisionTreeClassifier(max_leaf_nodes=9), {}, [18, 1, 7]),
        (DecisionTreeClassifier(max_leaf_nodes=9), {"n_classes": 3}, [17, 1, 7]),
        (DecisionTreeClassifier(max_leaf_nodes=9), {"missing_fraction": 0.1}, [21, 1, 9]),
        (DecisionTreeClassifier(max_features=3, random_state=0), {}, [18, 1, 7]),
        (DecisionTreeRegressor(max_leaf_nodes=9), {"n_classes": 0}, [18, 1, 7]),
        (CARTClassifier(select="none", max_surrogates=0), {}, [18, 1, 7]),
        (CARTClassifier(select="none"), {}, [27, 3, 12]),
    ],
    ids=["binary", "multiclass", "missing", "sampled", "regression", "cart", "surrogates"],
)
def test_launches_synchronizations_and_uploads_of_a_sorted_level_on_the_host(
    device_state, estimator, options, expected
):
    assert count_tree_level(device_state, estimator, **options)[:3] == expected


@pytest.mark.parametrize(
    ("estimator", "options", "n_launches"),
    [
        (DecisionTreeClassifier(), {}, 14),
        (DecisionTreeClassifier(), {"n_classes": 3}, 14),
        (DecisionTreeClassifier(), {"missing_fraction": 0.1}, 15),
        (DecisionTreeClassifier(class_weight="balanced"), {}, 16),
        (DecisionTreeRegressor(), {"n_classes": 0}, 16),
        (RandomForestClassifier(3, max_features=3), {"n_rows": 1500}, 14),
    ],
    ids=["binary", "multiclass", "missing", "fractional", "regression", "forest"],
)
def test_a_resident_sorted_level_synchronizes_once_and_uploads_nothing(
    device_state, monkeypatch, estimator, options, n_launches
):
    monkeypatch.setattr("exactree.backends.cuda.sorted_frontier.MAX_SUBTREE_ROWS", 0)
    assert count_tree_level(device_state, estimator, **options)[:3] == [n_launches, 1, 0]


def test_the_operations_of_small_subtrees_do_not_depend_on_their_depth(device_state):
    X = np.random.default_rng(0).normal(size=(250, 4))
    counts = []
    for max_depth in (2, None):
        device_state.reset(0)
        forest = RandomForestRegressor(3, max_depth=max_depth, backend="cuda").fit(X, X[:, 0])
        operations = device_state.n_synchronizations, device_state.n_uploads
        counts.append([device_state.launch_counts.total(), *operations])
    assert forest.estimators_[0].get_depth() > 6
    assert device_state.launch_counts["grow_subtrees"] == 1
    assert counts[0] == counts[1]


def test_out_of_bag_outputs_stay_on_the_device_and_are_computed_only_on_request(device_state):
    X = np.random.default_rng(0).normal(size=(1500, 2))

    def count_operations(n_trees, oob_score):
        device_state.reset(0)
        forest = RandomForestClassifier(n_trees, max_depth=1, oob_score=oob_score, backend="cuda")
        forest.fit(X, X.sum(axis=1) > 0)
        n_bytes = device_state.uploaded_bytes + device_state.downloaded_bytes
        return device_state.launch_counts["predict_leaves"], n_bytes

    assert count_operations(2, False)[0] == 0
    n_launches, n_bytes = np.subtract(count_operations(31, True), count_operations(30, True))
    assert n_launches == 1
    assert n_bytes < len(X)


@pytest.mark.parametrize(
    "estimator", [C45Classifier(prune=False), CHAIDClassifier(n_bins=3)], ids=["c45", "chaid"]
)
def test_a_multiway_level_copies_no_per_row_array(device_state, estimator):
    n_rows = 20_000
    n_launches, *_, n_bytes = count_tree_level(device_state, estimator, n_rows, 0.1)
    assert n_launches > 0
    assert n_bytes < n_rows


def count_forest_searches(device_state, monkeypatch, **parameters):
    """Fit 6 trees on a table that is too large for the CPU to grow two in one frontier."""
    X = np.random.default_rng(0).normal(size=(2000, 4))
    y = X.sum(axis=1) > 0
    monkeypatch.setattr("exactree.training.bagging._CELLS_PER_BATCH", X.size)
    forest = RandomForestClassifier(n_estimators=6, max_features=4, max_depth=2, random_state=0)
    device_state.reset(0)
    model = clone(forest).set_params(backend="cuda", **parameters).fit(X, y)
    assert_same_model(model, forest.set_params(backend="numpy").fit(X, y))
    return device_state.launch_counts["evaluate_splits"]


def test_a_forest_searches_all_its_trees_in_one_launch_per_level(device_state, monkeypatch):
    assert count_forest_searches(device_state, monkeypatch) == 2


def test_device_memory_limits_the_trees_in_a_frontier(device_state, monkeypatch):
    free_bytes = 1_600_000  # three trees need 1.5 MB
    monkeypatch.setattr("exactree.training.parallel.get_free_backend_memory", lambda _: free_bytes)
    assert count_forest_searches(device_state, monkeypatch) == 2 * 2


def test_shallow_trees_of_a_large_table_use_histograms(device_state, monkeypatch):
    monkeypatch.setattr("exactree.training.bagging._MIN_GPU_HISTOGRAM_CELLS", 0)
    assert count_forest_searches(device_state, monkeypatch) == 0


def test_the_node_struct_starts_with_the_fields_of_the_node_table():
    """`upload_nodes` assigns by name, but a field of another type would be converted silently."""
    struct = get_dtype("children", "Node")
    assert struct.descr[: len(NODE_DTYPE)] == NODE_DTYPE.descr


def test_ranges_modified_in_place_get_a_new_layout(gpu):
    case = make_case_for_criterion(GINI, [40, 60])
    entries, segments = gpu.to_device(case.sorted_entries), case.segments
    assert gpu.sum_segments(entries, segments, case.stats).sum() == 100
    segments.stop[1] -= 7
    assert gpu.sum_segments(entries, segments, case.stats).sum() == 93


def test_staged_predictions_upload_the_trees_once(device_state):
    X = np.random.default_rng(0).random((60, 2))
    model = GradientBoostingRegressor(n_estimators=5, backend="numpy").fit(X, X[:, 0]).model_
    backend, predictor = CudaBackend(), Predictor(model)
    stages = predictor.staged_predict_raw(backend, backend.to_device(X), 1)
    next(stages)
    device_state.reset(0)
    assert len(list(stages)) == 4
    assert device_state.n_uploads == 4 * 2  # `root` and `first_output`, for each stage


@pytest.mark.parametrize(
    ("make_arguments", "error", "message"),
    [
        (lambda xp, keys, out: (keys, 8), TypeError, "takes 3 arguments"),
        (lambda xp, keys, out: (keys.astype(np.int64), 8, out), TypeError, "must contain u64"),
        (lambda xp, keys, out: (keys[::2], 4, out), TypeError, "contiguous"),
        (lambda xp, keys, out: (keys.get(), 8, out), TypeError, "on the device"),
        (lambda xp, keys, out: (keys, 8.0, out), TypeError, "integer"),
        (lambda xp, keys, out: (keys, np.uint64(2**63), out), OverflowError, None),
    ],
)
def test_invalid_kernel_arguments_are_rejected(device_state, make_arguments, error, message):
    xp = sys.modules["cupy"]
    arguments = make_arguments(xp, xp.zeros(8, np.uint64), xp.zeros(8, np.uint32))
    with pytest.raises(error, match=message):
        KernelModule(xp, "sort").launch("flag_discontinuities", 8, *arguments)
    assert not device_state.launch_counts


def test_invalid_struct_fields_are_rejected(device_state):
    xp = sys.modules["cupy"]
    module = KernelModule(xp, "reduce")
    tiles = module.allocate("WarpTile", 1)
    layout = Struct(segments=tiles, tiles=tiles, n_segments=1, n_tiles=1, n_items=1)
    with pytest.raises(TypeError, match="segments must contain Segment"):
        module.launch("init_warp_tiles", 1, layout, tiles)
    with pytest.raises(TypeError, match="5 fields"):
        module.launch("init_warp_tiles", 1, Struct(tiles=tiles), tiles)


def test_a_chunked_upload_copies_every_row(gpu, monkeypatch):
    monkeypatch.setattr("exactree.backends.cuda.transfer.CHUNK_BYTES", 100)
    host_array = np.arange(700).reshape(7, 100).T
    actual = gpu.to_device(host_array)
    assert actual.flags.c_contiguous
    np.testing.assert_array_equal(actual.get(), host_array)
    assert gpu.to_device(actual) is actual
