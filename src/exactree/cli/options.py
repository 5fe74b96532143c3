"""The arguments and options that commands share, and their parsers."""

import ast
import csv
from functools import reduce
from typing import Annotated, Any

import typer

from exactree.errors import ParameterError

_KEYWORDS = {"true": True, "false": False, "none": None}

ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A saved model file.")]
Data = Annotated[
    list[str],
    typer.Argument(metavar="DATA", help="Files, directories, globs or URIs; or a lakehouse table."),
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="SQL", help='Read only the rows that match, such as "year < 2024".'),
]
Target = Annotated[
    str | None,
    typer.Option(
        "--target", "-t", metavar="COLUMN", help="The target column; by default, the model's."
    ),
]
Keep = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Copy these columns to the output.")
]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")]
PosLabel = Annotated[
    str | None,
    typer.Option(metavar="CLASS", help="The positive class; by default 1, true or the rarest."),
]
DropMissingTarget = Annotated[
    bool, typer.Option("--drop-missing-target", help="Drop and count rows without a target.")
]
Backend = Annotated[str, typer.Option(metavar="NAME", help="auto, cuda, numba or numpy.")]
Jobs = Annotated[
    int | None,
    typer.Option(metavar="N", help="Threads; by default, every core within OMP_NUM_THREADS."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]


def check_backend_options(backend: str, n_jobs: int | None) -> None:
    """Validate the options as an estimator would, for commands that create none."""
    from exactree import backends

    if backend not in ("auto", *backends.BACKEND_NAMES):
        raise ParameterError(f"--backend must be auto, cuda, numba or numpy, not {backend!r}.")
    if n_jobs == 0:
        raise ParameterError("--n-jobs must be a nonzero integer, not 0.")
    if backend == "cuda":
        backends.create_backend(backend, 1).close()


def select_data(data: Any, where: list[str] | None) -> Any:
    """Return the rows of `data` that satisfy every --where."""
    from exactree.data import select_rows

    return reduce(select_rows, where or (), data)


def get_flag_values(context: typer.Context) -> dict[str, Any]:
    """Return the command's parameters that have a value, by name."""
    return {name: value for name, value in context.params.items() if value not in (None, (), [])}


def parse_value(text: str) -> Any:
    """Parse a Python literal, such as 5, 0.1 or {'yes': 2}. Anything else remains a string."""
    try:
        return _KEYWORDS[text.lower()] if text.lower() in _KEYWORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def parse_names(texts: list[str] | None) -> list[str]:
    """Parse comma-separated lists. As in CSV, double quotes escape a comma."""
    try:
        return [name for text in texts or () for row in csv.reader([text]) for name in row]
    except csv.Error as error:
        raise ParameterError(
            f"Cannot parse the names {texts}. Enclose each in double quotes."
        ) from error


def parse_ordinals(texts: list[str]) -> dict[str, list[str] | None]:
    """Parse `size=S,M,L`, or a list of columns that keep their declared or sorted order."""
    orders: dict[str, list[str] | None] = {}
    for text in texts:
        name, has_categories, categories = text.partition("=")
        orders |= (
            {name: parse_names([categories])}
            if has_categories
            else dict.fromkeys(parse_names([text]))
        )
    return orders


def parse_settings(texts: list[str]) -> dict[str, Any]:
    settings = {}
    for text in texts:
        name, has_value, value = text.partition("=")
        if not has_value:
            raise ParameterError(f"--set takes name=value, such as max_depth=5, not {text!r}.")
        settings[name.strip().replace("-", "_")] = parse_value(value.strip())
    return settings
