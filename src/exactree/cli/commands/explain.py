"""`exactree explain`."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_table
from exactree.cli.output_files import check_output
from exactree.errors import ParameterError

if TYPE_CHECKING:
    import pyarrow as pa

    from exactree.data import Batch
    from exactree.explain.shap import Contributions
    from exactree.model import Predictor

_DEFAULT_PRINTED_ROWS = 10


class _ExplainedBatch(NamedTuple):
    kept_columns: "pa.Table"
    sentences: list[str]
    contributions: "Contributions | None"


def explain(
    model_file: options.ModelFile,
    data: options.Data,
    rows: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The first N rows. By default 10, or all with -o."),
    ] = None,
    shap: Annotated[bool, typer.Option("--shap", help="Add each feature's SHAP value.")] = False,
    tree: Annotated[
        int | None, typer.Option(metavar="N", help="Explain one tree of an ensemble, from 0.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file.")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--target", "-t", metavar="NAME", help="One of several outputs.")
    ] = None,
    keep: options.Keep = None,
    n_jobs: options.Jobs = None,
    where: options.Where = None,
    as_json: options.Json = False,
) -> None:
    """Explain each row's prediction.

    A tree gives the row's decision path. An ensemble gives the largest feature contributions.

    \b
    Examples:
      exactree explain model.tree new.parquet --rows 3
      exactree explain model.tree new.parquet --shap --keep id -o reasons.parquet
    """
    from exactree.explain.rows import read_input_batches
    from exactree.model import Predictor, read_model
    from exactree.model.outputs import select_named_output

    options.check_backend_options("auto", n_jobs)
    if keep and output is None:
        raise ParameterError("--keep requires an output file. Pass one with -o.")
    predictor = Predictor(select_named_output(read_model(model_file), target))
    max_rows = rows or (None if output else _DEFAULT_PRINTED_ROWS)
    selection = options.select_data(data, where)
    batches = read_input_batches(predictor, selection, options.parse_names(keep), max_rows)
    results = _explain_batches(predictor, batches, tree, shap, n_jobs)
    if output is not None:
        from exactree.cli.row_results import write_results

        check_output(output, data, [model_file], result_column="explanation")
        tables = ((result.kept_columns, _build_table(result)) for result in results)
        write_results(output, tables, as_json)
        return
    records = chain.from_iterable(map(_iter_records, results))
    if as_json:
        print_json({"rows": [*records]})
    else:
        for row, record in enumerate(records):
            print_lines(f"Row {row}: {record['explanation']}")
            if shap:
                _print_contributions(record)


def _explain_batches(
    predictor: "Predictor",
    batches: Iterator["Batch"],
    tree_index: int | None,
    with_shap: bool,
    n_jobs: int | None,
) -> Iterator[_ExplainedBatch]:
    from exactree.explain.decision_path import create_explainer, explain_batch

    explainer, tree_shap = create_explainer(predictor, tree_index, n_jobs), None
    if with_shap:
        from exactree.explain.shap import TreeShap

        tree_shap = TreeShap(predictor, n_jobs)
    for batch in batches:
        contributions = None
        if tree_shap is not None:
            ((_, values),) = predictor.map_batches([batch], tree_shap, n_jobs=n_jobs)
            contributions = tree_shap.to_contributions(values)
        yield _ExplainedBatch(
            kept_columns=batch.kept_columns,
            sentences=explain_batch(predictor, explainer, batch, n_jobs),
            contributions=contributions,
        )


def _iter_records(result: _ExplainedBatch) -> Iterator[dict[str, Any]]:
    shap = result.contributions
    for row, sentence in enumerate(result.sentences):
        if shap is None:
            yield {"explanation": sentence}
            continue
        yield {
            "explanation": sentence,
            "scale": shap.scale,
            "classes": shap.classes,
            "base": shap.base.tolist(),
            "shap": dict(zip(shap.features, shap.values[row].tolist(), strict=True)),
        }


def _print_contributions(record: dict[str, Any]) -> None:
    import numpy as np

    base = np.atleast_1d(record["base"])
    nonzero = {
        name: np.atleast_1d(value) for name, value in record["shap"].items() if np.any(value)
    }
    ranked = sorted(nonzero.items(), key=lambda item: -np.abs(item[1]).max())
    lines = [("(base)", base), *ranked, ("(total)", sum(nonzero.values(), base))]
    rows = [[f"  {name}", *(f"{value:+.5g}" for value in values)] for name, values in lines]
    print_table([f"  {record['scale']}", *(record["classes"] or [""])], rows, "<" + ">" * len(base))
    print_lines("")


def _build_table(result: _ExplainedBatch) -> "pa.Table":
    import pyarrow as pa

    sentences = pa.array(result.sentences, pa.large_string())
    if result.contributions is None:
        return pa.table({"explanation": sentences})
    return result.contributions.to_arrow().add_column(0, "explanation", sentences)
