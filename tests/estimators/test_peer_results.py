"""Trees that rpart, Weka and the CHAID package fitted to public tables.

Their licenses keep the tables and results out of this repository. Set EXACTREE_PEER_RESULTS to
a directory that has them, as `cases/*.json` and `data/*.parquet`. Each case lists the parts of its
result that do not depend on tie-breaking, and only those are compared.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.model_selection import PredefinedSplit

import exactree

RESULTS_DIRECTORY = Path(os.environ.get("EXACTREE_PEER_RESULTS", "absent"))
CASE_THAT_STOPS_AT_INNER_NODES = "cu_summary.rpart.anova_full"


def list_cases(peer):
    paths = sorted(RESULTS_DIRECTORY.glob(f"cases/*.{peer}.*"))
    if not paths and "EXACTREE_PEER_RESULTS" in os.environ:  # an empty list would skip silently
        raise FileNotFoundError(
            f"EXACTREE_PEER_RESULTS={RESULTS_DIRECTORY} has no cases/*.{peer}.* files."
        )
    return [pytest.param(path, id=path.stem) for path in paths]


def load_case(path):
    case = json.loads(path.read_text())
    table = pq.read_table(RESULTS_DIRECTORY / case["data"])
    for feature in case["features"]:
        name = feature["name"]
        if feature["kind"] == "ordinal" and case["ordinal_as"] != "ordinal":
            ranks = table[name].combine_chunks().indices.cast(pa.float64())
            values = ranks if case["ordinal_as"] == "rank" else table[name].cast(pa.string())
            table = table.set_column(table.column_names.index(name), name, values)
    return case, table


def get_peer_structure(node):
    counts = np.round(node.get("counts", [node["n"]]), 5).tolist()
    return (
        node.get("feature", ""),
        counts,
        sorted(map(get_peer_structure, node.get("children", []))),
    )


def get_model_structure(model, node=0):
    tree, fractions = model.tree_, model.tree_.value[node, 0] if model.model_.is_classifier else [1]
    counts = np.round(np.multiply(fractions, tree.weighted_n_node_samples[node]), 5).tolist()
    children = [
        get_model_structure(model, tree.first_child[node] + i) for i in range(tree.n_children[node])
    ]
    return model.feature_names_in_[tree.feature[node]] if children else "", counts, sorted(children)


def pair_inner_nodes(model, peer_node, node=0):
    """Yield (node index, peer node) for each inner node of two trees with the same structure."""
    if "children" in peer_node:
        yield node, peer_node
        children = model.tree_.first_child[node] + np.arange(len(peer_node["children"]))
        children = sorted(children, key=lambda child: get_model_structure(model, child))
        for child, peer_child in zip(
            children, sorted(peer_node["children"], key=get_peer_structure), strict=True
        ):
            yield from pair_inner_nodes(model, peer_child, child)


def assert_stable_parts_match(model, case, table):
    stable, expected = case["ties"]["stable"], case["expected"]
    if "size" in stable:
        assert (model.tree_.node_count, model.get_n_leaves()) == (
            expected["n_nodes"],
            expected["n_leaves"],
        )
    if "predictions" in stable and "predictions" in expected:
        predictions = expected["predictions"]
        if case["task"] == "classification":
            assert model.predict(table).tolist() == [case["classes"][code] for code in predictions]
        else:
            np.testing.assert_allclose(model.predict(table), predictions, rtol=1e-8)
    if "predictions" in stable:
        error = model.evaluate(table, case["target"]).error
        assert error == pytest.approx(expected["training_error"], rel=1e-8)
    if "tree" in stable:
        assert get_model_structure(model) == get_peer_structure(expected["tree"])


def fit_as_rpart(case, table, **parameters):
    options, model = case["options"], exactree.CARTRegressor()
    if case["task"] == "classification":
        model = exactree.CARTClassifier(
            criterion=options["split"].replace("information", "entropy")
        )
    sizes = {"min_samples_split": options["minsplit"], "min_samples_leaf": options["minbucket"]}
    model.set_params(categorical_search="exact")
    return model.set_params(cp=options["cp"], **sizes, **parameters).fit(table, case["target"])


RPART_CASES = [case for case in list_cases("rpart") if case.id != CASE_THAT_STOPS_AT_INNER_NODES]


@pytest.mark.parametrize("path", RPART_CASES)
def test_cart_matches_rpart(backend, path):
    case, table = load_case(path)
    stable, expected = case["ties"]["stable"], case["expected"]
    model = fit_as_rpart(case, table, backend=backend, select="none")
    rows = model.pruning_table_.to_pydict()
    assert_stable_parts_match(model, case, table)

    root = rows["train_error"][0]
    if "cp_table" in stable:
        exact = case["derived"]["exact_cp_table"]
        assert rows["n_leaves"] == [row["nsplit"] + 1 for row in exact]
        np.testing.assert_allclose(rows["cp"], [row["CP"] for row in exact], rtol=1e-8)
        np.testing.assert_allclose(
            np.divide(rows["train_error"], root), [row["rel_error"] for row in exact], atol=1e-8
        )
    if "importance" in stable:
        importances = np.array(
            [expected["importance"].get(name, 0) for name in model.feature_names_in_]
        )
        np.testing.assert_allclose(
            model.feature_importances_, importances / importances.sum(), atol=1e-8
        )
    if "surrogates" in stable:
        for node, peer_node in pair_inner_nodes(model, expected["tree"]):
            surrogates = model.model_.trees[0].nodes.conditions[[node]].items[1:]
            peer_surrogates = peer_node.get("surrogates", [])
            assert model.feature_names_in_[surrogates.feature].tolist() == [
                s["feature"] for s in peer_surrogates
            ]
            statistics = np.reshape([(s["agree"], s["adj"]) for s in peer_surrogates], (-1, 2))
            np.testing.assert_allclose(surrogates.statistics, statistics, rtol=1e-8)


def compute_rpart_complexities(tree, risk, alpha):
    """rpart's approximate effective alphas: a child's subtree is kept or pruned as a unit."""
    n_rows, value = tree.nodes.n_rows[0], tree.nodes.value
    mean = value @ np.arange(1, value.shape[1] + 1)
    risk = np.round(risk * n_rows, 9)
    complexity, subtree_sums = np.zeros(len(tree)), [(node_risk, 0) for node_risk in risk]
    for node in np.flatnonzero(~tree.is_leaf)[::-1]:
        children = sorted(tree.first_child[node] + [0, 1], key=lambda c: (complexity[c], -mean[c]))
        child_sums = {child: subtree_sums[child] for child in children}
        for child in [*children, None]:
            subtree_risk, n_splits = np.sum(list(child_sums.values()), axis=0)
            effective_alpha = (risk[node] - subtree_risk) / (n_splits + 1)
            if child is None or effective_alpha <= complexity[child]:
                break
            child_sums[child] = risk[child], 0
        if effective_alpha > alpha * n_rows:
            complexity[node], subtree_sums[node] = effective_alpha, (subtree_risk, n_splits + 1)
    for node in range(1, len(tree)):
        complexity[node] = min(complexity[node], complexity[tree.parent[node]])
    return complexity / n_rows


def has_stable_folds(case):
    return "xval" in json.loads(case.values[0].read_text())["ties"]["stable"]


@pytest.mark.parametrize("path", [*filter(has_stable_folds, RPART_CASES)])
def test_cv_errors_match_rpart_given_its_approximate_complexities(monkeypatch, path):
    case, table = load_case(path)
    root = case["expected"]["tree"]["risk"] / len(table)
    approximation = partial(compute_rpart_complexities, alpha=case["options"]["cp"] * root)
    monkeypatch.setattr("exactree.pruning.cost_complexity.compute_effective_alphas", approximation)
    model = fit_as_rpart(case, table, cv=PredefinedSplit(case["folds"]))
    for column, peer_column in (("cv_error", "xerror"), ("cv_standard_error", "xstd")):
        expected = [row[peer_column] for row in case["expected"]["cp_table"]]
        np.testing.assert_allclose(
            np.divide(model.pruning_table_[column], root), expected, rtol=1e-8
        )
    assert model.get_n_leaves() == case["derived"]["one_se_nsplit"] + 1


@pytest.mark.parametrize("path", list_cases("j48"))
def test_c45_matches_j48(backend, path):
    case, table = load_case(path)
    options = case["options"]
    model = exactree.C45Classifier(
        backend=backend, prune=not options["unpruned"], binary_splits=options["binary_splits"]
    )
    assert_stable_parts_match(model.fit(table, case["target"]), case, table)
    if "tree" in case["ties"]["stable"]:
        for node, peer_node in pair_inner_nodes(model, case["expected"]["tree"]):
            for name, values in model.tree_.figures.items():
                assert values[node] == pytest.approx(peer_node[name], abs=1e-8)
            if "threshold" in peer_node:
                assert np.nextafter(model.tree_.threshold[node], -np.inf) == peer_node["threshold"]


@pytest.mark.parametrize("path", list_cases("id3"))
def test_id3_matches_weka(backend, path):
    case, table = load_case(path)
    model = exactree.ID3Classifier(backend=backend).fit(table, case["target"])
    assert_stable_parts_match(model, case, table)


def uses_plain_merging(case):
    return json.loads(case.values[0].read_text())["derived"]["equals_plain_merging"]


@pytest.mark.parametrize("path", [*filter(uses_plain_merging, list_cases("chaid"))])
def test_chaid_without_bonferroni_matches_the_chaid_package(backend, path):
    case, table = load_case(path)
    model = exactree.CHAIDClassifier(
        backend=backend,
        bonferroni=False,
        max_depth=case["options"]["max_depth"],
        min_samples_split=case["options"]["min_parent_node_size"] + 1,
        min_samples_leaf=1,
    )
    assert_stable_parts_match(model.fit(table, case["target"]), case, table)
    if "tree" in case["ties"]["stable"]:
        for node, peer_node in pair_inner_nodes(model, case["expected"]["tree"]):
            actual = [model.tree_.figures[name][node] for name in ("statistic", "dof", "log_p")]
            assert actual == pytest.approx(
                [peer_node["chi2"], peer_node["dof"], np.log(peer_node["p_value"])]
            )
