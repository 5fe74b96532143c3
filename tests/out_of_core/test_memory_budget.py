"""A fit under a memory budget gives the same model as a fit without one."""

import json
import resource
import shutil
import subprocess
import sys
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from estimator_cases import ESTIMATORS, SEARCH_VARIANTS, make_dataset_for
from large_cases import (
    fit_with_minimum_memory,
    make_classification_arrays,
    to_arrow_table,
    write_parquet,
)
from sklearn.base import clone
from tables import Dataset, assert_same_model, make_dataset

import exactree as xt
from exactree.backends.memory import resources
from exactree.backends.memory.budget import MemoryBudget
from exactree.backends.sharded import ShardedBackend
from exactree.backends.sharded.stores import ScratchStore
from exactree.data.io.arrow_files import ParquetFile
from exactree.data.spill import SpilledColumns
from exactree.training.progress import ProgressReporter

CROSS_BACKEND_ESTIMATORS = ["tree", "cart", "c45", "chaid_regressor", "forest", "boosting_binary"]


@cache
def fit_without_budget(name, weighting):
    return (
        clone(ESTIMATORS[name]).set_params(backend="numpy").fit(*make_dataset_for(name, weighting))
    )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_method_gives_the_same_model_with_minimum_memory(name, tmp_path, capsys):
    estimator = clone(ESTIMATORS[name]).set_params(backend="numpy", verbose=1)
    model = fit_with_minimum_memory(
        estimator, *write_parquet(make_dataset_for(name, "integer"), tmp_path)
    )
    assert "1 at a time, in scratch files" in capsys.readouterr().err
    assert_same_model(model, fit_without_budget(name, "integer"))


@pytest.mark.parametrize("name", SEARCH_VARIANTS)
def test_constrained_and_random_splits_are_the_same_with_minimum_memory(name, tmp_path):
    estimator = clone(SEARCH_VARIANTS[name]).set_params(backend="numpy")
    arguments = write_parquet(make_dataset_for("huber", "integer"), tmp_path)
    expected = clone(estimator).fit(*arguments)
    assert_same_model(fit_with_minimum_memory(estimator, *arguments), expected)


@pytest.mark.parametrize("name", CROSS_BACKEND_ESTIMATORS)
def test_every_backend_gives_the_same_model_from_scratch_files(name, fast_backend, capsys):
    estimator = clone(ESTIMATORS[name]).set_params(backend=fast_backend, verbose=1)
    model = fit_with_minimum_memory(estimator, *make_dataset_for(name))
    assert "in scratch files" in capsys.readouterr().err
    assert_same_model(model, fit_without_budget(name, "none"))


@pytest.mark.parametrize("name", CROSS_BACKEND_ESTIMATORS)
def test_streaming_from_pinned_memory_gives_the_same_model(name, cuda, capsys):
    estimator = clone(ESTIMATORS[name]).set_params(backend="cuda", verbose=1)
    model = fit_with_minimum_memory(
        estimator, *make_dataset_for(name, "fractional"), memory_kinds=["device"]
    )
    assert "1 at a time, in pinned memory" in capsys.readouterr().err
    assert_same_model(model, fit_without_budget(name, "fractional"))


def test_a_tie_between_shards_goes_to_the_first_feature_at_any_shard_size(capsys):
    X, y = make_classification_arrays(0, 300, 20)
    X = np.hstack([X, X])
    forest = xt.RandomForestClassifier(n_estimators=2, max_features=2, max_depth=4, oob_score=True)
    for estimator in (xt.DecisionTreeClassifier(max_depth=4), forest):
        expected = clone(estimator).fit(X, y)
        min_bytes = fit_with_minimum_memory(estimator, X, y).max_memory["host"]
        for budget in range(min_bytes, min_bytes + 200_000, 25_000):
            estimator.set_params(max_memory=budget, n_jobs=1, verbose=1)
            assert_same_model(estimator.fit(X, y), expected)
    plan_messages = {line for line in capsys.readouterr().err.splitlines() if "sorting" in line}
    assert len(plan_messages) > 4


def test_each_shard_is_uploaded_once_per_level(cuda, monkeypatch):
    from exactree.backends.cuda.streaming import StreamingStore

    uploads, prefetch = [], StreamingStore.prefetch
    monkeypatch.setattr(StreamingStore, "prefetch", lambda *args: uploads.append(prefetch(*args)))
    X, y = make_classification_arrays(0, 2000, 24)
    tree = xt.DecisionTreeClassifier(max_depth=3, backend="cuda")
    min_bytes = fit_with_minimum_memory(tree, X, y, memory_kinds=["device"]).max_memory["device"]
    uploads.clear()
    tree.set_params(max_memory={"device": min_bytes + 40 * len(X)}).fit(
        X, y
    )  # 2 features per shard
    assert len(uploads) == 3 * 12


def test_a_table_that_fits_is_never_sharded(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(ShardedBackend, "presort", None)
    arguments = write_parquet(make_dataset_for("tree"), tmp_path)
    for max_memory in (None, "1GiB"):
        tree = xt.DecisionTreeClassifier(max_depth=1, backend=backend, max_memory=max_memory)
        table = tree.read(*arguments)
        assert not isinstance(table.columns, SpilledColumns)
        assert tree.fit(table).backend_ == backend


def test_parquet_is_read_in_column_batches_with_exact_types_and_dropped_rows(tmp_path, monkeypatch):
    X, y, _ = make_dataset(3, 500, 0, n_categories=4)
    decimals = pa.array([Decimal(10**25 + round(10 * v)) for v in y], pa.decimal128(30, 0))
    X = X.append_column("id", [list(map(str, range(500)))]).append_column("amount", decimals)
    directory, *_ = write_parquet(Dataset(X, np.where(y > 3, np.nan, y), None), tmp_path)
    booster = xt.GradientBoostingRegressor(n_estimators=3, backend="numpy", n_jobs=1)
    with pytest.warns(xt.DataWarning, match="'id'"):
        expected = clone(booster).fit(booster.read(directory, "label", drop_missing_target=True))

    reads, iter_tables = [], ParquetFile.iter_tables
    monkeypatch.setattr(
        ParquetFile, "iter_tables", lambda *args: reads.append(args[1]) or iter_tables(*args)
    )
    booster.set_params(max_memory=500 * 400)
    for source in (directory, ds.dataset(directory)):
        with pytest.warns(xt.DataWarning, match="'id'"):
            table = booster.read(source, "label", drop_missing_target=True)
        assert isinstance(table.columns, SpilledColumns)
        for _ in range(2):  # a table from `read` remains usable after a fit
            assert_same_model(booster.fit(table), expected)
    assert max(map(len, reads)) < X.num_columns


def test_the_budget_is_not_saved_with_the_model(tmp_path):
    X, y = make_classification_arrays(0, 200, 30)
    xt.DecisionTreeClassifier().fit(X, y).save(tmp_path / "a.tree")
    fit_with_minimum_memory(xt.DecisionTreeClassifier(), X, y).save(tmp_path / "b.tree")
    assert (tmp_path / "a.tree").read_bytes() == (tmp_path / "b.tree").read_bytes()


def test_too_small_a_budget_is_rejected_before_anything_is_read(tmp_path, monkeypatch):
    arguments = write_parquet(make_dataset_for("tree"), tmp_path)
    monkeypatch.delattr(ParquetFile, "iter_tables")
    with pytest.raises(
        xt.OutOfMemoryError, match=r"requires .* KiB .* but 1.00 KiB is available.*max_memory"
    ):
        xt.DecisionTreeClassifier(max_memory="1KiB").fit(*arguments)


@pytest.mark.parametrize(
    ("max_memory", "budget"),
    [
        (2e9, MemoryBudget(host=2 * 10**9, device=2 * 10**9)),
        ("1.5 GiB", MemoryBudget(host=3 << 29, device=3 << 29)),
        ({"device": "500mb"}, MemoryBudget(host=None, device=500_000_000)),
    ],
)
def test_sizes_are_parsed_with_their_units(max_memory, budget):
    assert MemoryBudget.from_max_memory(max_memory) == budget


@pytest.mark.parametrize("max_memory", [0, 0.5, True, "lots", "8 gigs", np.nan, {"gpu": 5}, [1]])
def test_an_invalid_size_is_rejected(max_memory):
    with pytest.raises(xt.ParameterError, match="max_memory"):
        xt.DecisionTreeClassifier(max_memory=max_memory).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/pod/box", {"pod/cpu.max": "250000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_core_count_is_within_affinity_and_container_quota(
    line, files, expected, tmp_path, monkeypatch
):
    for name, text in (files | {"cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    assert resources._count_usable_cores.__wrapped__() == expected


@pytest.mark.parametrize("error_type", [None, RuntimeError, KeyboardInterrupt])
def test_scratch_files_are_gone_however_a_fit_ends(
    error_type, list_scratch_files, tmp_path, monkeypatch
):
    files_during_fit, arguments = [], write_parquet(make_dataset_for("cart"), tmp_path / "table")

    def record_scratch_files(_, text, *__):
        if text.startswith("depth 2"):
            files_during_fit.extend(list_scratch_files())
            if error_type:
                raise error_type

    monkeypatch.setattr(ProgressReporter, "report", record_scratch_files)
    raised = None  # keeps the error and its frames alive, as an interactive interpreter does
    try:
        fit_with_minimum_memory(xt.CARTClassifier(cv=2), *arguments)
    except (RuntimeError, KeyboardInterrupt) as error:
        raised = error
    assert isinstance(raised, error_type or type(None))
    assert files_during_fit
    assert not list_scratch_files()


def test_insufficient_disk_space_is_rejected_before_the_sort(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr(ScratchStore, "save")
    with pytest.raises(xt.ScratchError, match=r"needs .* of scratch files.*TMPDIR"):
        fit_with_minimum_memory(
            xt.DecisionTreeClassifier(), *make_classification_arrays(0, 200, 30)
        )


def test_a_disk_that_fills_during_a_fit_raises_and_leaves_no_files(list_scratch_files):
    X, y = make_classification_arrays(0, 2000, 30)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # Python ignores its signal
    try:
        with pytest.raises(xt.ScratchError, match=r"Cannot write scratch files in .*TMPDIR"):
            fit_with_minimum_memory(xt.DecisionTreeClassifier(backend="numpy"), X, y)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list_scratch_files()


_PEAK_MEMORY_SCRIPT = """
import json, pathlib, sys, exactree
def read_status_bytes(field):
    return int(pathlib.Path("/proc/self/status").read_text().split(field)[1].split()[0]) << 10
tree = exactree.DecisionTreeClassifier(max_depth=4, backend="numba", n_jobs=2)
tree.fit(sys.argv[1] + "/part-0.parquet", "label")
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = read_status_bytes("VmRSS:")
tree.set_params(max_memory=int(sys.argv[2])).fit(sys.argv[1], "label")
print(json.dumps(read_status_bytes("VmHWM:") - before))
"""


def test_the_peak_stays_within_the_budget(tmp_path):
    X, y = make_classification_arrays(0, 400_000, 60)
    write_parquet(Dataset(to_arrow_table(X), y, None), tmp_path, n_files=20)
    budget = X.size * 8 // 4
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, str(tmp_path), str(budget)]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200)
    assert 0 < json.loads(result.stdout) <= budget
