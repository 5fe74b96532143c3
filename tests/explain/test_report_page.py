"""The report, in headless Chromium and Firefox."""

import re
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from browser import BROWSERS, DEFAULT_SIZE, open_browser
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

import exactree as xt
from exactree.utils.strings import escape_unprintable

SELECTED = '[aria-selected="true"]'
PHONE_SIZE = (360, 740)
LONG_NAME = "customer_average_monthly_outstanding_balance_over_the_last_year"


@pytest.fixture(scope="module", params=BROWSERS)
def browser_page(request):
    with open_browser(request.param) as page:
        yield page


@pytest.fixture
def open_report(browser_page, tmp_path):
    """Open a model's report. The page must raise no error, and request no other URL."""
    paths = []

    def open_page(model, *data, size=DEFAULT_SIZE, **options):
        assert not (paths and browser_page.find_errors())
        paths.append(tmp_path / f"tree-{len(paths)}.html")
        model.report(paths[-1], *data, **options)
        browser_page.open(paths[-1], size)
        return browser_page

    yield open_page
    assert browser_page.find_errors() == []
    assert not re.search("NaN|undefined|null", browser_page.find("main").get_property("innerHTML"))


@cache
def fit_large_tree():
    """Return a fully grown tree of 26 classes, with thousands of leaves at uneven depths."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 16, (3000, 4))
    y = (X[:, 0] + X[:, 1] + rng.integers(0, 5, 3000)) % 26
    return xt.DecisionTreeClassifier(backend="numpy").fit(X, y)


@cache
def fit_long_names():
    """Return (model, X, y), with long names, 10 classes, 40 categories and a surrogate."""
    rng = np.random.default_rng(0)
    number, city = rng.normal(size=1000), rng.integers(0, 40, 1000)
    cities = [f"city {code}" for code in city]
    X = pa.table({LONG_NAME: number, "proxy": number + rng.normal(size=1000) / 3, "city": cities})
    codes = np.where(number > 0, 0, city // 8 + 5 * (rng.random(1000) < 0.2))
    y = [f"a rather long class name {code}" for code in codes]
    return xt.CARTClassifier(select="none", backend="numpy").fit(X, y), X, y


def get_selected_node(page):
    return int(page.find(SELECTED).get_attribute("data-node"))


def get_center(page, selector):
    box = page.get_box(selector)
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def get_properties(page):
    return dict(zip(page.get_texts("#details dt"), page.get_texts("#details dd"), strict=True))


def go_to_node(page, node):
    page.find("#go-to-index").clear()
    page.find("#go-to-index").send_keys(str(node), Keys.ENTER)
    page.wait_for_frames()


class TestEveryModel:
    @pytest.mark.parametrize("browser_page", ["chromium"], indirect=True)
    def test_opens_at_root_and_shows_leaf_rule(self, open_report, fitted):
        page = open_report(*fitted)
        assert get_selected_node(page) == 0
        rule = fitted.model.rules().to_pylist()[-1]
        go_to_node(page, rule["leaf"])
        assert (
            " and ".join(page.map_elements("#rule li", "return element.firstChild.data"))
            == rule["rule"]
        )
        assert page.count("#pruning svg") == fitted.model.model_.is_single_tree
        assert page.get_text(f"{SELECTED} .prediction") in page.get_text("#details h2")

    def test_markup_in_names_is_escaped(self, open_report, markup_model):
        page = open_report(*markup_model)
        page.click("#node-1")
        selectors = "h1 #legend #rule #path #importances #evaluation #curves #confusion #node-0"
        for selector in selectors.split():
            assert escape_unprintable(markup_model.y) in page.get_text(selector)
        assert page.count("img") == 0

    @pytest.mark.parametrize("size", [DEFAULT_SIZE, PHONE_SIZE])
    def test_has_no_accessibility_violations(self, open_report, get_fitted, size):
        for case in (fit_long_names(), get_fitted("huber")):
            page = open_report(*case, size=size)
            go_to_node(page, 4)
            assert page.find_accessibility_violations() == {}


class TestNavigation:
    def test_click_shows_competitor_splits_and_toggle_collapses(self, open_report, get_fitted):
        model = get_fitted("cart").model
        page = open_report(model)
        page.click("#node-1")
        assert page.count("#competitors li") == model.model_.trees[0].nodes.competitors.sizes[1] > 0
        assert page.count("#node-3") == 1
        page.click("#node-1 .toggle")
        assert page.count("#node-3") == 0

    def test_keyboard_navigates_collapses_and_zooms(self, open_report, get_fitted):
        page = open_report(get_fitted("tree").model)
        page.click("#node-0")
        keys = [Keys.RIGHT, Keys.DOWN, Keys.RIGHT, Keys.UP, Keys.LEFT, Keys.HOME]
        assert [page.press_keys(key) or get_selected_node(page) for key in keys] == [
            1,
            2,
            5,
            4,
            1,
            0,
        ]
        page.press_keys(Keys.ENTER)
        assert page.count(".node") == 1
        width = page.get_box(SELECTED)["width"]
        page.press_keys("+")
        assert page.get_box(SELECTED)["width"] == pytest.approx(width * 1.25, abs=0.1)
        page.press_keys("*", Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT)
        assert page.count("#path button") == 5

    def test_arrow_keys_work_after_using_the_toolbar(self, open_report, get_fitted):
        page = open_report(get_fitted("tree").model)
        for button in ("#expand", "#zoom-in", "#zoom-out", "#fit", "#actual-size", "#collapse"):
            page.click(button)
            page.press_keys(Keys.HOME, Keys.RIGHT, Keys.DOWN)
            assert get_selected_node(page) == 2, button
            page.press_keys(Keys.LEFT)
        page.find("#zoom-in").send_keys(Keys.ENTER, Keys.RIGHT)
        assert get_selected_node(page) == 1

    def test_panel_scrolls_to_its_top_for_a_new_node(self, open_report):
        page = open_report(fit_long_names()[0], size=(1280, 600))
        assert page.map_elements("#details", "element.scrollTop = 99; return element.scrollTop")[0]
        page.click("#node-1")
        assert page.has_overflow("#details")
        assert page.find("#details").get_property("scrollTop") == 0


class TestLargeTree:
    def test_expand_all_fits_the_whole_tree_and_a_click_selects(self, open_report):
        page = open_report(fit_large_tree())
        page.click("#expand")
        assert not page.has_overflow("#tree")
        assert page.is_unclipped("#scene .marks")
        assert page.get_box("#scene .edges")["height"] > 0.95 * page.get_box("#tree")["height"]
        page.click("#viewport", -50, 100)
        _, y = get_center(page, "#tree")
        assert get_center(page, SELECTED)[1] == pytest.approx(y + 100, abs=15)
        assert page.count("#path button") > 3
        page.click("#actual-size")
        assert page.has_overflow("#tree")
        page.click("#fit")
        assert not page.has_overflow("#tree")

    def test_zoom_is_anchored_on_the_selection(self, open_report):
        model = fit_large_tree()
        page = open_report(model)
        page.click("#expand")
        go_to_node(page, model.tree_.node_count // 2)
        center = get_center(page, SELECTED)
        for button in ("#zoom-out", "#zoom-out", "#zoom-in", "#actual-size"):
            page.click(button)
            assert get_center(page, SELECTED) == pytest.approx(center, abs=3)
        for key in "-" * 8 + "+" * 10:
            page.press_keys(key)
            assert page.is_unclipped(SELECTED)

    def test_path_leads_back_to_the_root(self, open_report):
        model = fit_large_tree()
        page, tree = open_report(model), model.model_.trees[0]
        go_to_node(page, len(tree) - 1)
        path = tree.compute_paths(np.array([len(tree) - 1]))[0].tolist()
        assert page.map_elements("#path button", "return +element.dataset.node") == path
        for node in (path[-2], 0):
            button = f'#path [data-node="{node}"]'
            assert page.is_unclipped(button)
            page.click(button)
            assert get_selected_node(page) == node
            assert page.is_unclipped(SELECTED)

    def test_overview_moves_the_view_and_ancestors_stay_in_it(self, open_report):
        page = open_report(fit_large_tree())
        page.click("#expand")
        page.click("#actual-size")
        page.click("#overview", -38, 200)
        expected_y = get_center(page, "#overview")[1] + 200
        assert get_center(page, "#overview-window")[1] == pytest.approx(expected_y, abs=3)
        assert page.is_unclipped("#node-0")
        assert set(page.map_elements(".node", "return element.ariaLevel")) >= {"1", "2", "3", "4"}

    def test_elements_exist_only_for_the_viewport(self, open_report):
        X = np.arange(1 << 15, dtype=np.float32)[:, None]
        model = xt.DecisionTreeRegressor().fit(X, X[:, 0])
        page = open_report(model)
        page.click("#expand")
        assert page.count("#explorer *") < 300
        go_to_node(page, model.tree_.node_count - 1)
        assert page.is_unclipped(SELECTED)
        assert 4 < page.count(".node") < 40
        assert page.get_text("#rule").startswith("x0 >= 32766.5")

    def test_deep_chain_fits(self, open_report, deep_chain):
        page = open_report(deep_chain.model)
        go_to_node(page, 2398)
        assert page.is_unclipped("#node-2398")
        page.click("#fit")
        assert not page.has_overflow("#tree")


class TestEnsembles:
    def test_boosted_leaf_adds_a_step_to_the_base(self, open_report):
        X, y = [[0], [0], [1], [1], [1]], [88.5, 88.6, 127.1, 127.2, 127.1]
        page = open_report(xt.GradientBoostingRegressor(n_estimators=2).fit(X, y))
        assert page.get_text("#details h2") == "adds 0 to a base of 111.7"
        page.click("#node-1")
        assert page.get_text("#details h2") == "adds -2.32 to a base of 111.7"
        assert page.get_text("#node-1 .prediction") == "-2.32"
        assert "learning rate of 0.1" in page.get_text("#tree-note")

    def test_forest_explains_bootstrap_counts(self, open_report, get_fitted):
        model = get_fitted("regression_forest").model
        page, root = open_report(model), model.model_.trees[0].nodes
        assert "bootstrap sample" in page.get_text("#tree-note")
        properties = get_properties(page)
        assert (properties["Distinct rows"], properties["Weighted count"]) == (
            str(root.n_rows[0]),
            "200",
        )

    def test_adaboost_explains_tree_weights(self, open_report, get_fitted):
        model = get_fitted("samme").model
        page, weights = open_report(model, tree=2), model.estimator_weights_
        assert page.get_text("#details h2").endswith(f"with a weight of {weights[2]:.3g}")
        assert f"{weights[2] / weights.sum():.1%} of the total" in page.get_text("#tree-note")

    def test_omitted_trees_are_stated(self, open_report, get_fitted, monkeypatch):
        model = get_fitted("boosting").model
        assert open_report(model).get_texts("#omitted-note") == []
        monkeypatch.setattr("exactree.explain.report.payload._MAX_NODES", 31)
        note = open_report(model, tree=1).get_text("#omitted-note")
        assert "trees 1 to 2 of the 6" in note
        assert "--tree 3" in note

    def test_picker_matches_the_diagram_after_back(self, open_report, get_fitted):
        model = get_fitted("boosting").model
        page = open_report(model, tree=1)
        first_label = page.get_text("#node-1 .label")
        Select(page.find("#tree-select")).select_by_index(4)
        label = page.get_text("#node-1 .label")
        assert model.export_text(1, tree=5).splitlines()[1][3:].startswith(label)
        assert label != first_label
        open_report(get_fitted("tree").model)
        for navigate in (page.driver.back, page.driver.refresh):
            navigate()
            page.wait_for_frames()
            assert Select(page.find("#tree-select")).first_selected_option.text.startswith("Tree 5")
            assert page.get_text("#node-1 .label") == label


class TestLayout:
    @pytest.mark.parametrize("width", [360, 390])
    def test_nothing_is_cut_off_on_a_phone(self, open_report, width):
        _, X, y = fit_long_names()
        model = xt.GradientBoostingClassifier(n_estimators=1, backend="numpy").fit(X, y)
        page = open_report(model, X, y, np.full(len(y), 12345.6), size=(width, 740))
        for selector in ("#node-0", "#node-1", "#node-2", ".toggle", "#toolbar > :not([hidden])"):
            assert page.is_unclipped(selector), selector
        assert page.is_unclipped("table:not([hidden]), .plot, #class-select")
        assert not page.has_overflow("#charts .panel")
        assert page.map_elements("html", "return element.scrollWidth <= element.clientWidth")[0]

    def test_confusion_matrix_becomes_a_list_only_where_it_is_too_wide(self, open_report):
        _, _, y = case = fit_long_names()
        page, n_first = open_report(*case, size=(1280, 800)), y.count(y[0])
        assert page.is_unclipped(".matrix th, .matrix td")
        assert not page.has_overflow("#confusion, #confusion div")
        (row,) = (row for row in page.get_rows("#confusion") if row[0] == y[0])
        assert (len(row), sum(map(int, row[1:]))) == (11, n_first)
        page.resize(*PHONE_SIZE)
        assert page.get_rows("#confusion")[0] == ["Actual", "Predicted"]
        assert sum(map(int, page.get_texts(".list b"))) == len(y)
        assert page.is_unclipped(".list th, .list span")

    @pytest.mark.parametrize("size", [DEFAULT_SIZE, PHONE_SIZE])
    def test_long_names_hide_neither_threshold_nor_row_count(self, open_report, size):
        page = open_report(fit_long_names()[0], size=size)
        assert page.has_overflow("#node-1 .name")
        assert page.is_unclipped("#node-1 .predicate")
        assert not page.has_overflow("#node-1 .predicate, #node-1 .line, #node-2 .line")
        assert page.get_box("#node-1 .rows")["bottom"] < page.get_box("#node-1")["bottom"]
        tooltip = page.find("#node-1").get_attribute("title")
        assert tooltip.startswith(f"{LONG_NAME} {page.get_text('#node-1 .predicate')}\n")
        assert tooltip.endswith(page.get_text("#node-1 .rows"))

    def test_empty_sections_are_absent(self, open_report, single_leaf, get_fitted):
        assert open_report(single_leaf.model).get_texts("#charts h2, #details h3") == []
        page = open_report(get_fitted("forest").model)
        assert page.get_texts("#charts h2, #details h3") == ["Split", "Importances"]
        open_report(*single_leaf)


class TestText:
    def test_long_category_list_can_be_read_in_full(self, open_report):
        X = pa.table({"city": [f"city {code}" for code in range(60)] * 2})
        model = xt.DecisionTreeRegressor().fit(X, [code % 3 * 1.0 for code in range(120)])
        page = open_report(model)
        for rule in model.rules().to_pylist():
            go_to_node(page, rule["leaf"])
            page.click("#rule summary")
            (condition,) = rule["conditions"]
            expected = condition["levels"] or condition["except_levels"]
            assert (len(expected), page.get_text("#rule details p")) == (20, ", ".join(expected))

    def test_rounded_threshold_is_marked_and_its_exact_value_is_available(self, open_report):
        page = open_report(xt.DecisionTreeClassifier().fit({"x": [0.3228, 0.32285]}, [0, 1]))
        page.click("#node-1")
        page.click("#exact-thresholds summary")
        assert page.get_text("#node-1 .label") == "x < ~0.322825"
        assert page.get_text("#exact-thresholds li") == "x < 0.32282500000000003"

    def test_importances_mention_surrogates_only_if_there_are_any(self, open_report, get_fitted):
        assert "Surrogate" in open_report(fit_long_names()[0]).get_text("#importances")
        assert "Surrogate" not in open_report(get_fitted("tree").model).get_text("#importances")


class TestNumbers:
    def test_pruning_axis_of_a_target_in_dollars_is_legible(self, open_report):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(300, 1))
        y = 2e5 + 5e4 * X[:, 0] + 2e4 * rng.normal(size=300)
        page = open_report(xt.CARTRegressor().fit(X, y), X, y)
        assert page.count("#pruning .band") == 2
        assert {"1B", "2B"} <= set(page.get_texts("#pruning .y-tick"))
        assert page.is_unclipped(".plot text")
        page.click("#node-1")
        prediction = page.get_text("#node-1 .prediction")
        assert re.fullmatch(r"1\d\d,\d\d\d", prediction)
        assert page.get_text("#details h2") == f"predicts {prediction}"

    def test_panel_lists_a_predicted_class_that_has_no_color(self, open_report):
        y = np.append(np.arange(11).repeat(5), [11, 11, 11])
        page = open_report(xt.DecisionTreeClassifier(max_depth=1).fit((y == 11)[:, None] * 1, y))
        assert page.get_texts("#details .legend > span")[-1] == "the rest 22.4%"
        page.click("#node-2")
        assert page.get_texts("#details .legend > span") == ["11 100.0%"]

    def test_tiny_fraction_is_not_zero_in_box_or_panel(self, open_report):
        y = np.where(np.arange(20_000) < 5, "bad", "good")
        page = open_report(xt.DecisionTreeClassifier().fit(np.zeros((20_000, 1)), y))
        assert page.get_texts("#details .legend > span") == ["good 99.975%", "bad 0.025%"]
        assert page.get_text("#node-0 .purity") == "99.975%"
        assert "weight" not in page.get_text("#explorer").lower()

    def test_weighted_figures_are_labeled(self, open_report):
        X, y, weights = [[0], [0], [0], [1]], ["a", "a", "b", "b"], [1, 1, 6, 2.5]
        page = open_report(xt.DecisionTreeClassifier().fit(X, y, weights), X, y, weights)
        assert "81.0%by weight4 rows" in page.get_text("#node-0")
        assert get_properties(page)["Weighted count"] == "10.5"
        assert page.get_rows("#classes")[0][1] == "Weight"
        assert "The weight of each actual class" in page.get_text("#confusion")


class TestEvaluation:
    def test_classifier_has_metrics_and_four_curves(self, open_report, get_fitted):
        model, X, y = get_fitted("cart")
        page, evaluation = open_report(model, X, y), model.evaluate(X, y)
        rows = {name: values for name, *values in page.get_rows("#evaluation")}
        assert rows["ROC AUC (macro)"] == [f"{evaluation.roc_auc:.4f}", "0.5000"]
        assert rows["Accuracy"][0] == f"{evaluation.score:.2%}"
        assert page.map_elements("figure:has(.curve)", "return element.id") == [
            *("roc", "precision-recall", "calibration", "gains")
        ]
        for row in evaluation.by_class.to_pylist():
            Select(page.find("#class-select")).select_by_visible_text(row["class"])
            assert f"AUC {row['roc_auc']:.4f}" in page.get_text("#roc")
            (points,) = page.map_elements(
                "#roc .curve", "return [...element.points].map(p => [p.x, p.y])"
            )
            x, y = (
                (values - values[0]) / (values[-1] - values[0]) for values in np.transpose(points)
            )
            assert np.trapezoid(y, x) == pytest.approx(row["roc_auc"], abs=1e-3)

    def test_perfect_regressor_has_its_density_on_the_diagonal(self, open_report):
        X = np.arange(10.0)[:, None]
        page = open_report(xt.DecisionTreeRegressor().fit(X, X[:, 0]), X, X[:, 0])
        assert ["RMSE", "0", "2.87228"] in page.get_rows("#evaluation")
        cells = page.map_elements(
            ".cell", "return [element.x.baseVal.value, element.y.baseVal.value]"
        )
        assert len(cells) == 10
        assert np.corrcoef(np.transpose(cells))[0, 1] == pytest.approx(-1)

    def test_confusion_matrix_has_row_for_unseen_class(self, open_report):
        model = xt.DecisionTreeClassifier().fit([[0], [1]], ["a", "b"])
        rows = open_report(model, [[0], [1], [1]], ["a", "b", "c"]).get_rows("#confusion")
        assert rows == [
            ["Actual", "a", "b"],
            ["a", "1", "0"],
            ["b", "0", "1"],
            ["(unseen)", "0", "1"],
        ]

    def test_many_classes_list_top_misclassifications(self, open_report):
        X, y = np.arange(20)[:, None], np.arange(20)
        page = open_report(xt.DecisionTreeClassifier().fit(X, y), X, np.roll(y, 1), y + 1.0)
        rows = page.get_rows("#misclassifications")
        assert (len(rows), rows[1]) == (1 + 12, ["18", "19", "20"])
