"""The values of split profiles and pruning series, and their plots."""

import datetime
import subprocess
import sys
from itertools import combinations

import matplotlib
import numpy as np
import pyarrow as pa
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.stats import entropy
from tables import make_dataset

import exactree as xt
from exactree.explain.pruning_curve import compute_pruning_curve
from exactree.explain.rows import LabeledData


@pytest.fixture(autouse=True)
def _use_headless_backend():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_profile_gain_matches_worked_example():
    X, y = pa.table({"x": [8.5] * 9 + [8.7] * 12}), [*"bbbbbbbyy", *"bbbbyyyyyyyy"]
    profile = xt.DecisionTreeClassifier().fit(X, y).split_profile(X, y, feature="x")
    (row,) = profile.table.to_pylist()
    assert (profile.best_threshold, row["left_rows"], row["right_rows"]) == ("8.6", 9, 12)
    assert (row["gain"], row["left_share_b"]) == pytest.approx((0.146107, 7 / 9), abs=1e-6)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_every_candidate_gain_matches_definition(n_classes):
    X, y, weights = make_dataset(3, 200, n_classes, "integer")
    estimator_class = xt.DecisionTreeClassifier if n_classes else xt.DecisionTreeRegressor
    model = estimator_class(max_depth=3).fit(X, y, weights)
    profile = model.split_profile(X, y, weights, feature="narrow", node=2)
    x = X["narrow"].to_numpy()
    is_in_node = (
        model.decision_path(X)[:, 2].toarray().ravel().astype(bool) & ~np.isnan(x) & (weights > 0)
    )

    def compute_weighted_impurity(rows):
        if n_classes:
            return weights[rows].sum() * entropy(np.bincount(y[rows], weights[rows]), base=2)
        return weights[rows] @ (y[rows] - np.average(y[rows], weights=weights[rows])) ** 2

    thresholds = profile.table["threshold"].to_numpy()
    gains = [
        compute_weighted_impurity(is_in_node)
        - compute_weighted_impurity(is_in_node & (x < threshold))
        - compute_weighted_impurity(is_in_node & (x >= threshold))
        for threshold in thresholds
    ]
    assert len(thresholds) == len(np.unique(x[is_in_node])) - 1
    assert_allclose(profile.gain, np.array(gains) / weights[is_in_node].sum(), atol=1e-12)


def test_best_threshold_equals_tree_split():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 99, (300, 3)) + 2**60
    y = (X - 2**60).sum(axis=1) + rng.normal(size=300) * 20 > 150
    model = xt.DecisionTreeClassifier(criterion="entropy", max_depth=2).fit(X, y)
    for node in range(3):
        profile = model.split_profile(X, y, feature=int(model.tree_.feature[node]), node=node)
        assert f"{profile.feature.name} < {profile.best_threshold}" in model.export_text()


def test_fractional_instance_is_weighted_by_its_fraction():
    X = pa.table({"a": [0] * 6 + [1] * 2 + [None], "b": [1, 2] * 4 + [1]})
    y = [0] * 6 + [1] * 2 + [0]
    profile = xt.C45Classifier().fit(X, y).split_profile(X, y, feature="b", node=1)
    assert profile.table["left_weight"].to_pylist() == pytest.approx([3.75])


def test_date_feature_has_date_thresholds():
    X = pa.table({"day": [datetime.date(2024, 3, day) for day in (1, 2, 6)], "y": [0, 0, 1]})
    profile = xt.DecisionTreeClassifier().fit(X, "y").split_profile(X.to_reader(), feature="day")
    assert [day.day for day in profile.table["threshold"].to_pylist()] == [2, 4]
    assert profile.plot().axes[3].get_legend().get_texts()[0].get_text().endswith("2024-03-04")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feature": "level"}, "categories"),
        ({"feature": "smoth"}, "Did you mean"),
        ({"feature": "tied", "node": 999}, "from 0 to"),
    ],
)
def test_invalid_profile_arguments_raise(get_fitted, arguments, message):
    model, X, y = get_fitted("tree")
    with pytest.raises(xt.ExactreeError, match=message):
        model.split_profile(X, y, **arguments)


@pytest.mark.parametrize(("name", "feature"), [("c45", "wide"), ("huber", "smooth")])
def test_profile_plot_has_four_panels_and_marks_maximum(get_fitted, name, feature):
    model, X, y = get_fitted(name)
    profile = model.split_profile(X, y, feature=feature)
    figure = profile.plot()
    assert len(figure.axes) == 4
    assert [profile.gain.max()] in [[*line.get_ydata()] for line in figure.axes[3].lines]


def test_pruning_curve_points_equal_subtree_errors(get_fitted):
    model, X, y = get_fitted("cart_regressor")
    curve = compute_pruning_curve(
        model.model_, LabeledData(X=X[:150], y=y[:150], sample_weight=None)
    )
    results = [model.prune(row).evaluate(X[:150], y[:150]) for row in range(len(curve.n_leaves))]
    assert_allclose(curve.series[-1].error, [result.error for result in results])
    assert_allclose(curve.series[-1].standard_error, [result.standard_error for result in results])


@pytest.mark.parametrize("name", ["tree", "aid", "id3", "chaid"])
def test_curve_without_pruning_table_ends_at_tree_error(get_fitted, name):
    model, X, y = get_fitted(name)
    training, held_out = compute_pruning_curve(
        model.model_, LabeledData(X=X, y=y, sample_weight=None)
    ).series
    assert_allclose(training.error, held_out.error)
    assert training.error[-1] == pytest.approx(model.evaluate(X, y).error)


def test_plots_show_model_values(get_fitted):
    model = get_fitted("cart").model
    widths = [bar.get_width() for bar in model.plot_importances().axes[0].patches]
    assert_allclose(widths, sorted(model.feature_importances_)[::-1])
    (axes,) = model.plot_pruning().axes
    assert_allclose(axes.lines[1].get_ydata(), model.pruning_table_["cv_error"])
    assert len(axes.collections) == 1  # the band
    with pytest.raises(xt.ParameterError, match="ensemble"):
        get_fitted("forest").model.plot_pruning()


def test_tree_plot_texts_do_not_overlap_or_overflow():
    X, y, _ = make_dataset(0, 1000, 3, n_categories=20)
    figure = xt.DecisionTreeClassifier(max_leaf_nodes=30).fit(X, y).plot_tree()
    boxes = [text.get_window_extent().padded(-1.5) for text in figure.axes[0].texts]
    assert len(boxes) > 2 * 59
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.max) for box in boxes)


def test_dollar_signs_are_not_parsed_as_mathtext(markup_model):
    model, X, y = markup_model
    profile = model.split_profile(X, feature=f"{y}1")
    for figure in (model.plot_tree(), model.plot_importances(), profile.plot()):
        figure.draw_without_rendering()  # `$\bad$` would raise
        texts = [text for text in figure.findobj(matplotlib.text.Text) if "<" in text.get_text()]
        assert texts


def test_only_plots_require_matplotlib(tmp_path):
    code = (
        "import sys; sys.modules['matplotlib'] = None; import exactree\n"
        "model = exactree.DecisionTreeClassifier().fit([[0], [1]], [0, 1])\n"
        "model.report('tree.html'); model.to_svg(); model.plot_tree()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "pip install '.[plot]'" in result.stderr.splitlines()[-1]
    assert (tmp_path / "tree.html").exists()
