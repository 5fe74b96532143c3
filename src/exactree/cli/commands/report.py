"""`exactree report`."""

from typing import Annotated

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines
from exactree.cli.output_files import check_output, guard_write
from exactree.errors import ParameterError


def report(
    model_file: options.ModelFile,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="An .html file.")],
    data: Annotated[
        list[str] | None, typer.Argument(metavar="[DATA]", help="Rows to evaluate the model on.")
    ] = None,
    target: options.Target = None,
    weight: options.Weight = None,
    pos_label: options.PosLabel = None,
    tree: Annotated[
        int, typer.Option(metavar="N", help="The first of an ensemble's trees to include.")
    ] = 0,
    where: options.Where = None,
    as_json: options.Json = False,
) -> None:
    """Write a self-contained HTML page for exploring a model.

    \b
    Examples:
      exactree report model.tree -o tree.html
      exactree report model.tree test.parquet -o tree.html
    """
    from exactree.explain.report import render_page, write_page
    from exactree.explain.rows import LabeledData
    from exactree.model import Predictor, read_model
    from exactree.model.outputs import select_named_output

    model = read_model(model_file)
    column = None if model.schema.target.outputs else target
    if not data and (where or (column, weight, pos_label) != (None, None, None)):
        raise ParameterError(
            "--target, --weight, --where and --pos-label apply to DATA. Pass DATA too."
        )
    model = select_named_output(model, target)
    check_output(output, data or [], [model_file])
    selection = options.select_data(data, where)
    labeled_data = LabeledData.from_input(model, selection, target, weight) if data else None
    page = render_page(Predictor(model), labeled_data, tree, pos_label)
    with guard_write(output):
        write_page(page, output)
    if as_json:
        print_json({"output": output, "evaluated": labeled_data is not None})
    else:
        print_lines(f"Wrote {output}")
