"""Selects the task, and creates the estimator from `--method` and the parameters."""

import difflib
from enum import StrEnum
from typing import Any

import exactree
from exactree.errors import ParameterError

_MAX_INTEGER_CLASSES = 30


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


def _get_estimator_names(prefix: str) -> dict[Task, str]:
    return {Task.CLASSIFICATION: f"{prefix}Classifier", Task.REGRESSION: f"{prefix}Regressor"}


METHODS = {
    "tree": _get_estimator_names("DecisionTree"),
    "cart": _get_estimator_names("CART"),
    "aid": {Task.REGRESSION: "AIDRegressor"},
    "id3": {Task.CLASSIFICATION: "ID3Classifier"},
    "c45": {Task.CLASSIFICATION: "C45Classifier"},
    "chaid": _get_estimator_names("CHAID"),
    "bagging": _get_estimator_names("Bagging"),
    "forest": _get_estimator_names("RandomForest"),
    "extra-trees": _get_estimator_names("ExtraTrees"),
    "adaboost": _get_estimator_names("AdaBoost"),
    "boosting": _get_estimator_names("GradientBoosting"),
}


# With these parameters, the method's validation rows decide the size of its model.
_VALIDATION_DEFAULTS: dict[str, dict[str, Any]] = {
    "cart": {"cv": None},
    "boosting": {"n_iter_no_change": 10},
}


def get_validation_defaults(method: str) -> dict[str, Any]:
    if method not in _VALIDATION_DEFAULTS:
        raise ParameterError(
            "--validation requires --method cart (for pruning) or boosting (for early stopping), "
            f"not {method}."
        )
    return _VALIDATION_DEFAULTS[method]


def _get_tasks(method: str) -> list[Task]:
    if method not in METHODS:
        raise ParameterError(f"--method must be one of {', '.join(METHODS)}, not {method!r}.")
    return list(METHODS[method])


def create_estimator(method: str, task: Task, parameters: dict[str, Any]) -> Any:
    """`parameters["estimator"]` may be a method name, whose parameters are `estimator__*`."""
    if task not in _get_tasks(method):
        alternatives = [name for name, tasks in METHODS.items() if task in tasks]
        raise ParameterError(
            f"--method {method} does not support {task}. Use {', '.join(alternatives)}."
        )
    estimator = getattr(exactree, METHODS[method][task])()
    if any(name.startswith("estimator__") for name in parameters):
        parameters = {"estimator": "tree"} | parameters
    for name in sorted(parameters):  # so `estimator` comes before its own parameters
        _check_parameter_name(estimator, method, name)
        value = parameters[name]
        if name == "estimator" and isinstance(value, str):
            value = create_estimator(value, task, {})
        estimator.set_params(**{name: value})
    return estimator


def _check_parameter_name(estimator: Any, method: str, name: str) -> None:
    valid_names = estimator.get_params()
    if name in valid_names:
        return
    matches = difflib.get_close_matches(name, valid_names, n=1, cutoff=0.8)
    fix = (
        f"Did you mean {matches[0]}?"
        if matches
        else f"Its parameters are {', '.join(valid_names)}."
    )
    if "estimator" in valid_names and not matches:
        fix += " Set a parameter of its trees with --set estimator__NAME=VALUE."
    raise ParameterError(
        f"--method {method} ({type(estimator).__name__}) has no parameter {name!r}. {fix}"
    )


def infer_task(
    method: str, parameters: dict[str, Any], data: Any, targets: list[str]
) -> tuple[Task, str]:
    """Return the task, and the reason for it."""
    from exactree.training.tree import CLASSIFIER_CRITERION_NAMES, CRITERIA

    if len(tasks := _get_tasks(method)) == 1:
        return tasks[0], f"the method is {method}"
    if (loss := parameters.get("loss")) is not None:
        accepting = [task for task in tasks if _accepts_loss(METHODS[method][task], loss)]
        if len(accepting) == 1:
            return accepting[0], f"the loss is {loss}"
    if str(criterion := parameters.get("criterion")) in CRITERIA:
        task = Task.CLASSIFICATION if criterion in CLASSIFIER_CRITERION_NAMES else Task.REGRESSION
        return task, f"the criterion is {criterion}"
    reason_by_task = dict(_infer_task_from_target(data, target) for target in reversed(targets))
    if len(reason_by_task) > 1:
        reasons = ", and ".join(reason_by_task.values())
        raise ParameterError(f"The targets suggest different tasks: {reasons}. Pass --task.")
    return reason_by_task.popitem()


def _accepts_loss(estimator_name: str, loss: object) -> bool:
    from exactree.estimators.validation import get_declared_parameters

    parameter = get_declared_parameters(getattr(exactree, estimator_name)).get("loss")
    return parameter is not None and any(
        each.is_satisfied_by(loss) for each in parameter.constraints
    )


def _infer_task_from_target(data: Any, target: str) -> tuple[Task, str]:
    import numpy as np

    from exactree.data.arrow_types import TypeFamily, get_type_family
    from exactree.data.conversion import get_arrow_type
    from exactree.data.io.base import TextRoles
    from exactree.data.io.dispatch import open_source
    from exactree.data.targets import encode_regression_target

    source = open_source(data)
    source.check_columns([target])
    source.declare_roles(TextRoles(targets={target: ()}))
    values = source.read([target]).columns[target]
    if (family := get_type_family(get_arrow_type(values))) is not TypeFamily.NUMBER:
        return Task.CLASSIFICATION, f"{target} holds {family.value if family else 'no numbers'}"
    numbers = encode_regression_target(target, values)
    numbers = numbers[~np.isnan(numbers)]
    if (numbers != np.floor(numbers)).any():
        return Task.REGRESSION, f"{target} holds non-integers"
    n_values = len(np.unique(numbers))
    is_classification = n_values <= max(min(_MAX_INTEGER_CLASSES, len(numbers) // 2), 2)
    task = Task.CLASSIFICATION if is_classification else Task.REGRESSION
    return task, f"{target} has {n_values:,} distinct values"
