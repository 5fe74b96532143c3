"""Text, rules, JSON, DOT and SVG are consistent with the model's predictions."""

import datetime
import html
import json
import re
import subprocess
from decimal import Decimal
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from external_programs import require_program

import exactree as xt
from exactree.utils.strings import escape_unprintable

SVG_TEXT = "{http://www.w3.org/2000/svg}text"


def get_svg_texts(svg):
    return [element.text or "" for element in ElementTree.fromstring(svg).iter(SVG_TEXT)]


def count_svg_nodes(svg):
    return sum(" · " in text for text in get_svg_texts(svg))


def parse_number(text, arrow_type):
    """Parse a float to the nearest float64, and any other type exactly."""
    return float(text) if pa.types.is_floating(arrow_type) else Fraction(text)


def satisfies_condition(value, condition, arrow_type, is_high_inclusive):
    if value is None:
        return condition["missing"] != "never"
    if condition["text"].endswith("is missing"):
        return False
    if condition["levels"] is not None:
        return str(value) in condition["levels"]
    if condition["except_levels"] is not None:
        return str(value) not in condition["except_levels"]
    low, high = (
        condition[end] and parse_number(condition[end], arrow_type) for end in ("low", "high")
    )
    if is_high_inclusive:  # C4.5 prints training values, at the column's own precision
        value = float(str(np.float32(value))) if arrow_type == pa.float32() else value
        return (low is None or value > low) and (high is None or value <= high)
    return (low is None or value >= low) and (high is None or value < high)


def predict_first_tree_leaves(fitted):
    predictor = fitted.model._get_predictor()
    return fitted.model._map_batches(fitted.X, predictor.predict_leaves)


def test_row_satisfies_its_leaf_rule_and_complete_row_no_other(fitted):
    rules = fitted.model.rules().to_pylist()
    is_high_inclusive = fitted.model.model_.metadata.has_thresholds_at_values
    types = dict(zip(fitted.X.column_names, fitted.X.schema.types, strict=True))
    for row, leaf in zip(
        fitted.X[:120].to_pylist(), predict_first_tree_leaves(fitted), strict=False
    ):
        matching_leaves = [
            rule["leaf"]
            for rule in rules
            if all(
                satisfies_condition(
                    row[condition["column"]],
                    condition,
                    types[condition["column"]],
                    is_high_inclusive,
                )
                for condition in rule["conditions"]
            )
        ]
        assert leaf in matching_leaves
        assert matching_leaves == [leaf] or None in row.values()
    assert sum(rule["support"] for rule in rules) == pytest.approx(1)
    for rule in rules:
        assert len({condition["column"] for condition in rule["conditions"]}) == len(
            rule["conditions"]
        )


def find_leaf_from_json(nodes, row, types):
    node = nodes[0]
    while "children" in node:
        branches = (
            find_branch_from_json(split, row[split["column"]], types) for split in node["tests"]
        )
        branch = next((branch for branch in branches if branch is not None), node["default_branch"])
        node = nodes[node["children"][branch]]
    return node["id"]


def find_branch_from_json(split, value, types):
    if value is None:
        return None
    if "levels" in split:
        return dict(zip(split["levels"], split["branches"], strict=True)).get(
            str(value), split["otherwise"]
        )
    return split["branches"][
        sum(value >= parse_number(text, types[split["column"]]) for text in split["thresholds"])
    ]


def test_json_is_sufficient_to_find_every_leaf(fitted):
    record = json.loads(fitted.model.to_json(), parse_constant=pytest.fail)
    types = dict(zip(fitted.X.column_names, fitted.X.schema.types, strict=True))
    leaves = [
        find_leaf_from_json(record["trees"][0]["nodes"], row, types) for row in fitted.X.to_pylist()
    ]
    assert leaves == predict_first_tree_leaves(fitted).tolist()
    assert len(record["trees"]) == len(fitted.model.model_.trees)


def test_every_view_has_every_node_of_requested_tree(fitted):
    model, last = fitted.model, len(fitted.model.model_.trees) - 1
    tree = model.model_.trees[last]
    assert model.export_text(tree=last).count("\n") == len(tree)
    assert model.to_dot(tree=last).count(" -> ") == len(tree) - 1
    assert len(model.rules(tree=last)) == tree.is_leaf.sum()
    assert count_svg_nodes(model.to_svg(max_leaves=999, tree=last)) == len(tree)
    with pytest.raises(xt.ParameterError, match=f"from 0 to {last}"):
        model.export_text(tree=last + 1)


def test_missing_is_marked_only_on_smaller_branch():
    X, y = pa.table({"x": [1, 2, 3, 4, 5, 6, None]}), [0, 1, 1, 1, 1, 1, 0]
    assert xt.DecisionTreeClassifier().fit(X, y).export_text().splitlines() == [
        "y: 1 (71.4% of 7 rows) [missing values follow the most rows, unless marked]",
        "├─ x < 1.5 or missing: 0 (100.0% of 2 rows)",
        "└─ x >= 1.5: 1 (100.0% of 5 rows)",
    ]
    assert "or missing" not in xt.DecisionTreeClassifier().fit(X[:6], y[:6]).export_text()


def test_text_notes_surrogates_fractional_instances_and_unlisted_categories(get_fitted):
    assert "[surrogates: " in get_fitted("cart").model.export_text()
    assert "take every branch, by weight" in get_fitted("c45").model.export_text()
    assert "level != level " in get_fitted("c45_binary").model.export_text()


@pytest.mark.parametrize(
    ("values", "left"),
    [
        ([False, True], "x = false"),
        ([2**60, 2**60 + 1], "x < 1152921504606846976.5"),
        ([Decimal("19.98"), Decimal("19.99")], "x < 19.985"),
        ([datetime.date(2024, 3, 3), datetime.date(2024, 3, 4)], "x < 2024-03-04"),
        ([1.0, np.inf], "x < inf"),
        ([7.0, None], "x is present"),
        (["a, b", "c"], 'x = "a, b"'),
    ],
)
def test_conditions_are_in_input_units(values, left):
    model = xt.DecisionTreeClassifier().fit(pa.table({"x": values * 2}), [0, 1] * 2)
    assert left in model.rules()["rule"].to_pylist()


def test_conditions_on_one_feature_are_merged():
    model = xt.DecisionTreeClassifier().fit(pa.table({"x": [1, 2, 3, 4, 5]}), [0, 0, 1, 2, 2])
    assert sorted(model.rules()["rule"].to_pylist()) == ["2.5 <= x < 3.5", "x < 2.5", "x >= 3.5"]


def test_many_categories_are_truncated_in_text_but_not_in_rules():
    X, y = pa.table({"x": [f"value {code}" for code in range(3000)]}), np.arange(3000) % 2
    model = xt.DecisionTreeClassifier(features=["x"], categorical_search="exact").fit(X, y)
    assert max(map(len, model.export_text().splitlines())) < 200
    assert "and 1,490 more}" in model.export_text()
    assert len(model.rules()["conditions"][0][0]["levels"]) == 1500
    assert "2,969 more branches" in get_svg_texts(
        xt.ID3Classifier(features=["x"]).fit(X, y).to_svg()
    )


def test_graphviz_renders_markup_literally(markup_model):
    command = [require_program("dot"), "-Tsvg"]
    svg = subprocess.check_output(command, input=markup_model.model.to_dot().encode())
    assert f"{escape_unprintable(markup_model.y)}True" in [
        text.replace("\xa0", " ") for text in get_svg_texts(svg)
    ]


def test_markup_is_escaped_in_dot_svg_and_terminal(markup_model):
    dot_labels = re.findall(r'label="((?:[^"\\]|\\.)*)"', markup_model.model.to_dot())
    unescaped = [html.unescape(re.sub(r'\\(["\\])', r"\1", label)) for label in dot_labels]
    assert any(f"{escape_unprintable(markup_model.y)}True" in label for label in unescaped)
    assert any(
        text.startswith("</script><img") for text in get_svg_texts(markup_model.model.to_svg())
    )
    assert all(map(str.isprintable, markup_model.model.export_text().splitlines()))
    assert all(map(str.isprintable, markup_model.model.explain(markup_model.X)))


def test_views_handle_deep_chain_and_single_leaf(deep_chain, single_leaf):
    for model, n_leaves in ((deep_chain.model, 1200), (single_leaf.model, 1)):
        assert len(model.rules()) == n_leaves
        assert len(json.loads(model.to_json())["trees"][0]["nodes"]) == 2 * n_leaves - 1
        assert model.to_dot().count(" -> ") == 2 * n_leaves - 2
        assert count_svg_nodes(model.to_svg(max_leaves=2000)) == 2 * n_leaves - 1


def test_notebook_displays_diagram_only_when_fitted(get_fitted):
    assert "<svg" in get_fitted("forest").model._repr_mimebundle_()["text/html"]
    assert "image/svg+xml" not in xt.DecisionTreeClassifier()._repr_mimebundle_()
