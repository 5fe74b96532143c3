"""The quality benchmark scores, caches and summarizes its trials."""

import numpy as np

from benchmarks.quality import report, tables
from benchmarks.quality.models import AUTO, EXACT
from benchmarks.quality.trials import Trial, TrialResult, compute_mean_auc, load_or_run_trial

FLIGHTS = tables.DEVELOPMENT_TABLES[0]


def test_auc_is_averaged_by_class_size():
    probabilities = np.array([[0.9, 0, 0.1], [0.8, 0, 0.2], [0.1, 0, 0.9], [0.2, 0, 0.8]])
    assert compute_mean_auc(np.array([0, 0, 2, 1]), probabilities) == (2 * 1 + 0.5 + 1) / 4


def test_a_noise_column_does_not_change_the_split():
    plain, noisy = tables.draw_split(FLIGHTS, 0), tables.draw_split(FLIGHTS, 0, 50)
    assert noisy.X_test.drop(columns="noise").equals(plain.X_test)
    assert noisy.X_train["noise"].nunique() == 50


def test_ranking_tail_numbers_beats_the_exact_search_and_is_cached(tmp_path):
    auto, exact = (Trial("depth-6", model, FLIGHTS, seed=0) for model in (AUTO, EXACT))
    result = load_or_run_trial(auto, tmp_path)
    assert result.score > load_or_run_trial(exact, tmp_path).score + 0.05
    assert load_or_run_trial(auto, tmp_path) == result


def test_mean_ranks_omit_the_exact_search(monkeypatch):
    scores = {AUTO: 0.8, EXACT: 0.99, "CatBoost": 0.9, "LightGBM": 0.7, "XGBoost": 0.7}
    monkeypatch.setattr(report, "_describe_table", lambda table: (table.short_name, ""))
    reporter = report.Reporter(
        get_result=lambda trial: TrialResult(score=scores.get(trial.model, 0), fit_seconds=1),
        n_splits=2,
    )
    last_line = reporter.format_scores("boosting").splitlines()[-1]
    assert last_line.endswith("| **2.00** |  | **1.00** | **3.50** | **3.50** | **5.00** |")
