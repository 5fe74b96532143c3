"""Fits and scores one model on one split, and caches the result on disk."""

import json
import time
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.quality.models import AUTO, EXACT, FAMILIES
from benchmarks.quality.tables import TableSpec, draw_split
from exactree.errors import DataWarning, FitWarning


class Trial(NamedTuple):
    family: str
    model: str
    table: TableSpec
    seed: int
    n_noise_categories: int = 0


class TrialResult(NamedTuple):
    score: float
    fit_seconds: float  # CPU time, which other processes do not affect


@cache
def _warm_up(family: str, model: str, table: TableSpec) -> None:
    """Load the kernels that the table needs, so that no trial's time includes that."""
    if model not in (AUTO, EXACT):
        return
    estimator, split = FAMILIES[family][model](table.is_classification), draw_split(table, 0)
    if hasattr(estimator, "n_estimators"):
        estimator.set_params(n_estimators=2)
    estimator.fit(split.X_train, split.y_train)


def run_trial(trial: Trial) -> TrialResult:
    split = draw_split(trial.table, trial.seed, trial.n_noise_categories)
    model = FAMILIES[trial.family][trial.model](trial.table.is_classification)
    np.random.seed(trial.seed)  # for the folds of scikit-learn's TargetEncoder
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        warnings.simplefilter("ignore", FitWarning)
        _warm_up(trial.family, trial.model, trial.table)
        start_time = time.process_time()
        model.fit(split.X_train, split.y_train)
        fit_seconds = time.process_time() - start_time
        if trial.table.is_classification:
            score = compute_mean_auc(split.y_test, model.predict_proba(split.X_test))
        else:
            score = r2_score(split.y_test, model.predict(split.X_test))
    return TrialResult(score=float(score), fit_seconds=fit_seconds)


def compute_mean_auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the one-vs-rest AUC, averaged over the classes by their row counts."""
    classes, counts = np.unique(labels, return_counts=True)
    scores = [roc_auc_score(labels == label, probabilities[:, label]) for label in classes]
    return float(np.average(scores, weights=counts))


def load_or_run_trial(trial: Trial, cache_directory: Path) -> TrialResult:
    """Each model has its own directory in the cache, so that one can be deleted and run again."""
    name = f"{trial.family} {trial.table.name} {trial.seed} {trial.n_noise_categories}.json"
    path = cache_directory / trial.model.replace('"', "") / name.replace("/", "-")
    if not path.exists():
        result = run_trial(trial)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return TrialResult(*json.loads(path.read_text()))
