"""When `auto` switches from NumPy to a backend with a startup cost."""

import sys
from types import SimpleNamespace

import pytest

import exactree as xt
from exactree import BackendError, backends
from exactree.backends import selection
from exactree.training.planning import count_fit_cells


@pytest.fixture
def process(monkeypatch):
    """A fake new process without a GPU, whose clock only `run_job` advances."""
    state = SimpleNamespace(now=0.0, attempted=[], has_cache=False)

    def create_fake_backend(name, n_threads):
        state.attempted.append(name)
        if name == "cuda":
            raise BackendError("no GPU")
        return SimpleNamespace(name=name, close=lambda: None)

    def run_job(n_cells, seconds=0.0, name="auto"):
        with backends.open_backend(name, 1, n_cells) as backend:
            state.now += seconds
        return backend.name

    for module in ("cupy", "exactree.backends.numba"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setattr(selection, "create_backend", create_fake_backend)
    monkeypatch.setattr(selection, "time", SimpleNamespace(perf_counter=lambda: state.now))
    monkeypatch.setattr(selection, "_seconds_in_numpy", 0.0)
    monkeypatch.setattr(selection, "_has_numba_cache", lambda: state.has_cache)
    monkeypatch.setattr(selection, "_has_nvidia_driver", lambda: False)
    state.run_job = run_job
    return state


def test_compiling_numba_requires_a_larger_job_than_loading_it(process):
    sizes = (10_000 * 28, 100_000 * 28, 1_000_000 * 28)
    assert [process.run_job(n_cells) for n_cells in sizes] == ["numpy", "numpy", "numba"]
    process.has_cache = True
    assert [process.run_job(n_cells) for n_cells in sizes] == ["numpy", "numba", "numba"]


def test_the_cumulative_time_of_small_jobs_selects_numba(process):
    process.has_cache = True
    process.run_job(750, seconds=60, name="numpy")  # an explicit backend's time is not counted
    assert [process.run_job(750, seconds=0.2) for _ in range(4)] == [*["numpy"] * 3, "numba"]


def test_cupy_is_attempted_only_where_there_is_a_driver(process, monkeypatch):
    process.run_job(10**9)
    assert process.attempted == ["numba"]
    monkeypatch.setattr(selection, "_has_nvidia_driver", lambda: True)
    process.run_job(10**9)
    process.run_job(10**9, name="cpu")
    assert process.attempted == ["numba", "cuda", "numba", "numba"]


@pytest.mark.parametrize(
    ("model", "n_trees"),
    [
        (xt.CARTClassifier(cv=4), 5),
        (xt.CARTClassifier(select="none"), 1),
        (xt.BaggingClassifier(xt.CARTClassifier(cv=2), n_estimators=7), 21),
        (xt.GradientBoostingClassifier(n_estimators=5), 15),
    ],
)
def test_a_fit_is_sized_by_every_tree_that_it_grows(model, n_trees):
    table = model.read([[0, 1], [1, 2], [2, 3]], [0, 1, 2])
    assert count_fit_cells(model._create_params(), table) == 6 * n_trees
