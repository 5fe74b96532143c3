"""Cross-validation of a saved model's method and parameters."""

from typing import Any

import numpy as np
from sklearn.base import clone

from exactree.data import Batch, Schema, TrainingData
from exactree.data.categorical import CategoryEncoder
from exactree.errors import ParameterError
from exactree.estimators import load
from exactree.evaluation import Evaluation, create_evaluator
from exactree.growth.sampling import make_stratified_folds
from exactree.model import Predictor

SEED = 0


def load_unfitted_estimator(model_file: str) -> Any:
    """Return a clone of the saved estimator, restricted to the saved model's features."""
    saved = load(model_file)
    estimator, schema = clone(saved), saved.model_.schema
    if hasattr(estimator, "warm_start"):  # or each fold would keep the previous fold's trees
        estimator.set_params(warm_start=False)
    if schema.has_column_names:
        # Otherwise an extra column, such as weights or predictions, would become a feature.
        estimator.set_params(features=[feature.name for feature in schema.features], ignore=None)
    return estimator


def cross_validate(
    estimator: Any, table: TrainingData, n_folds: int, pos_label: str | None
) -> Evaluation:
    """Predict each row with the model that was fitted without its fold, and pool the rows."""
    if n_folds > table.n_rows:
        raise ParameterError(
            f"--cv is {n_folds}, but DATA has only {table.n_rows} rows. Reduce --cv."
        )
    evaluator = None
    for test_rows in make_stratified_folds(SEED, table.target, n_folds):
        train_rows = np.delete(np.arange(table.n_rows), test_rows)
        predictor = Predictor(estimator.fit(table.take(train_rows)).model_)
        matrix = table.build_matrix(predictor.exact_thresholds, test_rows)
        matrix = _recode_categories(matrix, table.schema, predictor.model.schema)
        batch = Batch(
            matrix=matrix
            if table.offsets is None
            else np.hstack([matrix, table.offsets[test_rows]]),
            target=table.target[test_rows],
            weights=None if table.weights is None else table.weights[test_rows],
        )
        evaluator = evaluator or create_evaluator(predictor.model, pos_label)
        evaluator.add_batches(predictor, [batch], estimator.backend, estimator.n_jobs)
    assert evaluator is not None
    return evaluator.compute_evaluation()


def _recode_categories(matrix: np.ndarray, source: Schema, destination: Schema) -> np.ndarray:
    """A model stores only some of its table's categories, and may order them differently."""
    for index, (old, new) in enumerate(zip(source.features, destination.features, strict=True)):
        if old.categories != new.categories:
            encoder = CategoryEncoder(new.categories, new.type)
            codes = encoder.encode_dictionary(old.to_category_array())
            is_present = ~np.isnan(matrix[:, index])
            new_codes = codes[matrix[is_present, index].astype(np.intp)]
            matrix[is_present, index] = np.where(new_codes < 0, np.nan, new_codes)
    return matrix
