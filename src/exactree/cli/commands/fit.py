"""`exactree fit`."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_table
from exactree.cli.methods import (
    METHODS,
    Task,
    create_estimator,
    get_validation_defaults,
    infer_task,
)
from exactree.cli.output_files import check_output, guard_write
from exactree.cli.summaries import (
    describe_columns,
    describe_model,
    format_model_summary,
    format_validation_summary,
)
from exactree.errors import ParameterError
from exactree.utils import startup
from exactree.utils.strings import pluralize

if TYPE_CHECKING:
    from exactree.data import Schema

# Each of these flags, if it is passed, sets the estimator parameter of the same name.
_LITERAL_FLAGS = (
    *("max_depth", "min_samples_split", "min_samples_leaf", "max_leaf_nodes", "max_features"),
    *("ccp_alpha", "class_weight", "cp", "cv", "n_estimators", "learning_rate", "random_state"),
    "max_memory",
)
_VERBATIM_FLAGS = ("criterion", "loss", "select", "backend", "n_jobs")
_COLUMN_LIST_FLAGS = ("features", "ignore", "categorical")

Text = str | None
Texts = list[str] | None


class _TrainingInput(NamedTuple):
    data: Any
    target: str | list[str]
    weight: str | None
    read_options: dict[str, Any]
    fit_options: dict[str, Any]


class _ReadSummary(NamedTuple):
    schema: "Schema"
    n_rows: int
    n_dropped: int
    seconds: float


def _make_option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **settings)


def fit(
    context: typer.Context,
    data: options.Data,
    targets: Annotated[
        list[str],
        _make_option("COLUMN", "The column to predict; repeat for several.", "--target", "-t"),
    ],
    output: Annotated[str, _make_option("FILE", "The model file to write.", "--output", "-o")],
    method: Annotated[
        str, _make_option("NAME", f"{', '.join(METHODS)}.", autocompletion=lambda: [*METHODS])
    ] = "tree",
    task: Annotated[
        Task | None, _make_option("NAME", "classification or regression; inferred by default.")
    ] = None,
    weight: options.Weight = None,
    offset: Annotated[
        Text, _make_option("COLUMN", "boosting: added to the raw prediction, such as log exposure.")
    ] = None,
    validation: Annotated[
        Texts, _make_option("DATA", "cart, boosting: rows that prune the tree, or stop the fit.")
    ] = None,
    drop_missing_target: options.DropMissingTarget = False,
    features: Annotated[Texts, _make_option("A,B", "Use only these columns.")] = None,
    ignore: Annotated[Texts, _make_option("A,B", "Exclude these columns.")] = None,
    categorical: Annotated[Texts, _make_option("A,B", "Treat these as categorical.")] = None,
    ordinal: Annotated[Texts, _make_option("A=LOW,HIGH", "Order a column's categories.")] = None,
    increasing: Annotated[
        Texts, _make_option("A,B", "The prediction never decreases as these increase.")
    ] = None,
    decreasing: Annotated[
        Texts, _make_option("A,B", "The prediction never increases as these increase.")
    ] = None,
    criterion: Annotated[Text, _make_option("NAME", "Such as gini, entropy or poisson.")] = None,
    loss: Annotated[
        Text, _make_option("NAME", "adaboost, boosting: such as huber or poisson.")
    ] = None,
    max_depth: Annotated[Text, _make_option("N", "Maximum depth of a tree.")] = None,
    min_samples_split: Annotated[
        Text, _make_option("N|FRACTION", "Minimum rows to split a node.")
    ] = None,
    min_samples_leaf: Annotated[Text, _make_option("N|FRACTION", "Minimum rows in a leaf.")] = None,
    max_leaf_nodes: Annotated[Text, _make_option("N", "Maximum leaves, grown best first.")] = None,
    max_features: Annotated[
        Text, _make_option("N|FRACTION", "Features sampled per node; or sqrt, log2.")
    ] = None,
    ccp_alpha: Annotated[Text, _make_option("X", "Cost-complexity penalty per leaf.")] = None,
    class_weight: Annotated[
        Text, _make_option("SPEC", "balanced, or a dict such as \"{'yes': 3}\".")
    ] = None,
    cp: Annotated[Text, _make_option("X", "cart: minimum relative gain of a split.")] = None,
    select: Annotated[Text, _make_option("RULE", "cart: 1se, min or none.")] = None,
    cv: Annotated[Text, _make_option("K", "cart: folds for selecting the subtree.")] = None,
    n_estimators: Annotated[Text, _make_option("N", "Ensembles: trees, or iterations.")] = None,
    learning_rate: Annotated[Text, _make_option("X", "adaboost, boosting: shrinkage.")] = None,
    random_state: Annotated[Text, _make_option("SEED", "Seed for sampling and folds.")] = None,
    settings: Annotated[Texts, _make_option("NAME=VALUE", "Any other parameter.", "--set")] = None,
    backend: options.Backend = "auto",
    n_jobs: options.Jobs = None,
    max_memory: Annotated[
        Text, _make_option("SIZE", "Such as 8GiB; by default, the free memory.")
    ] = None,
    scheduler: Annotated[Text, _make_option("ADDRESS", "Fit on this Dask cluster.")] = None,
    where: options.Where = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model to a table, and save it.

    A parameter that is not set keeps the method's default.

    \b
    Examples:
      exactree fit train.parquet --target label -o model.tree
      exactree fit flights/ -t late --ignore tailnum --max-depth 8 -o late.tree
      exactree fit 'sales/*.csv' -t price --method cart --ordinal size=S,M,L -o price.tree
      exactree fit train.parquet -t label --method boosting --validation valid.parquet -o model.tree
      exactree fit train.parquet -t label --method boosting --set subsample=0.5 -o model.tree
    """
    if scheduler is None and context.ensure_object(dict).get("is_program"):
        startup.is_fit_only = True
    parameters = _parse_parameters(options.get_flag_values(context))
    check_output(output, [*data, *(validation or ())], is_model=True)
    data = options.select_data(data, where)
    targets, reason = list(dict.fromkeys(targets)), None
    target = targets if len(targets) > 1 else targets[0]
    if task is None:
        task, reason = infer_task(method, parameters, data, targets)
    if not as_json:
        print_lines(f"Task: {task}" + (f", as {reason} (--task overrides)" if reason else ""))
    fit_options = {}
    if validation:
        parameters = get_validation_defaults(method) | parameters
        fit_options["validation"] = (validation, target, weight)
    estimator = create_estimator(method, task, parameters)
    source = _TrainingInput(
        data=data,
        target=target,
        weight=weight,
        read_options={"drop_missing_target": drop_missing_target, "offset": offset},
        fit_options=fit_options,
    )
    on_read = (lambda _: None) if as_json else partial(_print_read_summary, weight)
    start_time = time.perf_counter()
    if scheduler is None:
        summary = _fit_locally(estimator, source, on_read)
    else:
        on_read(summary := _fit_on_cluster(estimator, source, scheduler))
    fit_seconds = time.perf_counter() - start_time - summary.seconds
    with guard_write(output):
        estimator.save(output)
    if as_json:
        print_json(
            describe_model(estimator.model_)
            | {
                "task": task,
                "n_rows": summary.n_rows,
                "n_dropped": summary.n_dropped,
                "columns": describe_columns(summary.schema, weight),
                "backend": estimator.backend_,
                "seconds": {"read": summary.seconds, "fit": fit_seconds},
                "output": output,
            }
        )
    else:
        description = format_model_summary(estimator.model_)
        print_lines(f"Fitted in {fit_seconds:.2f} s on {estimator.backend_}: {description}")
        if validation:
            print_lines(format_validation_summary(estimator.model_))
        print_lines(f"Saved {output}")


def _fit_locally(
    estimator: Any, source: _TrainingInput, on_read: Callable[[_ReadSummary], None]
) -> _ReadSummary:
    from exactree.estimators.base import read_for_fit

    start_time = time.perf_counter()
    data, target, weight, read_options, fit_options = source
    table = read_for_fit(estimator, data, target, weight, **read_options)
    summary = _ReadSummary(
        schema=table.schema,
        n_rows=table.n_rows,
        n_dropped=table.n_dropped,
        seconds=time.perf_counter() - start_time,
    )
    on_read(summary)
    estimator.fit(table, **fit_options)
    return summary


def _fit_on_cluster(estimator: Any, source: _TrainingInput, address: str) -> _ReadSummary:
    from exactree.distributed.client import connect_to_scheduler, execute_fit_request
    from exactree.distributed.worker import FitRequest

    request = FitRequest(
        estimator=estimator,
        data=source.data,
        target=source.target,
        sample_weight=source.weight,
        read_options=source.read_options,
        fit_options=source.fit_options,
    )
    with connect_to_scheduler(address) as client:
        result = execute_fit_request(request, client)
    return _ReadSummary(
        schema=estimator.model_.schema,
        n_rows=result.n_rows,
        n_dropped=result.n_dropped,
        seconds=result.read_seconds,
    )


def _parse_parameters(flags: dict[str, Any]) -> dict[str, Any]:
    parameters = {name: flags[name] for name in _VERBATIM_FLAGS if name in flags}
    parameters |= {
        name: options.parse_value(flags[name]) for name in _LITERAL_FLAGS if name in flags
    }
    parameters |= {
        name: options.parse_names(flags[name]) for name in _COLUMN_LIST_FLAGS if name in flags
    }
    if "ordinal" in flags:
        parameters["ordinal"] = options.parse_ordinals(flags["ordinal"])
    if directions := _parse_directions(flags):
        parameters["monotonic_cst"] = directions
    return parameters | options.parse_settings(flags.get("settings", []))


def _parse_directions(flags: dict[str, Any]) -> dict[str, int]:
    increasing, decreasing = map(options.parse_names, map(flags.get, ("increasing", "decreasing")))
    if conflicts := [name for name in increasing if name in decreasing]:
        raise ParameterError(f"{conflicts[0]!r} cannot be in both --increasing and --decreasing.")
    return dict.fromkeys(increasing, 1) | dict.fromkeys(decreasing, -1)


def _print_read_summary(weight: str | None, summary: _ReadSummary) -> None:
    dropped = f", and dropped {summary.n_dropped:,} without a target" if summary.n_dropped else ""
    print_lines(f"Read {pluralize(summary.n_rows, 'row')} in {summary.seconds:.2f} s{dropped}", "")
    rows = [[*column.values()] for column in describe_columns(summary.schema, weight)]
    print_table(["column", "role", ""], rows, "<<<")
    print_lines("")
