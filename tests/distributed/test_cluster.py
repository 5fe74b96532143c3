"""A fit on a cluster gives the single-process model, even if workers are lost."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from distributed import Client, LocalCluster
from emulator import emulate_gpu, fake_cupy
from estimator_cases import ESTIMATORS, SEARCH_VARIANTS, make_dataset_for
from large_cases import make_classification_arrays, to_arrow_table, write_parquet
from sklearn.base import clone
from sklearn.model_selection import KFold
from tables import Dataset, assert_same_model, make_dataset

import exactree as xt
from exactree import distributed
from exactree.data import write_table
from exactree.data.io.dispatch import open_source
from exactree.distributed.client import connect_to_scheduler

TIMEOUT_SECONDS = 90  # a longer wait is a hang
BINARY_TREE_METHODS = [
    "tree",
    "cart",
    "cart_regressor",
    "aid",
    "forest",
    "samme",
    "boosting_binary",
    "huber",
]
LONG_RUNNING_BOOSTER = xt.GradientBoostingClassifier(n_estimators=10**6, backend="numpy")


@contextmanager
def start_local_cluster(n_workers):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "2GiB"}
    settings |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(
            n_workers=n_workers, threads_per_worker=1, silence_logs=50, **settings
        ) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def cluster():
    with start_local_cluster(3) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(3, TIMEOUT_SECONDS)
    yield cluster
    wait_until(
        lambda: not any(count_open_attempts(cluster)) and not any(cluster.processing().values())
    )


def count_open_attempts(client):
    def count_on_worker(dask_worker):
        router = dask_worker.extensions.get("exactree")
        return 0 if router is None else len(router.queues_by_attempt)

    return client.run(count_on_worker).values()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def clone_for_numpy(estimator):
    """Also limit the depth, because each level needs several round trips between processes."""
    shallow = {"max_depth": 3} if "max_depth" in estimator.get_params() else {}
    return clone(estimator).set_params(backend="numpy", **shallow)


def run_at_exchange(client, address, exchange_number, action):
    """Run `action` once on the worker at `address`, as it starts that exchange of a fit."""

    def install_hook():
        from exactree.distributed.communicator import DaskCommunicator

        all_to_all, calls = DaskCommunicator.all_to_all, []

        def all_to_all_with_hook(self, messages):
            calls.append(None)
            if len(calls) == exchange_number:
                DaskCommunicator.all_to_all = all_to_all
                action()
            return all_to_all(self, messages)

        DaskCommunicator.all_to_all = all_to_all_with_hook

    client.run(install_hook, workers=[address])


@pytest.mark.parametrize("name", BINARY_TREE_METHODS)
def test_workers_fit_the_single_process_model(name, client, tmp_path):
    arguments = write_parquet(make_dataset_for(name, "fractional"), tmp_path)
    estimator = clone_for_numpy(ESTIMATORS[name])
    assert distributed.fit(estimator, *arguments, client=client) is estimator
    assert_same_model(estimator, clone_for_numpy(ESTIMATORS[name]).fit(*arguments))
    assert len(estimator.bytes_sent_) == 3


@pytest.mark.parametrize("name", SEARCH_VARIANTS)
def test_workers_find_the_same_constrained_and_random_splits(name, client, tmp_path):
    arguments = write_parquet(make_dataset_for("huber", "fractional"), tmp_path)
    estimator = distributed.fit(clone_for_numpy(SEARCH_VARIANTS[name]), *arguments, client=client)
    assert_same_model(estimator, clone_for_numpy(SEARCH_VARIANTS[name]).fit(*arguments))


@pytest.mark.parametrize(
    ("criterion", "target"), [("absolute_error", "label"), ("poisson", ["label", "weight"])]
)
def test_workers_fit_the_same_criteria_and_outputs(criterion, target, client, tmp_path):
    path, *_ = write_parquet(make_dataset(2, 200, 6, "fractional", n_categories=4), tmp_path)
    estimator = xt.DecisionTreeRegressor(criterion=criterion, max_depth=3, backend="numpy")
    expected = clone_for_numpy(estimator).fit(path, target)
    assert_same_model(distributed.fit(estimator, path, target, client=client), expected)


def test_workers_that_spill_save_an_identical_model_file(client, tmp_path):
    arguments = write_parquet(make_dataset(0, 500, 2, n_categories=4), tmp_path / "table")
    forest = xt.RandomForestClassifier(n_estimators=2, max_depth=3, oob_score=True, n_jobs=1)
    expected = (
        clone_for_numpy(forest).set_params(random_state=np.random.default_rng(1)).fit(*arguments)
    )
    expected.save(tmp_path / "local.tree")
    forest.set_params(backend="numpy", max_memory=500 * 370, random_state=np.random.default_rng(1))
    distributed.fit(forest, ds.dataset(arguments[0]), "label", client=client)
    forest.save(tmp_path / "cluster.tree")
    assert (tmp_path / "local.tree").read_bytes() == (tmp_path / "cluster.tree").read_bytes()
    np.testing.assert_array_equal(forest.oob_decision_function_, expected.oob_decision_function_)


@pytest.mark.parametrize(
    "estimator", [xt.CARTClassifier(cv=KFold(2)), xt.RandomForestClassifier(2)]
)
def test_workers_rank_many_categories_as_one_process_does(client, estimator, tmp_path):
    arguments = write_parquet(make_dataset(1, 900, 3, "fractional", 40), tmp_path)
    expected = clone_for_numpy(estimator).fit(*arguments)
    assert expected.model_.schema.is_ranked[-1]
    actual = distributed.fit(clone_for_numpy(estimator), *arguments, client=client)
    assert_same_model(actual, expected)
    assert actual.model_.schema == expected.model_.schema


def test_workers_with_gpus_fit_the_single_process_model(client, cuda, tmp_path):
    def install_emulator(dask_worker):
        dask_worker.gpu = ExitStack()
        dask_worker.gpu.enter_context(emulate_gpu())

    arguments = write_parquet(make_dataset_for("boosting_binary"), tmp_path)
    booster = xt.GradientBoostingClassifier(n_estimators=2, max_depth=2, backend="cuda")
    with ExitStack() as stack:
        if sys.modules["cupy"] is fake_cupy.cupy:
            client.run(install_emulator)
            stack.callback(client.run, lambda dask_worker: dask_worker.gpu.close())
        distributed.fit(booster, *arguments, client=client)
    assert booster.backend_ == "cuda"
    assert_same_model(booster, clone(booster).set_params(backend="numpy").fit(*arguments))


def test_a_worker_may_have_no_features(client, tmp_path):
    y = np.random.default_rng(0).normal(size=300)
    amounts = pa.array([Decimal(10**25 + round(10 * v)) for v in y], pa.decimal128(30, 0))
    X = pa.table({"id": list(map(str, range(300))), "amount": amounts})
    directory, *_ = write_parquet(Dataset(X, np.where(y > 1, np.nan, y), None), tmp_path)
    booster = xt.GradientBoostingRegressor(n_estimators=2, backend="numpy")
    with pytest.warns(xt.DataWarning, match="'id'"):
        expected = clone(booster).fit(booster.read(directory, "label", drop_missing_target=True))
    with pytest.warns(xt.DataWarning, match="'id'"):
        distributed.fit(booster, directory, "label", client=client, drop_missing_target=True)
    assert_same_model(booster, expected)


def test_a_level_sends_about_one_bit_per_row_for_any_feature_count(client, tmp_path):
    n_rows, depth, bits = 40_000, 3, []
    for n_columns in (6, 60):
        X, y = make_classification_arrays(0, n_rows, n_columns)
        arguments = write_parquet(Dataset(to_arrow_table(X), y, None), tmp_path / str(n_columns))
        sent = []
        for n_trees in (1, 3):  # the difference excludes the schema
            forest = xt.RandomForestClassifier(n_estimators=n_trees, max_depth=depth)
            forest = distributed.fit(clone_for_numpy(forest), *arguments, client=client)
            sent.append(np.mean(forest.bytes_sent_))  # the sender varies with the split feature
        assert_same_model(forest, clone(forest).fit(X, y))
        bits.append(8 * (sent[1] - sent[0]) / (2 * depth * n_rows))
    assert max(bits) < 1.5  # 2 (W - 1) / W for three workers, plus the best splits


def test_an_invalid_column_on_one_worker_fails_the_fit(client, tmp_path):
    arguments = write_parquet(make_dataset_for("tree"), tmp_path)
    tree = xt.DecisionTreeClassifier(ordinal={"level": ["level 0"]})
    with pytest.raises(xt.DataError, match="Column 'level' contains"):
        distributed.fit(tree, *arguments, client=client)


@pytest.mark.parametrize(
    ("estimator", "data", "reason"),
    [
        (xt.C45Classifier(), "unread", "C45Classifier cannot"),
        (xt.BaggingClassifier(estimator=xt.CHAIDClassifier()), "unread", "CHAIDClassifier cannot"),
        (xt.DecisionTreeClassifier(split_search="fast"), "unread", "exhaustive"),
        (xt.CARTClassifier(cv=KFold(shuffle=True)), "unread", "same folds"),
        (xt.DecisionTreeClassifier(), pa.table({"label": [1]}), "Write the table to Parquet"),
    ],
)
def test_unsupported_estimators_and_data_are_rejected_before_reading(
    estimator, data, reason, client
):
    with pytest.raises(xt.ExactreeError, match=reason):
        distributed.fit(estimator, data, "label", client=client)


def test_a_selection_of_a_delta_table_gives_the_local_model(client, tmp_path):
    X, y = make_classification_arrays(0, 300, 4)
    table = to_arrow_table(X).append_column("label", [y]).append_column("day", [np.arange(300) % 3])
    for rows in (table[:50], table):
        write_deltalake(tmp_path, rows, mode="overwrite", partition_by="day")
    data = xt.select_rows(DeltaTable(tmp_path), f"day > 0 AND {table.column_names[0]} < 0.5")
    tree = xt.DecisionTreeClassifier(max_depth=3, backend="numpy")
    model = distributed.fit(clone(tree), data, "label", client=client)
    assert_same_model(model, tree.fit(data, "label"))
    actual = client.compute(distributed.predict(model, data)).result(TIMEOUT_SECONDS)
    np.testing.assert_array_equal(actual, model.predict(data))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_workers_read_an_object_store_with_their_own_credentials(s3, s3_server, client, suffix):
    client.run(lambda environment=s3_server.environment: os.environ.update(environment))
    write_table(f"{s3}/a.{suffix}", [pa.table({"x": [1, 2], "label": ["a", "b"]})])
    write_table(f"{s3}/b.{suffix}", [pa.table({"x": [1], "z": [5], "label": ["c"]})])
    with pytest.warns(xt.DataWarning, match="no column 'z'"):
        model = distributed.fit(xt.DecisionTreeClassifier(), s3, "label", client=client)
    assert s3_server.environment["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(
        open_source(s3)
    )
    actual = client.compute(distributed.predict(model, s3)).result(TIMEOUT_SECONDS)
    assert actual.tolist() == ["a", "b", "c"]


def test_partitioned_predictions_equal_local_predictions(client, tmp_path):
    X, y = make_classification_arrays(0, 300, 4)
    table, names = to_arrow_table(X), np.array(["no", "yes"])[y]
    for key, rows in (("a", slice(0, 100)), ("b", slice(100, 300))):
        (tmp_path / f"site={key}").mkdir()
        pq.write_table(table[rows], tmp_path / f"site={key}" / "part.parquet")
    frame = table.to_pandas()
    with_empty_partition = dd.from_pandas(frame, 3).map_partitions(lambda f: f[f.index >= 100])
    for model in (
        xt.DecisionTreeClassifier(max_depth=4, backend="numpy").fit(table, names),
        xt.DecisionTreeRegressor(max_depth=4, backend="numpy").fit(table, X[:, 0]),
    ):
        for method in ("predict", "predict_proba")[: 1 + hasattr(model, "classes_")]:
            expected = getattr(model, method)(table)
            for data in (tmp_path, da.from_array(X, (70, 3)), with_empty_partition):
                actual = client.compute(getattr(distributed, method)(model, data)).result(
                    TIMEOUT_SECONDS
                )
                skipped = 100 * (data is with_empty_partition)
                np.testing.assert_array_equal(np.asarray(actual), expected[skipped:])


def start_cli_fit(client, directory, output, *flags):
    command = [
        "-m",
        "exactree",
        "fit",
        directory,
        "-t",
        "label",
        "-o",
        output,
        "--backend",
        "numpy",
    ]
    command += ["--scheduler", client.scheduler.address, *flags]
    return subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True)


def test_the_command_line_fits_on_a_scheduler(client, tmp_path):
    arguments, output = (
        write_parquet(make_dataset_for("tree"), tmp_path / "table"),
        tmp_path / "model.tree",
    )
    with start_cli_fit(client, arguments[0], output, "--max-memory", "1MB", "--json") as process:
        assert json.loads(process.communicate(timeout=TIMEOUT_SECONDS)[0])["n_rows"] == 400
    assert_same_model(xt.load(output), xt.DecisionTreeClassifier().fit(*arguments))


def test_workers_stop_when_their_client_is_killed(client, tmp_path):
    directory, *_ = write_parquet(make_dataset_for("tree"), tmp_path / "table")
    started = tmp_path / "started"
    run_at_exchange(client, min(client.nthreads()), 20, started.touch)
    flags = "--method", "boosting", "--n-estimators", "1000000"
    with start_cli_fit(client, directory, tmp_path / "model.tree", *flags) as process:
        try:
            wait_until(started.exists)
        finally:
            process.kill()
    wait_until(lambda: not any(count_open_attempts(client)))


def test_a_fit_restarts_with_the_same_result_after_a_worker_is_killed(client, tmp_path):
    arguments, killed_address = (
        write_parquet(make_dataset_for("cart"), tmp_path),
        sorted(client.nthreads())[1],
    )
    run_at_exchange(client, killed_address, 30, lambda: os.kill(os.getpid(), signal.SIGKILL))
    model = distributed.fit(clone_for_numpy(ESTIMATORS["cart"]), *arguments, client=client)
    assert killed_address not in client.nthreads()
    assert_same_model(model, clone_for_numpy(ESTIMATORS["cart"]).fit(*arguments))


def test_a_lost_scheduler_gives_a_clear_error(tmp_path):
    arguments, started = (
        write_parquet(make_dataset_for("tree"), tmp_path / "table"),
        tmp_path / "started",
    )
    with (
        ExitStack() as outer_stack,
        start_local_cluster(2) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        run_at_exchange(client, min(client.nthreads()), 20, started.touch)
        fit = pool.submit(distributed.fit, clone(LONG_RUNNING_BOOSTER), *arguments, client=client)
        wait_until(started.exists)
        # Otherwise the cluster would retry its scheduler for half a minute while closing.
        outer_stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": "1s"}))
        client.cluster.sync(client.cluster.scheduler.close)
        with pytest.raises(xt.ClusterError, match="scheduler"):
            fit.result(TIMEOUT_SECONDS)


def test_the_error_for_an_invalid_address_includes_it():
    with pytest.raises(xt.ClusterError, match="Cannot reach a Dask scheduler at nonsense://"):
        connect_to_scheduler("nonsense://127.0.0.1")


def test_without_dask_the_error_names_the_extra():
    code = "import sys; sys.modules['distributed'] = None; import exactree.distributed"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[dask]'" in process.stderr
