"""The estimator methods that delegate to `exactree.explain`.

Each imports its module when it is called, so that a fit does not wait for those imports.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from exactree.errors import ParameterError
from exactree.estimators.docstrings import add_shared_parameters
from exactree.model import Model, Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from exactree.explain.rows import LabeledData
    from exactree.explain.shap import Contributions
    from exactree.explain.split_profile import SplitProfile


class ExplainMixin:
    """Text, diagrams, plots and per-row explanations of a fitted model."""

    if TYPE_CHECKING:
        n_jobs: int | None

        @property
        def model_(self) -> Model: ...
        def _get_predictor(self) -> Predictor: ...
        def _map_batches(self, X: Any, function: Callable[..., Any]) -> Any: ...
        def __sklearn_is_fitted__(self) -> bool: ...

    @add_shared_parameters()
    def export_text(self, max_depth: int | None = None, *, tree: int = 0) -> str:
        """Format a tree as indented text, in the names and units of the training data.

        Returns
        -------
        str
            A header, then one line per node with its branch condition and its prediction.
        """
        from exactree.explain.text import export_text

        return export_text(self.model_, tree, max_depth)

    @add_shared_parameters()
    def rules(self, *, tree: int = 0) -> pa.Table:
        """List the rule of each leaf, with one merged condition per feature on its path.

        Returns
        -------
        pyarrow.Table
            One row per leaf, with the columns `leaf`, `rule`, `or_missing`, `prediction`,
            `n_rows`, `support`, `conditions`, and `purity`, `standard_deviation` or `impurity`.

        Examples
        --------
        >>> from exactree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier().fit({"age": [20, 30, 50]}, ["no", "no", "yes"])
        >>> model.rules().select(["rule", "prediction"]).to_pydict()
        {'rule': ['age < 40', 'age >= 40'], 'prediction': ['no', 'yes']}
        """
        from exactree.explain.rules import build_rules_table

        return build_rules_table(self.model_, tree)

    @add_shared_parameters()
    def to_dot(self, max_depth: int | None = None, *, tree: int = 0) -> str:
        """Format a tree in Graphviz's DOT language.

        Returns
        -------
        str
            The DOT source.
        """
        from exactree.explain.dot import to_dot

        return to_dot(self.model_, tree, max_depth)

    def to_json(self) -> str:
        """Serialize every node of every tree as JSON, for other tools. `load` cannot read it.

        Returns
        -------
        str
            The JSON document. Each tree is a flat list of nodes, root first.
        """
        from exactree.explain.json import to_json

        return to_json(self.model_)

    @add_shared_parameters()
    def to_svg(self, max_depth: int | None = None, *, max_leaves: int = 32, tree: int = 0) -> str:
        """Draw a tree as an SVG diagram.

        Returns
        -------
        str
            The SVG document.
        """
        from exactree.explain.diagram import build_diagram, to_svg

        return to_svg(build_diagram(self.model_, tree, max_depth, max_leaves))

    @add_shared_parameters()
    def plot_tree(
        self, max_depth: int | None = None, *, max_leaves: int = 32, tree: int = 0
    ) -> "Figure":
        """Draw the diagram of `to_svg` with Matplotlib. Requires the `plot` extra.

        Returns
        -------
        matplotlib.figure.Figure
            A figure whose size grows with the tree.
        """
        from exactree.explain.diagram import build_diagram
        from exactree.explain.plots.model import plot_tree

        return plot_tree(build_diagram(self.model_, tree, max_depth, max_leaves))

    def plot_importances(self, max_features: int | None = 20) -> "Figure":
        """Plot the largest of `feature_importances_`. Requires the `plot` extra.

        Parameters
        ----------
        max_features : int or None, default=20
            The maximum number of features to show. None sets no limit.

        Returns
        -------
        matplotlib.figure.Figure
            A bar chart.
        """
        from exactree.explain.plots.model import plot_importances

        return plot_importances(self.model_, max_features)

    @add_shared_parameters()
    def plot_pruning(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> "Figure":
        """Plot the error of each nested subtree against its size. Requires the `plot` extra.

        Parameters
        ----------
        X : table-like, default=None
            Labeled rows, whose error is plotted as an additional curve.

        Returns
        -------
        matplotlib.figure.Figure
            The training error, and any cross-validation or test error of CART.

        Raises
        ------
        ParameterError
            If the model has no pruning curve, as is the case for an ensemble.
        """
        from exactree.explain.plots.model import plot_pruning
        from exactree.explain.pruning_curve import compute_pruning_curve, get_no_curve_reason

        if reason := get_no_curve_reason(self.model_):
            raise ParameterError(reason)
        data = self._read_labeled_data(X, y, sample_weight)
        return plot_pruning(compute_pruning_curve(self.model_, data))

    @add_shared_parameters()
    def split_profile(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        feature: str | int,
        node: int = 0,
        tree: int = 0,
    ) -> "SplitProfile":
        """Score every threshold of a numeric feature, on the rows of `X` that reach a node.

        The gain is the decrease in entropy or variance, without size limits, class weights or
        priors, so its maximum can differ from the tree's split.

        Parameters
        ----------
        feature : str or int
            The name or index of the feature.
        node : int, default=0
            The index of the node; 0 is the root.

        Returns
        -------
        SplitProfile
            The gain and the statistics of both sides, at each candidate threshold.
        """
        from exactree.explain.rows import LabeledData
        from exactree.explain.split_profile import compute_split_profile

        data = LabeledData.from_input(self.model_, X, y, sample_weight)
        return compute_split_profile(self._get_predictor(), data, feature, node, tree)

    @add_shared_parameters()
    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        tree: int = 0,
        pos_label: Any = None,
    ) -> None:
        """Write a self-contained HTML page with the tree, the importances and the pruning curve.

        Parameters
        ----------
        path : str or path-like
            The output file.
        X : table-like, default=None
            Labeled rows on which the page also shows the metrics and curves of the model.
        tree : int, default=0
            The index of the first tree of an ensemble to include.
        """
        from exactree.explain.report import render_page, write_page

        predictor, data = self._get_predictor(), self._read_labeled_data(X, y, sample_weight)
        write_page(render_page(predictor, data, tree, pos_label), path)

    def explain(self, rows: Any, *, tree: int | None = None) -> list[str]:
        """Explain the prediction for each row in one sentence.

        Parameters
        ----------
        rows : table-like
            The rows to explain, in any form that `predict` accepts.
        tree : int, default=None
            The index of the tree whose decision path to describe. With None, a single tree gives
            its path, `AdaBoostRegressor` the path in the row's median tree, and other ensembles
            their five largest SHAP values.

        Returns
        -------
        list of str
            One sentence per row.
        """
        from exactree.explain.decision_path import create_explainer, explain_batch
        from exactree.explain.rows import read_input_batches

        predictor = self._get_predictor()
        explainer = create_explainer(predictor, tree, self.n_jobs)
        return [
            sentence
            for batch in read_input_batches(predictor, rows)
            for sentence in explain_batch(predictor, explainer, batch, self.n_jobs)
        ]

    @add_shared_parameters()
    def shap_values(self, X: Any) -> "Contributions":
        """Compute each feature's contribution to each prediction, by exact path-dependent TreeSHAP.

        It runs on the CPU. `AdaBoostRegressor` is not supported, because a weighted median is not
        a sum of leaf values.

        Returns
        -------
        Contributions
            The SHAP `values` and the `base` value, which sum to the model's output for each row.
        """
        from exactree.explain.shap import TreeShap

        shap = TreeShap(self._get_predictor(), self.n_jobs)
        return shap.to_contributions(self._map_batches(X, shap))

    def _read_labeled_data(self, X: Any, y: Any, sample_weight: Any) -> "LabeledData | None":
        from exactree.explain.rows import LabeledData

        return None if X is None else LabeledData.from_input(self.model_, X, y, sample_weight)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)  # type: ignore[misc]
        svg = self.to_svg(4, max_leaves=16)
        # Without "text/html", a notebook would show scikit-learn's diagram of the parameters.
        return {"text/plain": repr(self), "image/svg+xml": svg, "text/html": svg}
