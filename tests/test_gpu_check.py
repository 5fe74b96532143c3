"""Tests of `benchmarks.gpu_check`, under the emulator."""

import re
import subprocess
import sys

import pytest
from emulator import emulate_gpu
from emulator.raw import KERNEL_NAME_PATTERN
from sklearn.base import clone
from tables import assert_same_model, make_dataset

from benchmarks.gpu_check import __main__ as check
from benchmarks.gpu_check import comparisons, determinism, sweep
from benchmarks.gpu_check.parts import Part, Stage
from benchmarks.gpu_check.runner import ROOT, open_runner
from benchmarks.steps import STEPS
from exactree.backends.cuda.compiler import get_kernel_directory
from exactree.cli.methods import METHODS

pytest_plugins = ["pytester"]


def make_python_part(name, code):
    return Part(name=name, command=[sys.executable, "-c", code])


def test_a_rehearsal_writes_one_report_labeled_as_a_rehearsal(tmp_path):
    output_path = tmp_path / "results.md"
    options = ["--rehearse", "--scale", "1e-5", "--commit", "abc123", "--out", str(output_path)]
    assert check.main(["profile", *options]) == 0
    sections = output_path.read_text(encoding="utf-8").split("\n## ")
    assert all("REHEARSAL" in section for section in sections)
    heading, device, profile = sections
    assert "Commit abc123" in heading
    assert "Emulated GPU" in device
    calls, kernels = profile.split("(other)")[:2]  # the last row of each table
    for name in ("split_levels", "record", "build"):
        assert re.search(rf" {name} +\d+ +[\d.]+", calls)
    for name in ("summarize_tiles", "partition"):
        assert re.search(rf" {name} +\d+ +[\d.]+ +\d+%", kernels)


def test_a_failure_stops_no_other_part(monkeypatch):
    monkeypatch.setattr(check, "DEVICE_PART", make_python_part("card", ""))
    failing = [
        make_python_part("broken", "print('why'); exit(3)"),
        Part(name="absent", command=["./no-such-program"]),
    ]
    stages = [
        Stage(time_weight=1, parts=failing),
        Stage(time_weight=0.001, parts=[make_python_part("slow", "import time; time.sleep(600)")]),
        Stage(time_weight=1, parts=[make_python_part("passing", "")]),
    ]
    with open_runner(is_rehearsal=False) as runner:
        _, broken, absent, slow, passing = check.run_stages(runner, stages, 100)
    assert (broken.status, broken.output) == ("FAILED with status 3", "why\n")
    assert absent.status.startswith("FAILED to start")
    assert slow.status.startswith("TIMED OUT")
    assert passing.has_passed


def test_only_gpu_tests_run_and_skips_are_failures(pytester):
    pytester.makepyfile(
        test_missing_import="import no_such_library",
        test_some="""
        import pytest

        @pytest.fixture
        def cuda(): pass

        @pytest.mark.parametrize("backend", ["numpy", "cuda"])
        def test_either(backend): assert backend == "cuda"

        def test_skips(cuda): pytest.skip("too little device memory")

        def test_optional(cuda): pytest.importorskip("no_such_library")

        @pytest.mark.parametrize("case", [])
        def test_no_cases(cuda, case): assert False

        def test_host_only(): assert False
        """,
    )
    result = pytester.runpytest_inprocess("-p", "benchmarks.gpu_check.pytest_plugin")
    result.assert_outcomes(passed=1, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["Omitted *::test_optional. Not installed: no_such_library."])


def test_gpu_tests_are_collected_without_the_optional_packages():
    code = """
import sys
from importlib.machinery import PathFinder

HIDDEN = "dask distributed mpmath onnx onnxruntime pandas polars psycopg selenium shap".split()

class RestrictedFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in HIDDEN else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = RestrictedFinder
import pytest
plugins = ["-p", "benchmarks.gpu_check.pytest_plugin", "-p", "no:cacheprovider"]
sys.exit(pytest.main([*plugins, "--collect-only", "-q"]))
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]
    for file in ("cuda/test_device_inputs.py", "test_sort.py", "test_split.py"):
        assert f"tests/backends/{file}::" in result.stdout


@pytest.mark.parametrize("has_dask", [False, True])
def test_cluster_tests_are_omitted_and_reported_only_without_dask(has_dask):
    arguments = ["-p", "benchmarks.gpu_check.pytest_plugin", "-p", "no:cacheprovider"]
    arguments += ["--collect-only", "-q", "tests/distributed", "tests/backends/test_sort.py"]
    code = "import sys, pytest\n"
    code += "" if has_dask else "sys.modules['dask'] = None\n"
    code += f"sys.exit(pytest.main({arguments}))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    notice = "Omitted tests/distributed/test_cluster.py. Not installed: dask."
    assert (notice in output) != has_dask
    assert ("tests/distributed/test_cluster.py::" in output) == has_dask


def test_the_sanitizer_cases_launch_every_kernel():
    sources = "".join(path.read_text(encoding="utf-8") for path in get_kernel_directory().iterdir())
    with emulate_gpu() as device_state:
        assert determinism.main("unpooled", 1) == 0
    assert set(device_state.launch_counts) == set(KERNEL_NAME_PATTERN.findall(sources))


@pytest.mark.parametrize("name", sweep.SWEEPS)
def test_a_swept_constant_exists_and_does_not_change_the_model(name):
    estimator, values = sweep.SWEEPS[name]
    sizes = {"max_depth": 2, "n_estimators": 1}
    estimator = clone(estimator).set_params(
        **{k: sizes[k] for k in sizes.keys() & estimator.get_params()}
    )
    dataset = make_dataset(0, 2100, 2)
    with emulate_gpu(), sweep.patch_constant(name, values[0]):
        model = clone(estimator).fit(*dataset)
    assert_same_model(model, estimator.set_params(backend="numpy").fit(*dataset))


def test_the_streaming_cases_use_pinned_memory(capsys):
    with emulate_gpu():
        for case in determinism.iter_streaming_cases(300):
            case.estimator.set_params(backend="cuda", verbose=1).fit(*case.fit_arguments)
            assert "in pinned memory" in capsys.readouterr().err


def test_a_model_that_differs_is_reported(monkeypatch, capsys):
    case = next(determinism.iter_decision_tree_cases(100, 2))
    depths = iter([2, 2, 1])
    monkeypatch.setattr(determinism, "clone", lambda tree: type(tree)(max_depth=next(depths)))
    with emulate_gpu():
        assert not determinism.check_repeated_fits(case, 3)
    assert "identical in 1 of 3 runs" in capsys.readouterr().out


@pytest.mark.parametrize("suite_name", comparisons.SUITES)
def test_suites_use_existing_methods_and_steps(suite_name):
    for case in comparisons.SUITES[suite_name]:
        assert case.job.method in METHODS
        assert {competitor.resolve_job(case.job).step for competitor in case.competitors} <= set(
            STEPS
        )
