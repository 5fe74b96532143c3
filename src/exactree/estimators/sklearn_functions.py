"""The display functions of `sklearn.tree`, applied to the result of `to_sklearn`."""

import warnings
from typing import Any

import numpy as np

from exactree.errors import ExportWarning
from exactree.estimators.base import Estimator
from exactree.estimators.docstrings import add_shared_parameters

_PARAMETERS = """
Parameters
----------
decision_tree : estimator
    A fitted single tree, from exactree or scikit-learn.
*args
    The other positional arguments of scikit-learn's function.
**options
    Its keyword arguments. `feature_names` defaults to the columns of `to_sklearn_input`.
"""


@add_shared_parameters(_PARAMETERS)
def export_graphviz(decision_tree: Any, *args: Any, **options: Any) -> str | None:
    """Format a tree as `sklearn.tree.export_graphviz` does. The `to_dot` method shows more.

    Returns
    -------
    str or None
        The DOT source, or None if `out_file` is given.
    """
    return _call_sklearn("export_graphviz", decision_tree, args, options)


@add_shared_parameters(_PARAMETERS)
def export_text(decision_tree: Any, *args: Any, **options: Any) -> str:
    """Format a tree as `sklearn.tree.export_text` does. The `export_text` method shows more.

    Returns
    -------
    str
        One line for each branch and leaf.
    """
    return _call_sklearn("export_text", decision_tree, args, options)


@add_shared_parameters(_PARAMETERS)
def plot_tree(decision_tree: Any, *args: Any, **options: Any) -> list[Any]:
    """Draw a tree as `sklearn.tree.plot_tree` does. The `plot_tree` method shows more.

    Returns
    -------
    list of matplotlib.text.Annotation
        The boxes of the drawing.
    """
    return _call_sklearn("plot_tree", decision_tree, args, options)


def _call_sklearn(name: str, tree: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    import sklearn.tree

    if isinstance(tree, Estimator):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExportWarning)  # the result predicts nothing
            tree = tree.to_sklearn()
        if hasattr(tree, "tree_"):  # `x < 0` is exported as `x <= -tiny`, which would print as -0.0
            thresholds = tree.tree_.threshold
            thresholds[abs(thresholds) < np.finfo(np.float32).tiny] = 0
        options = {"feature_names": getattr(tree, "feature_names_in_", None)} | options
    return getattr(sklearn.tree, name)(tree, *args, **options)
