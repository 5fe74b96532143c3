"""Exact ROC AUC, average precision and their curves, in bounded memory.

They depend on the order of all the rows, so this is an external merge sort. A run is a (3, n)
array: distinct negated probabilities in ascending order, and the weight of the positive and of the
negative rows at each. A single tree has few distinct probabilities, so its runs stay in memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from exactree.data.spill import ScratchFile, SpilledArray

_MAX_BUFFERED_ENTRIES = 1 << 20
_CURVE_STEPS = 100  # points are kept at this many steps along each axis of the ROC curve
_CALIBRATION_BINS = 10


class Ranking(NamedTuple):
    """How well the probability of one class separates its rows from the rest."""

    roc_auc: float
    average_precision: float
    prevalence: float
    # At each of a few hundred decreasing thresholds:
    recall: np.ndarray
    false_positive_rate: np.ndarray
    precision: np.ndarray
    # In each bin of about equal weight, by decreasing probability:
    mean_probability: np.ndarray
    positive_fraction: np.ndarray


class RankingAccumulator:
    def __init__(self, class_codes: np.ndarray) -> None:
        """Only the classes in `class_codes` are ranked."""
        self._class_codes = class_codes
        # Most probabilities of a model with many classes are 0, so those are only summed.
        self._zero_weights = np.zeros((2, len(class_codes)))
        self._buffers: dict[int, list[np.ndarray]] = defaultdict(list)
        self._spilled: dict[int, list[SpilledArray]] = defaultdict(list)
        self._n_buffered = 0

    def add_rows(self, actual: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> None:
        """Every weight must be positive."""
        scores, is_positive = (
            probabilities.T[self._class_codes],
            self._class_codes[:, None] == actual,
        )
        is_zero = scores == 0
        self._zero_weights += (is_zero & is_positive) @ weights, (is_zero & ~is_positive) @ weights
        for index in np.flatnonzero(~is_zero.all(axis=1)).tolist():
            positive = weights * is_positive[index]
            entries = np.stack([-scores[index], positive, weights - positive])
            if is_zero[index].any():
                entries = entries.compress(~is_zero[index], axis=1)
            self._buffers[index].append(entries)
            self._n_buffered += entries.shape[1]
        if self._n_buffered > _MAX_BUFFERED_ENTRIES:
            self._compact_buffers()

    def compute_rankings(self, class_weights: np.ndarray) -> dict[int, Ranking]:
        """Return the ranking of each class that occurs. `class_weights` covers all the rows."""
        before, after = class_weights.cumsum(), class_weights[::-1].cumsum()[::-1]
        other_weights = np.append(0, before[:-1]) + np.append(after[1:], 0)  # without cancellation
        return {
            code: _summarize_runs(
                self._iter_merged(index), class_weights[code], other_weights[code]
            )
            for index, code in enumerate(self._class_codes.tolist())
            if class_weights[code]
        }

    @cached_property
    def _file(self) -> ScratchFile:
        return ScratchFile()

    def _compact_buffers(self) -> None:
        runs = {index: _sort_entries(self._buffers.pop(index)) for index in [*self._buffers]}
        self._n_buffered = sum(run.shape[1] for run in runs.values())
        if self._n_buffered <= _MAX_BUFFERED_ENTRIES // 2:
            self._buffers.update({index: [run] for index, run in runs.items()})
            return
        for index, run in runs.items():
            self._spilled[index].append(self._file.append(run))
        self._n_buffered = 0

    def _iter_merged(self, index: int) -> Iterator[np.ndarray]:
        """Yield all of one class's entries as consecutive pieces of a single run."""
        buffered, spilled = self._buffers.get(index), self._spilled.get(index)
        if buffered and spilled:
            spilled = [*spilled, self._file.append(_sort_entries(buffered))]
        if spilled:
            yield from _merge_runs(spilled)
        elif buffered:
            yield _sort_entries(buffered)
        if self._zero_weights[:, index].any():
            yield np.append(0.0, self._zero_weights[:, index])[:, None]


def _sort_entries(parts: list[np.ndarray], kind: Literal["stable"] | None = None) -> np.ndarray:
    """Return a run of the entries in `parts`."""
    entries = np.concatenate(parts, axis=1)
    entries = entries.take(entries[0].argsort(kind=kind), axis=1)
    is_first = np.append(True, entries[0, 1:] != entries[0, :-1])
    if is_first.all():
        return entries
    groups = is_first.cumsum() - 1
    return np.stack([entries[0, is_first], *(np.bincount(groups, row) for row in entries[1:])])


def _merge_runs(runs: list[SpilledArray]) -> Iterator[np.ndarray]:
    """A run is mapped only while it is read, so that its pages do not stay resident."""
    positions = dict.fromkeys(runs, 0)
    while positions:
        n_entries = _MAX_BUFFERED_ENTRIES // len(positions) + 1
        # No run has more than `n_entries` keys up to this one.
        last_key = min(
            run.open()[0, position + n_entries - 1] if position + n_entries < run.shape[1] else 0.0
            for run, position in positions.items()
        )
        parts = []
        for run, position in [*positions.items()]:
            window = run.open()[:, position : position + n_entries]
            parts.append(window[:, : window[0].searchsorted(last_key, "right")].copy())
            positions[run] += parts[-1].shape[1]
            if positions[run] == run.shape[1]:
                del positions[run]
        yield _sort_entries(parts, "stable")  # Timsort merges presorted parts in linear time


def _summarize_runs(
    pieces: Iterator[np.ndarray], positive_weight: float, negative_weight: float
) -> Ranking:
    total_weight = positive_weight + negative_weight
    true_positives = false_positives = np.zeros(1)
    roc_auc = average_precision = 0.0
    points, bin_sums = [], np.zeros((3, _CALIBRATION_BINS))
    for keys, positives, negatives in pieces:
        true_positives = true_positives[-1] + positives.cumsum()
        false_positives = false_positives[-1] + negatives.cumsum()
        selected, weights = true_positives + false_positives, positives + negatives
        recall, precision = true_positives / positive_weight, true_positives / selected
        false_positive_rate = false_positives / (negative_weight or 1)
        recall_steps = positives / positive_weight
        roc_auc += negatives @ (recall - recall_steps / 2)
        average_precision += recall_steps @ precision

        is_step = np.diff(((recall + false_positive_rate) * _CURVE_STEPS).astype(np.int32)) > 0
        kept = np.flatnonzero(np.append(is_step, True) | np.append(True, is_step))
        points.append(np.stack([recall[kept], false_positive_rate[kept], precision[kept]]))
        bins = ((selected - weights / 2) / total_weight * _CALIBRATION_BINS).astype(np.intp)
        bins = bins.clip(None, _CALIBRATION_BINS - 1)
        for sums, terms in zip(bin_sums, (weights, -keys * weights, positives), strict=True):
            sums += np.bincount(bins, terms, _CALIBRATION_BINS)
    recall, false_positive_rate, precision = np.concatenate(points, axis=1)
    bin_weights, probability_sums, positive_sums = bin_sums[:, bin_sums[0] > 0]
    return Ranking(
        roc_auc=min(float(roc_auc / negative_weight), 1.0) if negative_weight else np.nan,
        average_precision=min(float(average_precision), 1.0),
        prevalence=float(positive_weight / total_weight),
        recall=recall,
        false_positive_rate=false_positive_rate,
        precision=precision,
        mean_probability=probability_sums / bin_weights,
        positive_fraction=positive_sums / bin_weights,
    )
