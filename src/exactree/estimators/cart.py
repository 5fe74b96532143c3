"""The CART estimators of Breiman, Friedman, Olshen and Stone, with rpart's defaults."""

import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from exactree.backends.criteria import CLASSIFICATION_CRITERIA
from exactree.data import ColumnRoles, read_training_data
from exactree.data.device import import_device_array
from exactree.errors import FitWarning, ParameterError
from exactree.estimators.base import Estimator, generate_init, read_for_fit, register_estimator
from exactree.estimators.base_tree import BaseBinaryTree
from exactree.estimators.docstrings import add_shared_parameters
from exactree.estimators.parameters import (
    declare_class_weight,
    declare_max_depth,
    declare_min_samples_leaf,
    declare_min_samples_split,
)
from exactree.estimators.tasks import Classifier, Regressor
from exactree.estimators.validation import (
    MAPPING,
    NON_NEGATIVE,
    NONE,
    OPEN_UNIT_INTERVAL,
    Constraint,
    allow_integers,
    allow_strings,
    allow_types,
    declare_parameter,
)
from exactree.training.params import CartParams
from exactree.utils.arrays import is_device_array, to_host
from exactree.utils.scalars import is_integer, resolve_count

_CV_SPLITTER = Constraint(
    description="a scikit-learn splitter or a list of (train, test) indices",
    type_name="cross-validation splitter or iterable",
    is_satisfied_by=lambda cv: (
        not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))
    ),
)


@generate_init
class BaseCART(BaseBinaryTree):
    """The base class of the CART estimators."""

    max_depth: int | None = declare_max_depth(30)
    min_samples_split: float = declare_min_samples_split(20)
    min_samples_leaf: float = declare_min_samples_leaf(7)
    cp: float = declare_parameter(
        0.01,
        NON_NEGATIVE,
        doc="""The complexity parameter: the minimum fraction of the root's risk that a split must
        remove, on average over its subtree.""",
    )
    select: str = declare_parameter(
        "1se",
        allow_strings("1se", "min", "none"),
        doc="""The subtree to keep: the smallest within one standard error of the lowest error, the
        one with the lowest error, or the tree at `cp` without cross-validation.""",
    )
    cv: Any = declare_parameter(
        10,
        allow_integers(2),
        _CV_SPLITTER,
        NONE,
        doc="""The number of shuffled, stratified folds; a scikit-learn splitter; or pairs of
        training and test row indices. None selects the subtree by the test sample.""",
    )
    max_surrogates: int = declare_parameter(
        5,
        allow_integers(0),
        doc="The maximum number of surrogate splits per node. They route rows with missing values.",
    )
    validation_fraction: float | None = declare_parameter(
        None,
        OPEN_UNIT_INTERVAL,
        NONE,
        doc="""The fraction of the rows to hold out as the test sample, unless `fit` is given
        `validation`.""",
    )
    significance: float | None = declare_parameter(
        None,
        OPEN_UNIT_INTERVAL,
        NONE,
        doc="""If set, a split is kept only if its children also differ in the test sample at this
        significance level, by a chi-square or F test. If there is no test sample, a third of the
        rows are held out.""",
    )

    _params_type = CartParams

    @add_shared_parameters(Estimator.fit.__doc__)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        validation: Any = None,
        groups: Any = None,
    ) -> Self:
        """Grow a tree, estimate the errors of its nested subtrees, and select one.

        Parameters
        ----------
        validation : tuple, default=None
            The test sample, as `(X, y)` or `(X, y, sample_weight)`.
        groups : str or array-like of shape (n_rows,), default=None
            Group labels for `cv.split`, or the name of their column in `X`. That column is not
            used as a feature.

        Returns
        -------
        self
            The fitted estimator.
        """
        reader = self
        if isinstance(groups, str):
            reader, groups = self._copy_ignoring_column(groups), self._read_groups(X, y, groups)
        if is_device_array(groups := import_device_array(groups)):
            groups = to_host(groups)
        if groups is not None and not hasattr(self.cv, "split"):
            raise ParameterError("groups requires a splitter as cv, such as cv=GroupKFold(10).")
        return self._fit_data(read_for_fit(reader, X, y, sample_weight), validation, groups)

    @property
    def pruning_table_(self) -> pa.Table:
        """pyarrow.Table: One row per nested subtree, smallest first.

        The columns are `cp`, `n_leaves`, `train_error` and `chosen`; `cv_error` and
        `cv_standard_error` after cross-validation; and `test_error` and `test_standard_error` if
        there is a test sample. Undefined for a tree of an ensemble.
        """
        if (table := self.model_.get_pruning_table()) is None:
            raise AttributeError("pruning_table_ is undefined for a tree of an ensemble.")
        return table

    def prune(self, row: int | None = None, *, cp: float | None = None) -> Self:
        """Select a different subtree, without refitting. Pass exactly one of `row` and `cp`.

        Parameters
        ----------
        row : int, default=None
            The index of the subtree in `pruning_table_`. A negative index counts from the end.
        cp : float, default=None
            The complexity parameter at which to prune.

        Returns
        -------
        estimator
            A fitted copy with that subtree. This estimator is unchanged.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from exactree import CARTClassifier
        >>> model = CARTClassifier().fit(*load_iris(return_X_y=True))
        >>> model.get_n_leaves(), model.prune(1).get_n_leaves()
        (3, 2)
        """
        model, table = self.model_, self.pruning_table_
        if row is not None and cp is None and is_integer(row) and -len(table) <= row < len(table):
            cp = table["cp"][int(row)].as_py()
        elif row is not None or not NON_NEGATIVE.is_satisfied_by(cp):
            raise ParameterError(
                f"prune takes either a row from 0 to {len(table) - 1} or a non-negative cp, not "
                f"row={row!r} and cp={cp!r}."
            )
        assert cp is not None
        path = model.compute_pruning_path()
        return copy(self)._set_model(replace(model, trees=(path.prune(cp * path.risks[0]),)))

    def _emit_fit_warnings(self) -> None:
        model = self.model_
        if len(model.trees[0]) == 1 and model.trees[0].nodes.impurity[0] > 0:
            summary = "CART kept only the root, so it predicts the same for every row"
            warnings.warn(f"{summary}: {self._explain_root()}", FitWarning, stacklevel=4)

    def _explain_root(self) -> str:
        """Return why the selected subtree has no split, and what to try."""
        table, n_rows = self.pruning_table_, int(self.model_.trees[0].nodes.n_rows[0])
        risk = self.model_.loss.description
        min_rows = max(
            resolve_count(self.min_samples_split, n_rows),
            2 * resolve_count(self.min_samples_leaf, n_rows),
        )
        if n_rows < min_rows:
            return (
                f"a split requires {min_rows:,} rows, and there are {n_rows:,}. Lower "
                "min_samples_split and min_samples_leaf."
            )
        if len(table) == 1:
            reason = f"no subtree lowers the training {risk} by cp={self.cp:g} per split"
            advice = "Try a lower cp or min_samples_leaf."
            if self.significance:
                reason += f" and is significant at {self.significance:g}"
        else:
            margin = " by more than one standard error" * (self.select == "1se")
            reason = f"no larger subtree lowers the held-out {risk}{margin}"
            advice = (
                "Try "
                + "select='min', or " * (self.select == "1se")
                + "prune(row) with a row of pruning_table_."
            )
        return f"{reason}. {self._format_class_advice()}{advice}"

    def _format_class_advice(self) -> str:
        return ""

    def _read_groups(self, X: Any, y: Any, column_name: str) -> Any:
        roles = ColumnRoles(features=[column_name], categorical=[column_name])
        data = read_training_data(X, y, is_classification=self._is_classifier, roles=roles)
        return data.columns[0].values

    def _copy_ignoring_column(self, column_name: str) -> Self:
        ignored = () if self.ignore is None else self.ignore
        ignored = [ignored] if isinstance(ignored, str) else ignored
        return copy(self).set_params(ignore=[*ignored, column_name])


@register_estimator
class CARTClassifier(Classifier, BaseCART):
    """A CART classification tree, pruned to the size that cross-validation selects.

    Impurity chooses the splits, and the misclassification cost prunes them. Rows with missing
    values follow surrogate splits. The defaults are those of R's rpart.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from exactree import CARTClassifier
    >>> model = CARTClassifier().fit(*load_iris(return_X_y=True))
    >>> model.pruning_table_.select(["n_leaves", "chosen"]).to_pydict()
    {'n_leaves': [1, 2, 3], 'chosen': [False, False, True]}
    """

    criterion: str = declare_parameter(
        "gini",
        allow_strings(*CLASSIFICATION_CRITERIA),
        doc="""The split criterion. "log_loss" is a synonym of "entropy".""",
    )
    class_weight: Any = declare_class_weight()
    priors: Any = declare_parameter(
        None,
        allow_strings("equal"),
        MAPPING,
        allow_types(list, tuple, np.ndarray, description="a list", type_name="array-like"),
        NONE,
        doc="""The prior class probabilities, by label or in the order of `classes_`. They must be
        positive and sum to 1, and they reweight the classes in splits, probabilities and errors.
        None uses the classes' fractions of the training weight.""",
    )
    costs: Any = declare_parameter(
        None,
        allow_types(list, tuple, np.ndarray, description="a matrix", type_name="array-like"),
        NONE,
        doc="""The matrix of misclassification costs, indexed `[actual][predicted]`, with a zero
        diagonal. `predict` returns the class of least expected cost; `predict_proba` does not
        include the costs. None gives every error a cost of 1.""",
    )

    def _format_class_advice(self) -> str:
        if self.class_weight is not None or self.priors is not None:
            return ""
        return (
            f"The largest class has {self.model_.trees[0].nodes.value[0].max():.1%} of the weight, "
            "and a split counts only if it changes a predicted class. To find a rare class, set "
            "class_weight='balanced' or priors='equal'. "
        )


@register_estimator
class CARTRegressor(Regressor, BaseCART):
    """A CART regression tree, pruned to the size that cross-validation selects.

    Rows with missing values follow surrogate splits. The defaults are those of R's rpart.

    Examples
    --------
    >>> from exactree import CARTRegressor
    >>> table = {"x": list(range(100)), "y": [0.0] * 50 + [10.0] * 50}
    >>> model = CARTRegressor().fit(table, "y")
    >>> model.get_n_leaves(), float(model.tree_.threshold[0])
    (2, 49.5)
    """
