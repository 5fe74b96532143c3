"""`exactree show`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_raw_lines, print_table
from exactree.cli.summaries import describe_columns, describe_model, format_model_summary
from exactree.errors import ParameterError
from exactree.utils.strings import pluralize

if TYPE_CHECKING:
    import pyarrow as pa

    from exactree.model import Model


def show(
    model_file: options.ModelFile,
    max_depth: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The maximum depth to print.")
    ] = None,
    tree: Annotated[
        int, typer.Option(metavar="N", help="The tree's index in an ensemble, from 0.")
    ] = 0,
    as_json: options.Json = False,
) -> None:
    """Print a saved model's tree as rules, and CART's pruning table.

    \b
    Examples:
      exactree show model.tree --max-depth 3
      exactree show forest.tree --tree 7
    """
    from exactree.explain.text import format_lines
    from exactree.model import read_model

    model = read_model(model_file)
    n_trees = len(model.trees)
    if not 0 <= tree < n_trees:
        raise ParameterError(
            f"The model has {pluralize(n_trees, 'tree')}, so --tree must be from 0 to "
            f"{n_trees - 1}, not {tree}."
        )
    lines = format_lines(model, tree, max_depth)
    if as_json:
        print_json(_build_record(model) | {"text": list(lines)})
        return
    print_lines(
        format_model_summary(model) + (f"; this is --tree {tree}" if n_trees > 1 else ""), ""
    )
    print_raw_lines(lines)
    if (pruning_table := model.get_pruning_table()) is not None:
        _print_pruning_table(pruning_table)


def _print_pruning_table(table: "pa.Table") -> None:
    header = [name for name in table.column_names if name != "chosen"]
    rows = [
        [*(_format_number(row[name]) for name in header), "<- this tree" * row["chosen"]]
        for row in table.to_pylist()
    ]
    print_lines("", "The pruning path:")
    print_table([*header, ""], rows, ">" * len(header) + "<")


def _format_number(number: float) -> str:
    return f"{number:,}" if isinstance(number, int) else f"{number:#.5g}"


def _build_record(model: "Model") -> dict[str, Any]:
    names = [feature.name for feature in model.schema.features]
    pruning_table = model.get_pruning_table()
    return describe_model(model) | {
        "columns": describe_columns(model.schema),
        "importances": dict(zip(names, model.compute_importances().tolist(), strict=True)),
        "pruning_table": None if pruning_table is None else pruning_table.to_pylist(),
    }
