"""Validation of a command's output path, and error handling while it is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from exactree.cli.console import format_os_error
from exactree.cli.signals import OUTPUT_LOCK
from exactree.errors import ExactreeError


class _DryRunComplete(Exception):
    """Aborts `atomic_write`, so that it leaves the output unchanged."""


def check_output(
    path: str,
    data: list[str],
    other_inputs: Sequence[str] = (),
    *,
    is_model: bool = False,
    result_column: str | None = None,
) -> None:
    """Raise, before any expensive work, if `path` is not writable or writing it would lose data.

    The output is a model if `is_model`, a table if it has a `result_column`, and else a document.
    """
    from exactree.data.io import overwrites
    from exactree.model.serialization.format import is_model_file
    from exactree.utils.files import atomic_write

    with guard_write(path), suppress(_DryRunComplete), atomic_write(path):
        raise _DryRunComplete
    overwrites.check_not_input(path, data, other_inputs)
    if is_model_file(path):
        if not is_model:
            raise ExactreeError(f"{path} is a model file. Delete it, or pass another path to -o.")
    elif result_column is None:
        overwrites.check_not_table(path, includes_text=is_model)
    else:
        overwrites.check_is_result_table(path, result_column)


@contextmanager
def guard_write(path: str) -> Iterator[None]:
    """Hold `OUTPUT_LOCK`, and report an `OSError` under `path` instead of its temporary file."""
    try:
        with OUTPUT_LOCK:
            yield
    except OSError as error:
        message = f"Cannot write {path}: {format_os_error(error)}" if error.errno else str(error)
        raise ExactreeError(message) from error
