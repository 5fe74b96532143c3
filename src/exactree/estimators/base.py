"""The base estimator: reading input, fitting, scoring and saving."""

import os
from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from exactree import backends
from exactree.backends.base import Backend
from exactree.data import ColumnRoles, TrainingData, read_training_data
from exactree.errors import ParameterError
from exactree.estimators.docstrings import add_shared_parameters, build_class_docstring
from exactree.estimators.explain_mixin import ExplainMixin
from exactree.estimators.export_mixin import ExportMixin
from exactree.estimators.persistence import PUBLIC_CLASSES, label_model
from exactree.estimators.sklearn_api import BaseEstimator
from exactree.estimators.validation import (
    BOOLEAN,
    COLUMNS,
    GENERATOR,
    MAPPING,
    MEMORY_LIMIT,
    NONE,
    NONZERO_INTEGER,
    SEQUENCE,
    allow_integers,
    allow_strings,
    check_parameters,
    declare_parameter,
    get_declared_parameters,
    resolve_seed,
)
from exactree.evaluation import Evaluation, compute_score, evaluate_batches
from exactree.model import Model, Predictor, write_model
from exactree.model.outputs import select_output
from exactree.model.redaction import redact_model
from exactree.training.class_weights import record_class_fractions
from exactree.training.context import FitContext
from exactree.training.memory import translate_memory_errors
from exactree.training.params import BaggingParams, DecisionTreeParams, MethodParams
from exactree.training.planning import open_fit_context, plan_read_size
from exactree.training.target_checks import check_target
from exactree.utils import startup
from exactree.utils.arrays import Array


@dataclass_transform(kw_only_default=True, eq_default=False)
def generate_init(cls: type) -> Any:
    """Generate the class's `__init__` from its own parameters and those that it inherits."""
    return dataclass(kw_only=True, eq=False, repr=False)(cls)


@dataclass_transform(kw_only_default=True, eq_default=False)
def register_estimator(cls: Any) -> Any:
    """Generate a public class's `__init__`, complete its docstring, and let `load` find it."""
    has_docstring = cls.__doc__ is not None  # `python -OO` strips docstrings
    cls = generate_init(cls)
    if has_docstring and not startup.is_fit_only:
        cls.__doc__ = build_class_docstring(cls, common_base=Estimator)
    cls._public_name = cls.__name__
    PUBLIC_CLASSES[cls.__name__] = cls
    return cls


@generate_init
class Estimator(ExplainMixin, ExportMixin, BaseEstimator):
    """The base class of all estimators.

    Attributes
    ----------
    backend_ : str or None
        The backend that ran the fit. None for a loaded model.
    bytes_sent_ : list of int
        The bytes that each worker sent. Defined only after `exactree.distributed.fit`.
    """

    features: Any = declare_parameter(
        None,
        COLUMNS,
        NONE,
        doc="""The columns to use as features, in order, by name or position. None uses all
        columns except the target and the weights.""",
    )
    ignore: Any = declare_parameter(
        None, COLUMNS, NONE, doc="The columns to exclude from the features, by name or position."
    )
    categorical: Any = declare_parameter(
        None,
        COLUMNS,
        NONE,
        doc="The columns to treat as unordered categories, whatever their type.",
    )
    categorical_features: Any = declare_parameter(
        None,
        SEQUENCE,
        allow_strings("from_dtype"),
        NONE,
        doc="""More columns to treat as unordered categories, in scikit-learn's forms: names, or
        indices or a boolean mask over `feature_names_in_`. "from_dtype" is the same as None:
        columns of text or of a categorical type are always categories.""",
    )
    ordinal: Any = declare_parameter(
        None,
        MAPPING,
        COLUMNS,
        NONE,
        doc="""The columns to treat as ordered categories. A dict gives the order, as in
        `{"size": ["S", "M", "L"]}`. A list uses the order that each column declares, or else
        sorts its values.""",
    )
    random_state: Any = declare_parameter(
        0,
        allow_integers(0),
        GENERATOR,
        NONE,
        doc="""The seed of all sampling and folds. An integer gives the same model on every backend
        and thread count. None draws a new seed from NumPy's global generator.""",
    )
    backend: str = declare_parameter(
        "auto",
        allow_strings("auto", *backends.BACKEND_NAMES),
        doc="""The kernel implementation. "auto" chooses by availability and data size. A named
        backend never falls back to another in `fit`. The model is the same on all of them.""",
    )
    n_jobs: int | None = declare_parameter(
        None,
        NONZERO_INTEGER,
        NONE,
        doc="""The number of threads. -1 uses all available cores, and -2 all but one. None uses
        all, up to the limit that `OMP_NUM_THREADS` or threadpoolctl sets.""",
    )
    max_memory: Any = declare_parameter(
        None,
        MEMORY_LIMIT,
        NONE,
        doc="""The memory limit of a fit: a byte count, a size such as "8GiB", or a dict of those
        with the keys "host" and "device". A fit that needs more runs out of core, and gives the
        same model. None uses the free memory.""",
    )
    verbose: int | None = declare_parameter(
        None,
        allow_integers(0),
        BOOLEAN,
        NONE,
        doc="""Progress reporting on standard error: 0 never reports, and 1 always does. None
        reports only on a terminal, once the fit has run for a second.""",
    )

    _is_classifier: ClassVar[bool]
    _params_type: ClassVar[type[MethodParams]]
    _public_name: ClassVar[str]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model to a table.

        Parameters
        ----------
        X : table-like
            The training data: a path, URI, glob or list of those (Parquet, Arrow IPC, CSV or ARFF);
            a Delta Lake or Iceberg table; an Arrow table, dataset or stream; a pandas, Polars or
            cuDF data frame; a dict of columns; a 2-D array on the host or the GPU; a sparse
            matrix; or the result of `read` or `exactree.select_rows`.
            Columns can be numeric, temporal or categorical. NaN and null are missing values.
        y : str or array-like of shape (n_rows,) or (n_rows, n_outputs)
            The target values, or the name of their column in `X`. Required unless `X` is the
            result of `read`. Decision trees, forests and bagging accept several outputs: a 2-D
            array, a table, or a list of column names.
        sample_weight : str or array-like of shape (n_rows,), default=None
            Finite, non-negative row weights, or the name of their column in `X`. A weight of 0
            excludes a row. None gives every row a weight of 1.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from exactree import DecisionTreeClassifier
        >>> table = {"size": ["S", "M", "L", "L"], "is_late": [False, False, True, True]}
        >>> DecisionTreeClassifier().fit(table, "is_late").predict({"size": ["L"]})
        array([ True])
        """
        return self._fit_data(read_for_fit(self, X, y, sample_weight))

    @add_shared_parameters(fit.__doc__)
    def read(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> TrainingData:
        """Read and encode a table as `fit` would, without fitting.

        Parameters
        ----------
        **options
            `drop_missing_target=True` drops the rows whose target is missing, which are otherwise
            an error. `offset` is gradient boosting's. Other options are internal.

        Returns
        -------
        TrainingData
            An opaque object to pass as `X` to any number of `fit` calls.

        Examples
        --------
        >>> from exactree import DecisionTreeRegressor
        >>> model = DecisionTreeRegressor()
        >>> data = model.read({"x": [1, 2, 3], "y": [10, None, 30]}, "y", drop_missing_target=True)
        >>> model.fit(data).get_n_leaves()
        2
        """
        check_parameters(self)
        if isinstance(X, TrainingData):
            if options.get("offset") is not None:
                raise ParameterError("X is the result of read, so pass offset to read instead.")
            return X.borrow()
        if self.backend != "auto":  # fail before a long read if the backend is unavailable
            backends.create_backend(self.backend, 1).close()
        options["roles"] = ColumnRoles(
            features=self.features,
            ignore=self.ignore,
            categorical=self.categorical,
            ordinal=self.ordinal,
            categorical_features=self.categorical_features,
        )
        has_weights = sample_weight is not None
        options["plan_read_size"] = partial(plan_read_size, self._create_params(), has_weights)
        with translate_memory_errors():
            return read_training_data(
                X, y, sample_weight, is_classification=self._is_classifier, **options
            )

    @add_shared_parameters()
    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, pos_label: Any = None
    ) -> Evaluation:
        """Compute the model's metrics on labeled rows, and those of a constant model.

        A file is streamed, so it may exceed memory.

        Returns
        -------
        Evaluation
            For a classifier, the error rate, ROC AUC, average precision, log loss, Brier score,
            metrics by class and confusion matrix. For a regressor, the squared and absolute
            errors, R² and the deviance.

        Examples
        --------
        >>> from exactree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier().fit({"x": [0, 1], "label": ["a", "b"]}, "label")
        >>> model.evaluate({"x": [0, 0, 1, 1], "label": ["a", "b", "b", "b"]}).error
        0.25
        """
        predictor = self._get_predictor()
        batches = predictor.read_labeled_batches(X, y, sample_weight)
        evaluator = evaluate_batches(predictor, batches, pos_label, self.backend, self.n_jobs)
        return evaluator.compute_evaluation()

    @add_shared_parameters()
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the accuracy of a classifier, or the R² of a regressor.

        Returns
        -------
        float
            The weighted score on `X`. For several outputs, the fraction of the rows whose classes
            are all correct, or the mean of the outputs' R².
        """
        predictor = self._get_predictor()
        batches = predictor.read_labeled_batches(X, y, sample_weight)
        results = predictor.map_batches(
            batches, predictor.predict_targets, self.backend, self.n_jobs
        )
        rows: Any = ((batch.target, predicted, batch.weights) for batch, predicted in results)
        return compute_score(predictor.model.schema.target, rows).score

    def select_output(self, output: str | int) -> Self:
        """Return a copy that predicts only one output of a multi-output model.

        Use it for `evaluate`, `report` and the other methods that describe one target. The copy
        has the same splits, and its impurities are still means over all the outputs.

        Parameters
        ----------
        output : str or int
            The output's name or index. The columns of an array are named "y0", "y1" and so on.

        Returns
        -------
        estimator
            A fitted estimator of the same class, without the out-of-bag attributes.

        Examples
        --------
        >>> from exactree import DecisionTreeRegressor
        >>> table = {"x": [0, 1], "low": [1, 2], "high": [5, 9]}
        >>> model = DecisionTreeRegressor().fit(table, ["low", "high"])
        >>> model.select_output("high").predict({"x": [1]})
        array([9.])
        """
        selected = copy(self)._set_model(select_output(self.model_, output))
        for name in ("oob_decision_function_", "oob_prediction_"):
            selected.__dict__.pop(name, None)
        return selected

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file, which `exactree.load` reads on any machine.

        Later releases can read this file, which is not true of a pickle.

        Parameters
        ----------
        path : str or path-like
            The output file or URI. An existing file is replaced, unless it is a data file.
        """
        write_model(self.model_, path)

    @property
    def model_(self) -> Model:
        """Model: The internal record of the fit. Its fields can change between releases."""
        return self._get_predictor().model

    @property
    def n_features_in_(self) -> int:
        """int: The number of columns of `X`, less a named target or weight column."""
        return len(self.model_.schema.array_column_names)

    @property
    def n_outputs_(self) -> int:
        """int: The number of targets."""
        return len(self.model_.schema.target.all_outputs)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """ndarray of shape (n_columns,): The names of those columns, in the order of `X`.

        It includes the excluded columns. Defined only if `X` had names.
        """
        schema = self.model_.schema
        if not schema.has_column_names:
            raise AttributeError("feature_names_in_ is undefined, because X had no column names.")
        return np.array(schema.array_column_names, object)

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """ndarray of shape (n_columns,) or None: A mask of the unordered categorical features.

        None if there are none.
        """
        schema, mask = self.model_.schema, np.zeros(self.n_features_in_, bool)
        mask[schema.column_indices] = schema.is_categorical | schema.is_ranked
        return mask if mask.any() else None

    @property
    def feature_importances_(self) -> np.ndarray:
        """ndarray of shape (n_columns,): Each column's fraction of the impurity decrease.

        It is 0 for an excluded column. All values are 0 if no split decreases the impurity.
        """
        model = self.model_
        return np.bincount(
            model.schema.column_indices, model.compute_importances(), self.n_features_in_
        )

    def _create_params(self, **extra_fields: Any) -> Any:
        """Return the `_params_type` record, filled from the parameters of the same names."""
        declared = get_declared_parameters(self)
        names = [field.name for field in fields(self._params_type) if field.name in declared]
        values = {name: getattr(self, name) for name in names}
        return self._params_type(is_classifier=self._is_classifier, **values, **extra_fields)

    def _prepare_data(self, data: TrainingData) -> TrainingData:
        """Reject or convert the features that the method does not support."""
        return data

    def _fit_model(self, context: FitContext, params: Any) -> Model:
        """Call the method's fitting procedure in `exactree.training`."""
        raise NotImplementedError

    def _fit_data(
        self, data: TrainingData, validation: Any = None, groups: Any = None, **options: Any
    ) -> Self:
        """`options` are keyword arguments of `_fit_model`."""
        with closing(data):
            data, params = self._prepare_data(data), self._create_params()
            check_target(data, params)
            seed = resolve_seed(self.random_state)
            with open_fit_context(
                data, params, seed=seed, validation=validation, groups=groups
            ) as context:
                model = label_model(self._fit_model(context, params, **options), self)
                if model.has_class_weights:
                    model = record_class_fractions(model, context)
        self.backend_: str | None = context.backend.name
        metadata = model.metadata._replace(has_unequal_weights=data.has_unequal_weights)
        self._set_model(redact_model(replace(model, metadata=metadata)))
        self._emit_fit_warnings()
        return self

    def _emit_fit_warnings(self) -> None:
        """Warn if the fitted model is unlikely to be what the user expects."""

    def _set_model(self, model: Model) -> Self:
        self._predictor = Predictor(model)
        return self

    def _check_is_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)  # raises NotFittedError

    def _get_predictor(self) -> Predictor:
        self._check_is_fitted()
        return self._predictor

    def _get_fit_attribute(self, name: str) -> np.ndarray:
        if name not in self.model_.fit_attributes:
            raise AttributeError(f"A fit with these parameters does not record {name!r}.")
        return self.model_.fit_attributes[name]

    def _map_batches(self, X: Any, function: Callable[[Backend, Array], np.ndarray]) -> np.ndarray:
        """Apply `function` to the matrix of each batch of `X`, and concatenate the results."""
        predictor = self._get_predictor()
        batches = predictor.read_batches(X)
        pairs = predictor.map_batches(batches, function, self.backend, self.n_jobs)
        results = [result for _, result in pairs]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._params_type in (DecisionTreeParams, BaggingParams)
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags


def read_for_fit(
    estimator: Estimator, X: Any, y: Any, sample_weight: Any, **options: Any
) -> TrainingData:
    """Read a table for exactly one fit, which on a GPU starts before the last column is decoded.

    `options` are those of `Estimator.read`.
    """
    can_defer = partial(backends.prefers_gpu, estimator.backend)
    return estimator.read(X, y, sample_weight, can_defer=can_defer, **options)
