"""Writes a file with the input columns that `--keep` names, then each row's results."""

import warnings
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from exactree.cli.console import print_json, print_lines
from exactree.cli.output_files import guard_write
from exactree.data import write_table
from exactree.errors import DataWarning
from exactree.export.column_names import rename_clashing_columns
from exactree.utils.strings import pluralize


def write_results(output: str, batches: Iterator[tuple[pa.Table, pa.Table]], as_json: bool) -> None:
    """Each item of `batches` is (kept columns, result columns) of the same rows."""
    first = next(batches)  # before `guard_write`: opening the data is slow, and interruptible
    kept_names, result_names = (table.column_names for table in first)
    new_names = rename_clashing_columns(kept_names, result_names)
    for name, new_name in zip(kept_names, new_names, strict=True):
        if new_name != name:
            warnings.warn(f"The kept column {name!r} is written as {new_name!r}.", DataWarning, 1)
    names = [*new_names, *result_names]
    tables = (
        pa.Table.from_arrays([*kept.columns, *results.columns], names)
        for kept, results in chain([first], batches)
    )
    with guard_write(output):
        n_rows = write_table(output, tables)
    if as_json:
        print_json({"n_rows": n_rows, "columns": names, "output": output})
    else:
        print_lines(f"Wrote {pluralize(n_rows, 'row')} to {output}")
