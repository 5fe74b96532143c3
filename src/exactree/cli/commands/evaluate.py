"""`exactree evaluate`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_table
from exactree.errors import ParameterError
from exactree.explain.evaluation import (
    TextTable,
    build_confusion_matrix,
    find_top_misclassifications,
    format_class_metrics,
    format_metrics,
    format_weight,
    get_count_name,
)
from exactree.utils.strings import pluralize

if TYPE_CHECKING:
    from exactree.evaluation import Evaluation


def evaluate(
    model_file: options.ModelFile,
    data: options.Data,
    target: options.Target = None,
    weight: options.Weight = None,
    pos_label: options.PosLabel = None,
    cv: Annotated[
        int | None,
        typer.Option(metavar="K", min=2, help="Cross-validate the model's method with K folds."),
    ] = None,
    drop_missing_target: options.DropMissingTarget = False,
    backend: options.Backend = "auto",
    n_jobs: options.Jobs = None,
    where: options.Where = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model on a test file, or by cross-validation, beside a constant model.

    \b
    Examples:
      exactree evaluate model.tree test.parquet
      exactree evaluate model.tree train.parquet --cv 10
    """
    from exactree.evaluation import evaluate_batches
    from exactree.model import Predictor, read_model
    from exactree.model.outputs import select_named_output

    options.check_backend_options(backend, n_jobs)
    model, data = read_model(model_file), options.select_data(data, where)
    if cv is not None and model.schema.target.outputs:
        raise ParameterError("--cv requires a model of one output. Evaluate on held-out DATA.")
    model = select_named_output(model, target)
    target = model.schema.target.name if target is None else target
    if cv is not None:
        from exactree.cli.cross_validation import cross_validate, load_unfitted_estimator

        estimator = load_unfitted_estimator(model_file).set_params(backend=backend, n_jobs=n_jobs)
        offset = model.schema.offset
        if offset is not None and offset.column is None:
            raise ParameterError("--cv requires a model whose offset is a column, not an array.")
        table = estimator.read(
            data,
            target,
            weight,
            drop_missing_target=drop_missing_target,
            offset=offset and offset.column,
        )
        evaluation, n_dropped = cross_validate(estimator, table, cv, pos_label), table.n_dropped
    elif drop_missing_target:
        raise ParameterError(
            "--drop-missing-target requires --cv. Remove the rows with a missing target from DATA."
        )
    else:
        predictor = Predictor(model)
        batches = predictor.read_labeled_batches(data, target, weight)
        evaluator = evaluate_batches(predictor, batches, pos_label, backend, n_jobs)
        evaluation, n_dropped = evaluator.compute_evaluation(), 0
    if as_json:
        print_json(_build_record(evaluation) | {"folds": cv, "n_dropped": n_dropped})
    else:
        _print_evaluation(evaluation, cv, n_dropped)


def _build_record(evaluation: "Evaluation") -> dict[str, Any]:
    by_class, confusion = evaluation.by_class, evaluation.confusion
    error_key, score_key = ("mse", "r2") if confusion is None else ("error_rate", "accuracy")
    keys = {name: name for name in evaluation.baseline} | {"error": error_key, "score": score_key}
    return {
        "n_rows": evaluation.n_rows,
        "is_weighted": evaluation.is_weighted,
        **{key: getattr(evaluation, name) for name, key in keys.items()},
        "standard_error": evaluation.standard_error,
        "loss": evaluation.loss,
        "baseline": {key: evaluation.baseline[name] for name, key in keys.items()},
        "pos_label": evaluation.pos_label,
        "by_class": None if by_class is None else by_class.to_pylist(),
        "confusion": None if confusion is None else confusion.to_pylist(),
    }


def _print_evaluation(evaluation: "Evaluation", n_folds: int | None, n_dropped: int) -> None:
    procedure = f"{n_folds}-fold cross-validation" if n_folds else "Tested"
    dropped = f", after dropping {n_dropped:,} without a target" if n_dropped else ""
    weighted = ". Every figure is weighted." * evaluation.is_weighted
    print_lines(f"{procedure} on {pluralize(evaluation.n_rows, 'row')}{dropped}{weighted}")
    _print_text_table(format_metrics(evaluation))
    if evaluation.confusion is not None:
        _print_text_table(format_class_metrics(evaluation))
        _print_confusion(evaluation)


def _print_text_table(table: TextTable) -> None:
    print_lines("")
    print_table(table.header, table.rows, "<" + ">" * (len(table.header) - 1))
    if table.note:
        print_lines(table.note)


def _print_confusion(evaluation: "Evaluation") -> None:
    if (matrix := build_confusion_matrix(evaluation.confusion)) is not None:
        rows = [
            [actual, *map(format_weight, weights)]
            for actual, weights in zip(matrix.actual, matrix.weights, strict=True)
        ]
        _print_text_table(TextTable(header=["actual \\ predicted", *matrix.predicted], rows=rows))
        return
    rows = [
        [actual, predicted, format_weight(weight)]
        for actual, predicted, weight in find_top_misclassifications(evaluation.confusion)
    ]
    if rows:
        print_lines("", "The most frequent misclassifications (--json prints the full matrix):")
        print_table(["actual", "predicted", get_count_name(evaluation)], rows, "<<>")
