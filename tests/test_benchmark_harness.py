"""The benchmark harness runs competitors, reports their results and publishes them."""

import json

import pytest

from benchmarks import competitors
from benchmarks.__main__ import main
from benchmarks.publish import publish_results
from benchmarks.report import create_records, format_records, write_report
from benchmarks.runner import run_cases
from benchmarks.spec import BenchmarkCase, Competitor, Job, Result
from benchmarks.steps import STEPS
from benchmarks.suites import SUITES
from benchmarks.workloads import SyntheticWorkload
from exactree.cli.methods import METHODS


def create_placeholder_case(name):
    """Return a case that only labels results, and is never run."""
    return BenchmarkCase(
        name=name, workload=SyntheticWorkload(n_rows=150), job=Job(method="tree"), competitors=()
    )


def test_competitors_fit_comparable_trees_and_are_reported_in_three_formats(tmp_path):
    filters = ["--cell", "^1M.*gini", "--contender", "numpy|scikit"]
    assert main(["headline", *filters, "--scale", "0.001", "--out", str(tmp_path)]) == 0
    baseline, peer = json.loads((tmp_path / "headline-partial.json").read_text())["results"]
    # The libraries break ties differently.
    assert baseline["n_leaves"] == pytest.approx(peer["n_leaves"], rel=0.05)
    assert peer["ratio"] == peer["seconds"] / baseline["seconds"]
    assert "| scikit-learn |" in (tmp_path / "headline-partial.md").read_text(encoding="utf-8")
    assert (tmp_path / "headline-partial.png").read_bytes().startswith(b"\x89PNG")


def test_runner_continues_after_import_error_failure_and_timeout():
    uninstalled = Competitor(name="uninstalled", learner="uninstalled.Learner")
    misconfigured = competitors.NUMPY.create_variant("misconfigured", max_depth=-1)
    case = BenchmarkCase(
        name="case",
        workload=SyntheticWorkload(n_rows=100_000),
        job=Job(method="tree"),
        competitors=(uninstalled, misconfigured, competitors.SCIKIT_LEARN),
        timeout=0.01,
    )
    statuses = [result.status for _, _, result in run_cases([case], scale=1)]
    assert statuses == ["skipped", "failed", "timed out"]


def test_timeout_is_reported_as_lower_bound():
    case = create_placeholder_case("case")
    results = [
        (case, competitors.NUMBA, Result(status="done", seconds=2.0)),
        (case, competitors.YDF, Result(status="timed out", seconds=60.0)),
    ]
    assert "| YDF | > 60 s | > 30x |" in format_records(create_records(results))


def test_peer_script_and_cli_have_equal_scores():
    peer_script = competitors.wrap_in_script(competitors.SCIKIT_LEARN)
    case = BenchmarkCase(
        name="case",
        workload=SyntheticWorkload(n_rows=150, n_features=5, n_test_rows=150),
        job=Job(method="tree", settings={"max_depth": 1}),
        competitors=(competitors.COLD_CACHE_CLI, peer_script),
    )
    cli_result, peer_result = (result for _, _, result in run_cases([case], scale=1))
    assert cli_result.score == peer_result.score > 0.5


def test_publishing_rewrites_only_suites_with_results(tmp_path):
    first, second = create_placeholder_case("first"), create_placeholder_case("second")
    results = [
        (first, competitors.NUMBA, Result(status="done", seconds=2.0)),
        (first, competitors.CUDA, Result(status="skipped")),
        (first, competitors.YDF, Result(status="done", seconds=5.0)),
        (second, competitors.NUMBA, Result(status="done", seconds=0.5)),
    ]
    write_report(create_records(results), tmp_path / "grid-sizes", scale=1)
    (tmp_path / "images").mkdir()
    page = tmp_path / "page.md"
    unchanged_text = "<!-- end -->\nText\n<!-- suite: cart -->\nold\n<!-- end -->"
    page.write_text(f"<!-- suite: grid-sizes -->\nold\n{unchanged_text}")
    publish_results(tmp_path, page)
    assert page.read_text() == (
        "<!-- suite: grid-sizes -->\n\n| Case | exactree numba | YDF |\n| --- | --: | --: |\n"
        f"| first | 2 s | 2.5x |\n| second | 500 ms |  |\n\n{unchanged_text}"
    )
    assert (tmp_path / "images" / "grid.png").exists()


@pytest.mark.parametrize("suite", SUITES)
def test_cases_have_unique_names_and_valid_references(suite):
    names = [case.name for case in SUITES[suite]]
    assert len(set(names)) == len(names)
    for case in SUITES[suite]:
        assert case.job.method in METHODS
        assert case.baseline_case in (None, *names)
        steps = {competitor.resolve_job(case.job).step for competitor in case.competitors}
        assert steps <= set(STEPS)
