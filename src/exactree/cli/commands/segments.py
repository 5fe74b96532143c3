"""`exactree segments`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_table
from exactree.cli.output_files import check_output, guard_write
from exactree.utils.strings import format_number, format_percent, pluralize

if TYPE_CHECKING:
    from exactree.explain.segments import Segments

_SHIFT_LABELS = {0.1: "a small", 0.25: "a moderate", float("inf"): "a large"}  # by upper limit

type _Formatter = Callable[[float], str]


def segments(
    model_file: options.ModelFile,
    data: options.Data,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .csv file.")
    ] = None,
    target: options.Target = None,
    weight: options.Weight = None,
    pos_label: options.PosLabel = None,
    confidence_level: Annotated[
        float, typer.Option(metavar="X", help="The coverage of the confidence intervals.")
    ] = 0.95,
    backend: options.Backend = "auto",
    n_jobs: options.Jobs = None,
    where: options.Where = None,
    as_json: options.Json = False,
) -> None:
    """List each leaf's rule, target rate and lift, on DATA and in training.

    \b
    Examples:
      exactree segments model.tree test.parquet
      exactree segments model.tree test.parquet --pos-label bad -o segments.csv
    """
    from exactree.explain.segments import compute_segments
    from exactree.model import Predictor, read_model
    from exactree.model.outputs import select_named_output

    options.check_backend_options(backend, n_jobs)
    predictor = Predictor(select_named_output(read_model(model_file), target))
    if output is not None:
        check_output(output, data, [model_file], result_column="leaf")
    batches = predictor.read_labeled_batches(options.select_data(data, where), target, weight)
    result = compute_segments(predictor, batches, pos_label, confidence_level, backend, n_jobs)
    if output is not None:
        _write_segments(result, output)
    if as_json:
        record = {name: value for name, value in vars(result).items() if name != "table"}
        print_json(
            record | ({"output": output} if output else {"segments": result.table.to_pylist()})
        )
        return
    format_mean = _create_mean_formatter(result)
    _print_summary(result, predictor.model.schema.target.name, format_mean)
    if output is None:
        _print_segments(result, format_mean)
    else:
        print_lines(f"Wrote {pluralize(len(result.table), 'segment')} to {output}")


def _write_segments(result: "Segments", output: str) -> None:
    import pyarrow as pa

    from exactree.data import write_table
    from exactree.data.conversion import from_storage_values

    table = result.table
    if output.lower().endswith(".csv"):  # which has no lists
        names = from_storage_values([*map(", ".join, table["or_missing"].to_pylist())], pa.string())
        table = table.set_column(table.column_names.index("or_missing"), "or_missing", names)
    with guard_write(output):
        write_table(output, [table])


def _create_mean_formatter(result: "Segments") -> _Formatter:
    from exactree.explain.formatting import count_distinguishing_digits

    if result.pos_label is not None:
        return format_percent
    means = [mean for mean in result.table["train_mean"].to_pylist() if mean is not None]
    return partial(format_number, n_digits=count_distinguishing_digits(min(means), max(means)))


def _print_summary(result: "Segments", target_name: str, format_mean: _Formatter) -> None:
    subject = f"{target_name} = {result.pos_label}" if result.pos_label is not None else target_name
    statistic = "weighted " * result.is_weighted + ("mean" if result.pos_label is None else "rate")
    shift = next(label for limit, label in _SHIFT_LABELS.items() if result.psi < limit)
    print_lines(
        f"{statistic.capitalize()} of {subject}: {format_mean(result.overall)} in "
        f"{pluralize(result.n_rows, 'row')}, and {format_mean(result.train_overall)} in training",
        f"Population stability index (PSI): {result.psi:.3f}, {shift} shift from training",
    )


def _print_segments(result: "Segments", format_mean: _Formatter) -> None:
    mean_name = "mean" if result.pos_label is None else "rate"
    format_count, format_lift = "{:,}".format, "{:.2f}".format
    # Each heading's template, and the formatter and the columns of its values.
    columns: dict[str, tuple[str, _Formatter, list[str]]] = {
        "leaf": ("{}", str, ["leaf"]),
        "rows": ("{}", format_count, ["n_rows"]),
        mean_name: ("{}", format_mean, [mean_name]),
        f"{result.confidence_level * 100:g}% interval": (
            "{} to {}",
            format_mean,
            ["ci_low", "ci_high"],
        ),
        "lift": ("{}", format_lift, ["lift"]),
        "cum. weight" if result.is_weighted else "cum. rows": (
            "{}",
            format_percent,
            ["cumulative_support"],
        ),
        "cum. gain": ("{}", format_percent, ["cumulative_gain"]),
        "train rows": ("{}", format_count, ["train_n_rows"]),
        f"train {mean_name}": ("{}", format_mean, [f"train_{mean_name}"]),
    }

    def format_row(row: dict[str, Any]) -> list[str]:
        cells = [
            "-"
            if row[names[0]] is None
            else template.format(*(formatter(row[name]) for name in names))
            for template, formatter, names in columns.values()
        ]
        note = f" [or missing: {', '.join(row['or_missing'])}]" if row["or_missing"] else ""
        return [*cells, (row["rule"] or "(every row)") + note]

    print_lines("")
    print_table(
        [*columns, "rule"], map(format_row, result.table.to_pylist()), ">" * len(columns) + "<"
    )
