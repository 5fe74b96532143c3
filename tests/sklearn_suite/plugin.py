"""A pytest plugin that runs scikit-learn's own tests against exactree's estimators.

While a test module is imported, `sklearn.tree` and `sklearn.ensemble` hold exactree's object of
each name that both libraries have. A test counts only if it creates or uses an exactree estimator.
The tests in known_failures.toml are expected to fail, and any other failure fails the run.
"""

import os
import tomllib
from pathlib import Path

import pytest
import sklearn.ensemble
import sklearn.tree

import exactree
from exactree.backends import selection
from exactree.estimators import Estimator

MIN_PASS_RATE = 0.85

_TEST_NAME = "exactree_test_name"  # a key of a report's `user_properties`, which xdist forwards


class UsageMonitor:
    """Detects whether an exactree estimator is created, or has an attribute read."""

    def __init__(self):
        self.is_used = False

    def install(self):
        def create_instance(cls, *args, **kwargs):
            self.is_used = True
            return object.__new__(cls)

        def get_attribute(estimator, name):
            self.is_used = True
            return object.__getattribute__(estimator, name)

        Estimator.__new__ = create_instance
        Estimator.__getattribute__ = get_attribute


_monitor = UsageMonitor()
_has_passed = {}  # by test name, for the tests that reach exactree


def pytest_configure():
    os.environ["SKLEARN_SKIP_NETWORK_TESTS"] = "1"
    # The tables are tiny, and every backend gives the same model.
    selection._create_fastest_backend = lambda _, n_threads, __: selection.create_backend(
        "numpy", n_threads
    )
    _monitor.install()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    if not isinstance(collector, pytest.Module):
        return (yield)
    with pytest.MonkeyPatch.context() as patch:
        for module in (sklearn.tree, sklearn.ensemble):
            for name in set(module.__all__) & set(exactree.__all__):
                patch.setattr(module, name, getattr(exactree, name))
        return (yield)


def pytest_collection_modifyitems(items):
    groups = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["failures"]
    reasons = {name: group["reason"] for group in groups for name in group["tests"]}
    for item in items:
        names = (f"{item.path.stem}::{name}" for name in (item.name, item.originalname))
        if reason := next(filter(None, map(reasons.get, names)), None):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    _monitor.is_used = False


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if _monitor.is_used:
        report.user_properties.append((_TEST_NAME, f"{item.path.stem}::{item.name}"))
    return report


def pytest_runtest_logreport(report):
    """An expected failure has the outcome "skipped", and the attribute `wasxfail`."""
    is_listed = hasattr(report, "wasxfail")
    is_result = report.failed or (report.when == "call" and (is_listed or not report.skipped))
    if is_result and (name := dict(report.user_properties).get(_TEST_NAME)):
        _has_passed[name] = report.passed


def compute_pass_rate():
    return sum(_has_passed.values()) / max(len(_has_passed), 1)


def pytest_sessionfinish(session):
    config = session.config
    is_complete = config.args_source is config.ArgsSource.TESTPATHS and not config.option.keyword
    if is_complete and not config.option.collectonly and compute_pass_rate() < MIN_PASS_RATE:
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        f"{sum(_has_passed.values())} of the {len(_has_passed)} tests that reach exactree pass: "
        f"{compute_pass_rate():.1%}. A complete run requires {MIN_PASS_RATE:.0%}."
    )
