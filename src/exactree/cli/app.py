"""The Typer application and its entry point."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import exactree
from exactree.cli.commands.evaluate import evaluate
from exactree.cli.commands.explain import explain
from exactree.cli.commands.export import export
from exactree.cli.commands.fit import fit
from exactree.cli.commands.info import info
from exactree.cli.commands.predict import predict
from exactree.cli.commands.report import report
from exactree.cli.commands.segments import segments
from exactree.cli.commands.show import show
from exactree.cli.console import handle_errors
from exactree.cli.signals import handle_signals

COMMANDS: list[Callable[..., None]] = [
    fit,
    show,
    predict,
    evaluate,
    segments,
    explain,
    report,
    export,
    info,
]

_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"exactree {exactree.__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Exact decision trees for Parquet, Arrow, CSV and ARFF files.

    \b
    Examples:
      exactree fit train.parquet --target label -o model.tree
      exactree show model.tree
      exactree predict model.tree new.parquet -o scored.parquet
      exactree evaluate model.tree test.parquet
    """


def _create_app(commands: Sequence[Callable[..., None]], **settings: Any) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,  # styled help takes twice as long to render
        pretty_exceptions_enable=False,
        context_settings=_CONTEXT_SETTINGS,
        **settings,
    )
    for command in commands:
        needs_arguments = command is not info
        app.command(no_args_is_help=needs_arguments, context_settings=_CONTEXT_SETTINGS)(command)
    return app


def _reduce_garbage_collection() -> None:
    """Imports create many objects but little garbage. Scanning them is 1/6 of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(args: Sequence[str] | None = None) -> None:
    is_program = args is None  # so process-wide settings may change
    if args is None:
        args = sys.argv[1:]
        _reduce_garbage_collection()
    args = list(args)
    selected = [command for command in COMMANDS if [command.__name__] == args[:1]]
    with handle_errors(), handle_signals():
        # Run a command directly: parsing the global options imports Typer's slow validators.
        if selected:
            app = _create_app(selected, add_completion=False)
            app(args[1:], prog_name=f"exactree {args[0]}", obj={"is_program": is_program})
        else:
            app = _create_app(COMMANDS, callback=_handle_global_options, no_args_is_help=True)
            app(args, prog_name="exactree")
