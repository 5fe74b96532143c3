"""A fit stays within the threads and the memory that it is given."""

import re

import numpy as np
import pytest
from large_cases import make_classification_arrays
from threadpoolctl import threadpool_limits

import exactree as xt
from exactree.backends.memory import resources
from exactree.growth.partitioners.presort import Presort
from exactree.training import bagging, cart, class_memory
from exactree.training.parallel import WorkerPool

V2_USAGE = {"pod/memory.current": 900, "pod/memory.stat": "active_file 200\ninactive_file 100"}


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/pod/box", {"pod/memory.max": 1000, "pod/box/memory.max": "max", **V2_USAGE}, 400),
        ("0::/pod/box", {"pod/memory.max": 1000, "pod/memory.high": 700, **V2_USAGE}, 100),
        ("0::/pod", {"pod/memory.high": 500, **V2_USAGE}, 0),
        (
            "4:memory:/box",
            {
                "memory/box/memory.limit_in_bytes": 1000,
                "memory/box/memory.usage_in_bytes": 800,
                "memory/box/memory.stat": "inactive_file 1\ntotal_inactive_file 50",
            },
            250,
        ),
    ],
)
def test_free_memory_is_the_lowest_cgroup_limit_minus_that_cgroups_usage(
    line, files, expected, tmp_path, monkeypatch
):
    for name, content in {"cgroup": f"1:cpu:/\n{line}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    assert resources.get_free_memory() == expected


def test_the_default_thread_count_respects_openmp_limits(monkeypatch):
    monkeypatch.setattr(resources, "_count_usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(3, "openmp"):
        assert [*map(resources.count_threads, (None, -1, 5))] == [3, 8, 5]
        for value, expected in (("2", 2), ("1,4", 1), ("0", 3), ("", 3), ("64", 3)):
            monkeypatch.setenv("OMP_NUM_THREADS", value)
            assert resources.count_threads(None) == expected


@pytest.mark.parametrize(
    ("ensemble", "expected_workers"),
    [
        (xt.AdaBoostClassifier(n_jobs=1), 1),
        (xt.AdaBoostClassifier(n_jobs=3), 3),
        (xt.AdaBoostClassifier(n_jobs=3, max_memory="1.5MB"), 1),
        (xt.BaggingClassifier(n_jobs=4), 2),  # each of the two trees has two threads
    ],
)
def test_a_base_estimators_folds_use_the_ensembles_limits(ensemble, expected_workers, monkeypatch):
    worker_counts, map_tasks = set(), WorkerPool.map_tasks

    def record_worker_count(pool, function, *args):
        if function.__name__ == "score_fold":
            worker_counts.add(pool.n_workers)
        return map_tasks(pool, function, *args)

    monkeypatch.setattr(WorkerPool, "map_tasks", record_worker_count)
    monkeypatch.setattr(cart, "MIN_ROWS_FOR_THREADS", 0)
    monkeypatch.setattr(bagging, "_CELLS_PER_BATCH", 1)
    tree = xt.CARTClassifier(cv=5, max_depth=2, n_jobs=5)
    ensemble.set_params(estimator=tree, n_estimators=2, backend="numpy")
    ensemble.fit(*make_classification_arrays(0, 1000, 20))
    assert worker_counts == {expected_workers}


@pytest.mark.parametrize(
    "estimator",
    [xt.DecisionTreeClassifier(), xt.RandomForestClassifier(), xt.GradientBoostingClassifier()],
)
def test_thousands_of_classes_are_rejected_before_the_sort(estimator, monkeypatch):
    monkeypatch.delattr(Presort, "__init__")
    X = np.random.default_rng(0).random((20_000, 5))
    with pytest.raises(xt.OutOfMemoryError, match=r"10,000 classes in 20,000 rows.* regressor"):
        estimator.fit(X, np.arange(20_000) % 10_000)


def test_growth_stops_at_the_class_limit_and_either_hint_helps(monkeypatch):
    monkeypatch.setattr(class_memory, "_NEGLIGIBLE_BYTES", 0)
    X, y = np.random.default_rng(0).random((600, 2)), np.arange(600) % 100
    tree = xt.DecisionTreeClassifier(max_memory="1MB")
    with pytest.raises(xt.OutOfMemoryError, match="set max_memory") as error:
        tree.fit(X, y)
    max_depth = int(re.search(r"max_depth=(\d+)", str(error.value))[1])
    assert tree.set_params(max_depth=max_depth).fit(X, y).get_depth() == max_depth
    assert tree.set_params(max_depth=None, max_memory="10MB").fit(X, y).score(X, y) == 1
