"""The estimator methods that delegate to `exactree.export`.

Each imports its module when it is called, so that a fit does not wait for those imports.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from exactree.estimators.docstrings import add_shared_parameters
from exactree.model import Model

if TYPE_CHECKING:
    import numpy as np
    import onnx
    import treelite


class ExportMixin:
    """Conversions of a fitted model to other systems' formats."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> Model: ...

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        probabilities: bool = False,
        leaf: bool = False,
        keep: str | Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
    ) -> str:
        """Export the model as a SQL query whose results equal those of `predict`.

        Parameters
        ----------
        table : str or sequence of str
            The name of the input table, or its parts, such as `("sales", "orders")`.
        dialect : {'duckdb', 'postgresql', 'sqlite'}, default='duckdb'
            The SQL dialect.
        probabilities : bool, default=False
            Whether to add a `probability_<class>` column for each class.
        leaf : bool, default=False
            Whether to add the result of `apply`: a `leaf` column, or for an ensemble a
            `leaf_<index>` column for each tree.
        keep : str or sequence of str, default=()
            Input columns to return before the prediction, such as a key.
        columns : dict of str to str, default=None
            The table's column name for each feature whose name differs.

        Returns
        -------
        str
            One `SELECT` statement, with a `prediction` column.

        Raises
        ------
        ExportError
            If the dialect cannot represent the model exactly.

        Examples
        --------
        >>> import duckdb
        >>> from exactree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier().fit({"age": [20, 30, 50]}, ["no", "no", "yes"])
        >>> with duckdb.connect() as database:
        ...     _ = database.execute("CREATE TABLE people AS SELECT 45 AS age")
        ...     database.execute(model.to_sql("people", keep="age")).fetchall()
        [(45, 'yes')]
        """
        from exactree.export import sql

        return sql.to_sql(
            self.model_,
            table,
            dialect,
            probabilities=probabilities,
            leaf=leaf,
            keep=keep,
            columns=columns,
        )

    def to_onnx(self) -> "onnx.ModelProto":
        """Export the model as an ONNX graph whose results equal those of `predict`.

        Requires the `onnx` extra.

        Returns
        -------
        onnx.ModelProto
            A graph with one input per feature, or one matrix `X` if the model was fitted to an
            array of floats. Its outputs are `prediction` and, for a classifier, `probabilities`.

        Raises
        ------
        ExportError
            If ONNX cannot represent the model exactly.
        """
        from exactree.export.onnx import to_onnx

        return to_onnx(self.model_)

    def to_sklearn(self, X: Any = None, *, categorical_splits: bool = False) -> Any:
        """Convert the model to a fitted scikit-learn estimator, for inspection and prediction.

        scikit-learn rounds its input to float32, so a float64 value near a threshold can take a
        different branch. Without `X`, that risk is reported as an `ExportWarning`.

        Parameters
        ----------
        X : table-like, default=None
            Rows that must reach the same leaves in both models. It is read twice, so it cannot be
            a stream.
        categorical_splits : bool, default=False
            Whether a tree or forest gets scikit-learn's own categorical splits, and so predicts
            from the raw columns. `plot_tree`, `export_text` and the shap package misread those
            splits, so by default each is a numeric split on a column of `to_sklearn_input`.

        Returns
        -------
        estimator
            A scikit-learn decision tree, random forest, AdaBoost or gradient boosting estimator.
            Without `categorical_splits`, `to_sklearn_input` builds its input.

        Raises
        ------
        ExportError
            If scikit-learn cannot represent the model, or a row of `X` reaches a different leaf.
        """
        from exactree.export.sklearn import to_sklearn

        return to_sklearn(self.model_, X, categorical_splits)

    @add_shared_parameters()
    def to_sklearn_input(self, X: Any) -> Any:
        """Encode rows as the numeric input of the estimator that `to_sklearn` returns.

        Returns
        -------
        pyarrow.Table or ndarray
            The encoded columns: a table if the training data had column names, and otherwise a
            matrix.
        """
        from exactree.export.sklearn import to_sklearn_input

        return to_sklearn_input(self.model_, X)

    def to_treelite(self) -> "treelite.Model":
        """Export the model to Treelite, for GPU serving and compiled inference.

        Requires the `treelite` extra.

        Returns
        -------
        treelite.Model
            A float64 model in which every row reaches the same leaves as in `predict`.
            `to_treelite_input` builds its input.

        Raises
        ------
        ExportError
            If Treelite cannot represent the model exactly.
        """
        from exactree.export.treelite import to_treelite

        return to_treelite(self.model_)

    @add_shared_parameters()
    def to_treelite_input(self, X: Any) -> "np.ndarray":
        """Encode rows as the input of the model that `to_treelite` returns.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            Float64 values, with categories as codes, times and decimals as integers, and NaN for
            missing values.
        """
        from exactree.export.feature_matrix import build_feature_matrix, get_column_names

        schema = self.model_.schema
        return build_feature_matrix(schema, X, len(get_column_names(schema)))
