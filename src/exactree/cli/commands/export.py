"""`exactree export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_raw_lines
from exactree.cli.output_files import check_output, guard_write
from exactree.errors import ExportError, ParameterError
from exactree.utils.strings import pluralize

if TYPE_CHECKING:
    from exactree.model import Model


class Format(StrEnum):
    SQL = "sql"
    ONNX = "onnx"
    TREELITE = "treelite"
    DOT = "dot"
    JSON = "json"


_FORMAT_FLAGS = {
    Format.SQL: {"table", "schema", "dialect", "probabilities", "leaf", "keep", "column"},
    Format.DOT: {"tree", "max_depth"},
}


def export(
    context: typer.Context,
    model_file: options.ModelFile,
    format: Annotated[
        Format | None, typer.Option("--format", "-f", help="By default, the output's suffix.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="By default, print it.")
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="SQL: the input table.")] = None,
    schema: Annotated[str | None, typer.Option(metavar="NAME", help="SQL: its schema.")] = None,
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help="SQL: duckdb (default), postgresql, sqlite.")
    ] = None,
    probabilities: Annotated[
        bool | None, typer.Option("--probabilities", help="SQL: add each class's probability.")
    ] = None,
    leaf: Annotated[
        bool | None, typer.Option("--leaf", help="SQL: add the index of each row's leaf.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="SQL: return these columns too.")
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="FEATURE=NAME", help="SQL: a renamed column.")
    ] = None,
    tree: Annotated[int | None, typer.Option(metavar="N", help="DOT: tree index, from 0.")] = None,
    max_depth: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="DOT: the maximum depth.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as SQL, ONNX, a Treelite checkpoint, Graphviz DOT or JSON.

    SQL, ONNX and Treelite take the same branches as predict on every row. A model that they
    cannot represent is an error.

    \b
    Examples:
      exactree export model.tree --format sql --table orders --dialect postgresql --keep id
      exactree export model.tree -o model.onnx
      exactree export model.tree --format treelite -o checkpoint.tl
      exactree export model.tree --max-depth 3 -o model.dot
    """
    from exactree.model import read_model
    from exactree.utils.files import atomic_write

    format = format or _infer_format(output)
    flags = options.get_flag_values(context)
    _check_flags(format, flags)
    model = read_model(model_file)
    if output is None:
        _print_export(format, model, flags, as_json)
        return
    check_output(output, [], [model_file])
    content = _export_bytes(format, model, flags)
    with guard_write(output), atomic_write(output) as temporary_path:
        temporary_path.write_bytes(content)
    if as_json:
        print_json({"format": format, "output": output, "n_bytes": len(content)})
    else:
        print_lines(f"Wrote {pluralize(len(content), 'byte')} of {format.name} to {output}")


def _infer_format(output: str | None) -> Format:
    try:
        return Format("" if output is None else Path(output).suffix[1:].lower())
    except ValueError:
        raise ParameterError("Pass --format: sql, onnx, treelite, dot or json.") from None


def _check_flags(format: Format, flags: dict[str, Any]) -> None:
    for flag_format, names in _FORMAT_FLAGS.items():
        if flag_format is not format and (unsupported := sorted(names & flags.keys())):
            raise ParameterError(
                f"--{unsupported[0].replace('_', '-')} is only for --format {flag_format}."
            )
    if format is Format.SQL and "table" not in flags:
        raise ParameterError("--format sql requires --table, the name of the query's input table.")


def _print_export(format: Format, model: "Model", flags: dict[str, Any], as_json: bool) -> None:
    if format in (Format.ONNX, Format.TREELITE):
        raise ParameterError(f"{format.name} is a binary format. Pass an output file with -o.")
    text = _export_text(format, model, flags)
    if as_json:
        print_json({"format": format, "text": text})
    elif _can_print_verbatim(text):
        print_raw_lines([text.removesuffix("\n")])
    else:
        raise ExportError(
            "The text has control characters, or characters that standard output cannot encode. "
            "Pass an output file with -o."
        )


def _can_print_verbatim(text: str) -> bool:
    """Escaping a character, as other commands do, would change a query's meaning."""
    encoding = sys.stdout.encoding
    is_safe = not sys.stdout.isatty() or text.replace("\n", "").isprintable()
    return is_safe and text.encode(encoding, "replace").decode(encoding) == text


def _export_bytes(format: Format, model: "Model", flags: dict[str, Any]) -> bytes:
    if format is Format.ONNX:
        from exactree.export.onnx import to_onnx

        return to_onnx(model).SerializeToString()
    if format is Format.TREELITE:
        from exactree.export.treelite import to_treelite

        return to_treelite(model).serialize_bytes()
    return _export_text(format, model, flags).encode()


def _export_text(format: Format, model: "Model", flags: dict[str, Any]) -> str:
    from exactree.explain.dot import to_dot
    from exactree.explain.json import to_json

    if format is Format.SQL:
        return _export_sql(model, flags)
    if format is Format.JSON:
        return to_json(model)
    return to_dot(model, flags.get("tree", 0), flags.get("max_depth"))


def _export_sql(model: "Model", flags: dict[str, Any]) -> str:
    from exactree.export.sql import to_sql

    renames = [text.rpartition("=") for text in flags.get("column", ())]
    if not all(equals for _, equals, _ in renames):
        raise ParameterError("--column takes FEATURE=NAME, such as price=unit_price.")
    return to_sql(
        model,
        [flags[part] for part in ("schema", "table") if part in flags],
        flags.get("dialect", "duckdb"),
        probabilities=flags.get("probabilities", False),
        leaf=flags.get("leaf", False),
        keep=options.parse_names(flags.get("keep")),
        columns={feature: name for feature, _, name in renames},
    )
