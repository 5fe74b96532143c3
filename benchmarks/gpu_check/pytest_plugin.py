"""A pytest plugin that selects the tests that use the GPU, and reports their skips as failures.

A test that needs an optional package is the exception: it is omitted, and the summary says so.
"""

import re
from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path

import pytest

_GPU_TEST_PATTERN = re.compile(r"def test_\w+\([^)]*\b(cuda|gpu|\w*backend)\b|mark\.gpu")

# Files with GPU tests that import optional packages. They are omitted if one is not installed.
_OPTIONAL_PACKAGES = {
    "tests/data/test_files.py": ("pandas",),
    "tests/data/test_row_filters.py": ("deltalake", "duckdb", "polars", "pyiceberg"),
    "tests/distributed/test_cluster.py": ("dask", "distributed", "pandas"),
    "tests/estimators/test_defaults.py": ("pandas",),
    "tests/estimators/test_estimator_api.py": ("pandas",),
    "tests/estimators/test_multi_output.py": ("pandas",),
    "tests/estimators/test_multiway.py": ("mpmath",),
}

# The reason that `pytest.importorskip` gives if a package, such as PyTorch, is not installed.
_MISSING_MODULE_PATTERN = re.compile(r"could not import '.+': No module named '(\w+)'")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Ignore files without GPU tests, which may import packages that a GPU host lacks."""
    if any(collection_path == config.rootpath / file for file in _find_missing_packages()):
        return True
    files = collection_path.rglob("*.py") if collection_path.is_dir() else [collection_path]
    texts = (file.read_text(encoding="utf-8") for file in files if file.match("test_*.py"))
    return None if any(map(_GPU_TEST_PATTERN.search, texts)) else True


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    items[:] = filter(_uses_gpu, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and not _get_missing_module(report):
        report.outcome, report.longrepr = "failed", f"A skip is a failure here: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    for file, packages in _find_missing_packages().items():
        terminalreporter.write_line(f"Omitted {file}. Not installed: {', '.join(packages)}.")
    for report in terminalreporter.stats.get("skipped", []):
        if module := _get_missing_module(report):
            terminalreporter.write_line(f"Omitted {report.nodeid}. Not installed: {module}.")


def _get_missing_module(report: pytest.TestReport) -> str | None:
    """Return the name of the package whose absence made the test skip, if that is the reason."""
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
    match = _MISSING_MODULE_PATTERN.search(reason)
    return match[1] if match else None


def _find_missing_packages() -> dict[str, list[str]]:
    """Return the packages that are not installed, by the test file that imports them."""
    return {
        file: missing
        for file, packages in _OPTIONAL_PACKAGES.items()
        if (missing := [package for package in packages if find_spec(package) is None])
    }


def _uses_gpu(item: pytest.Function) -> bool:
    if any("empty parameter set" in m.kwargs.get("reason", "") for m in item.iter_markers("skip")):
        return False  # pytest's placeholder for a test with no parameter sets
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_cuda_backend = "cuda" in (parameters.get("backend"), parameters.get("fast_backend"))
    return is_cuda_backend or "cuda" in item.fixturenames or bool(item.get_closest_marker("gpu"))
