"""Declarations of the parameters that several unrelated estimators share."""

from typing import Any

from exactree.estimators.validation import (
    FRACTION,
    MAPPING,
    NONE,
    Constraint,
    allow_integers,
    allow_strings,
    declare_parameter,
)
from exactree.training.ranked_features import MAX_EXACT_CATEGORIES
from exactree.training.tree import CLASSIFIER_CRITERION_NAMES, REGRESSION_CRITERIA

_MAPPING_LIST = Constraint(
    description="a list of dicts",
    type_name="list of dict",
    is_satisfied_by=lambda value: (
        isinstance(value, list) and all(map(MAPPING.is_satisfied_by, value))
    ),
)


def declare_max_depth(default: int | None) -> Any:
    doc = "The maximum depth of a tree; the root has depth 0. None sets no limit."
    return declare_parameter(default, allow_integers(1), NONE, doc=doc)


def declare_min_samples_split(default: int) -> Any:
    doc = """The minimum number of rows in a node that is split. A float is a fraction of the rows
    with a positive weight."""
    return declare_parameter(default, allow_integers(2), FRACTION, doc=doc)


def declare_min_samples_leaf(default: int) -> Any:
    doc = """The minimum number of rows in a leaf. A float is a fraction of the rows with a
    positive weight."""
    return declare_parameter(default, allow_integers(1), FRACTION, doc=doc)


def declare_max_features(default: float | str | None) -> Any:
    doc = """The number of features to sample in each node: a count, a fraction, or the square root
    or base-2 logarithm of their number. None uses all of them. If no sampled feature has a valid
    split, the node samples more."""
    constraints = allow_integers(1), FRACTION, allow_strings("sqrt", "log2"), NONE
    return declare_parameter(default, *constraints, doc=doc)


def declare_splitter(default: str) -> Any:
    doc = """Which splits of a feature are candidates. "best" searches all of them. "random" draws
    one: a threshold between the feature's extremes in the node, or a subset of its categories."""
    return declare_parameter(default, allow_strings("best", "random"), doc=doc)


def declare_categorical_search(*, has_base_estimator: bool = False) -> Any:
    doc = f"""How a feature of more than {MAX_EXACT_CATEGORIES} categories is split. "auto" ranks
    its categories by mean target, and trains each row at the rank that other rows give its
    category, so the feature cannot win on noise. "exact" searches each node for the subset that
    best fits its training rows, as both do for fewer categories."""
    if has_base_estimator:
        doc += """ "auto" leaves the choice to `estimator`."""
    return declare_parameter("auto", allow_strings("auto", "exact"), doc=doc)


def declare_classification_criterion() -> Any:
    doc = """The split criterion. "log_loss" is a synonym of "entropy". Under "gain_ratio", each
    feature's candidate is its split of highest information gain, and the highest ratio wins among
    the candidates with at least the average gain."""
    return declare_parameter("gini", allow_strings(*CLASSIFIER_CRITERION_NAMES), doc=doc)


def declare_regression_criterion() -> Any:
    doc = """The loss whose decrease scores a split. "friedman_mse" is a synonym of
    "squared_error". Under "absolute_error", a node predicts its weighted median. "poisson" is half
    the Poisson deviance; it requires non-negative targets, and no leaf predicts 0."""
    return declare_parameter("squared_error", allow_strings(*REGRESSION_CRITERIA), doc=doc)


def declare_class_weight(*, allows_subsample: bool = False) -> Any:
    doc = """Multipliers of the row weights, by class. A class that a dict omits gets 1. "balanced"
    gives every class the same total weight. For several outputs, a list has a dict for each, and
    their multipliers are multiplied."""
    options = ["balanced"]
    if allows_subsample:
        options.append("balanced_subsample")
        doc += """ "balanced_subsample" does so in each tree's sample."""
    return declare_parameter(None, MAPPING, _MAPPING_LIST, allow_strings(*options), NONE, doc=doc)
