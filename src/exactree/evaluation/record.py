"""The result of `evaluate`."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """The metrics that an estimator's ``evaluate`` method returns.

    They have scikit-learn's definitions, and are weighted by ``sample_weight``. A metric of the
    other task is None, and one that the rows do not define is NaN. A class that was not seen in
    training has a predicted probability of 0.

    Attributes
    ----------
    n_rows : int
        The number of rows that were evaluated, including any with a weight of 0.
    is_weighted : bool
        Whether ``sample_weight`` was given.
    error : float
        The error rate of a classifier, or the mean squared error of a regressor.
    standard_error : float
        The standard error of ``error``.
    score : float
        The accuracy of a classifier, or the R² of a regressor.
    loss : str
        The name of the loss that the model was fitted to, such as "quantile".
    deviance : float
        The mean of that loss.
    baseline : dict of str to float
        Each metric of a constant model, by attribute name. That model predicts the class fractions
        of the evaluated rows, or their mean. For ``mae`` and ``deviance`` it predicts the median
        or the quantile that the loss aims at.
    roc_auc, average_precision : float or None
        With two classes, those of ``pos_label``. Otherwise the unweighted means over the classes
        that occur, each against the rest.
    log_loss, brier_score, balanced_accuracy : float or None
        With two classes, the Brier score is halved, so that it lies in [0, 1].
    pos_label : str or None
        The name of the positive class.
    by_class : pyarrow.Table or None
        One row for each class: ``class``, ``weight``, ``precision``, ``recall``, ``roc_auc`` and
        ``average_precision``, then each of those four metrics with the prefix ``baseline_``. With
        two classes, only ``pos_label`` has the last two metrics.
    confusion : pyarrow.Table or None
        The confusion matrix, with one row for each pair of classes that occurs. The columns
        ``actual`` and ``predicted`` are class names as strings, and ``weight`` is the total weight
        of the pair's rows. ``actual`` is null for a class that was not seen in training.
    rmse, mae : float or None
        The root mean squared error and the mean absolute error of a regressor.

    Examples
    --------
    >>> import exactree
    >>> model = exactree.DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])
    >>> evaluation = model.evaluate([[0], [0], [1], [1]], ["no", "no", "no", "yes"])
    >>> evaluation.n_rows, evaluation.error, evaluation.score
    (4, 0.25, 0.75)
    >>> evaluation.average_precision, evaluation.baseline["average_precision"]
    (0.5, 0.25)
    >>> evaluation.confusion.to_pydict()
    {'actual': ['no', 'no', 'yes'], 'predicted': ['no', 'yes', 'yes'], 'weight': [2.0, 1.0, 1.0]}
    """

    n_rows: int
    is_weighted: bool
    error: float
    standard_error: float
    score: float
    loss: str
    deviance: float
    baseline: dict[str, float]
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    brier_score: float | None = None
    balanced_accuracy: float | None = None
    pos_label: str | None = None
    by_class: pa.Table | None = None
    confusion: pa.Table | None = None
    rmse: float | None = None
    mae: float | None = None
