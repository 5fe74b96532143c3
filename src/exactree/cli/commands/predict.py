"""`exactree predict`."""

from typing import TYPE_CHECKING, Annotated

import typer

from exactree.cli import options
from exactree.cli.output_files import check_output
from exactree.export.column_names import get_leaf_names, get_output_suffixes, get_prediction_names

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from exactree.backends.base import Backend
    from exactree.model import Model
    from exactree.utils.arrays import Array


def predict(
    model_file: options.ModelFile,
    data: options.Data,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file.")
    ],
    keep: options.Keep = None,
    no_probabilities: Annotated[
        bool, typer.Option("--no-probabilities", help="Write only the predicted class.")
    ] = False,
    leaf: Annotated[bool, typer.Option("--leaf", help="Add the index of each row's leaf.")] = False,
    backend: options.Backend = "auto",
    n_jobs: options.Jobs = None,
    where: options.Where = None,
    as_json: options.Json = False,
) -> None:
    """Write a prediction for each row, and class probabilities.

    Columns are matched by name. Rows stream through in order, so the data may exceed memory.

    \b
    Examples:
      exactree predict model.tree new.parquet -o scored.parquet
      exactree predict late.tree flights/ --keep carrier,flight -o scored.csv
    """
    from exactree.cli.row_results import write_results
    from exactree.model import Predictor, read_model

    options.check_backend_options(backend, n_jobs)
    model = read_model(model_file)
    first_column = get_prediction_names([], get_output_suffixes(model.schema.target)[0])[0]
    check_output(output, data, [model_file], result_column=first_column)
    predictor = Predictor(model)
    batches = predictor.read_batches(options.select_data(data, where), options.parse_names(keep))
    with_probabilities = model.is_classifier and not no_probabilities
    predict_batch = predictor.predict_outputs if with_probabilities else predictor.predict_targets

    def predict_table(kernels: "Backend", matrix: "Array") -> "pa.Table":
        table = _build_results(model, predict_batch(kernels, matrix), with_probabilities)
        if not leaf:
            return table
        return _append_leaves(table, model, predictor.predict_all_leaves(kernels, matrix))

    results = predictor.map_batches(batches, predict_table, backend, n_jobs)
    write_results(output, ((batch.kept_columns, table) for batch, table in results), as_json)


def _append_leaves(table: "pa.Table", model: "Model", leaves: "np.ndarray") -> "pa.Table":
    import pyarrow as pa

    from exactree.data.conversion import to_arrow

    names = [*table.column_names, *get_leaf_names(len(model.trees), model.is_single_tree)]
    return pa.Table.from_arrays([*table.columns, *map(to_arrow, leaves.T)], names)


def _build_results(
    model: "Model", predictions: "np.ndarray", has_probabilities: bool
) -> "pa.Table":
    """`predictions` holds each row's class codes or numbers, or else its class probabilities."""
    import pyarrow as pa

    from exactree.data.conversion import to_arrow

    target, columns, names = model.schema.target, [], []
    codes = model.to_predictions(predictions) if has_probabilities else predictions
    for index, suffix in enumerate(get_output_suffixes(target)):
        output = target.all_outputs[index]
        columns.append(output.to_arrow(codes[:, index] if target.outputs else codes))
        if has_probabilities:
            columns += map(to_arrow, predictions[:, target.value_slices[index]].T)
        names += get_prediction_names(output.get_class_names() if has_probabilities else [], suffix)
    return pa.Table.from_arrays(columns, names)
