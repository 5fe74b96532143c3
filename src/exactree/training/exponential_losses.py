"""The boosting losses that are exponential in the raw prediction, with unbounded hessians."""

from dataclasses import dataclass

import numpy as np

from exactree.backends.base import Backend
from exactree.backends.elementary import log
from exactree.backends.exponential_losses import compute_half_deviance, compute_tweedie_terms
from exactree.backends.row_passes import run_row_pass, write_exponential_terms, write_tweedie_terms
from exactree.errors import DataError
from exactree.growth.partitioners.histogram import Leaves
from exactree.growth.weights import compute_weighted_mean, floor_log2
from exactree.training.losses import BoostingLoss, BoostingRows, Gradients, compute_log_priors
from exactree.tree import Tree
from exactree.utils.arrays import Array, get_namespace

_MIN_HESSIAN = 2.0**-60  # relative to the largest
_MIN_RATIO = 0.36787944117144233  # 1/e: a leaf whose targets are all 0 has no finite optimum
# These limits keep a target times a power of a prediction finite.
_MAX_TARGET, _MAX_OFFSET = 1e100, 100.0


@dataclass
class TweedieLoss(BoostingLoss):
    """The Tweedie deviance, whose formulas are in `backends.exponential_losses`."""

    backend: Backend
    name: str
    power: float

    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        offsets = get_namespace(target).zeros((len(target), 1))
        return self.compute_offset_base_score(BoostingRows(target, offsets, weights))

    def compute_offset_base_score(self, rows: BoostingRows) -> np.ndarray:
        offsets = rows.raw_predictions[:, 0]
        if (max_offset := float(abs(offsets).max())) > _MAX_OFFSET:
            raise DataError(
                f"offset reaches {max_offset:.4g}, but under loss={self.name!r} it is a logarithm, "
                f"of magnitude at most {_MAX_OFFSET:g}. Pass the logarithm of the exposure."
            )
        observed, expected = compute_tweedie_terms(rows.target, offsets, self.power)
        if not (observed_mean := compute_weighted_mean(observed, rows.weights)) > 0:
            raise DataError(
                f"loss={self.name!r} requires a positive y in some row, but y is all 0."
            )
        return log(np.array([observed_mean / compute_weighted_mean(expected, rows.weights)]))

    def prepare_rows(self, rows: BoostingRows) -> BoostingRows:
        target = rows.target
        is_invalid = (target <= 0 if self.power == 2 else target < 0) | (target > _MAX_TARGET)
        if n_rows := int(
            (is_invalid if rows.weights is None else is_invalid * rows.weights > 0).sum()
        ):
            raise DataError(
                f"loss={self.name!r} requires y {'>' if self.power == 2 else '>='} 0 and at most "
                f"{_MAX_TARGET:g}, which fails in {n_rows:,} rows. Remove them, or change the loss."
            )
        target = get_namespace(target).where(is_invalid, 1.0, target)  # those rows have no weight
        raw = log(np.maximum(target, 1e-300))
        min_losses = compute_half_deviance(
            *compute_tweedie_terms(target, raw, self.power), raw, self.power
        )
        return rows._replace(target=target, min_losses=min_losses * (target > 0))

    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        assert rows.min_losses is not None
        losses, gradients, hessians = get_namespace(rows.target).empty((3, len(rows.target)))
        by_row = (
            losses,
            gradients,
            hessians,
            rows.target,
            rows.raw_predictions[:, 0],
            rows.min_losses,
        )
        run_row_pass(self.backend, write_tweedie_terms, by_row, self.power)
        if self.power == 2:
            return Gradients(losses=losses, negative_gradients=gradients[None])
        return _normalize_hessians(losses, gradients, hessians, rows.weights)

    def compute_leaf_values(self, rows: BoostingRows, leaves: Leaves, tree: Tree) -> np.ndarray:
        """Return the minimizer, log(observed / expected). The Newton step is that ratio minus 1."""
        return log(np.maximum(tree.nodes.value[:, 0] + 1, _MIN_RATIO))


@dataclass
class ExponentialLoss(BoostingLoss):
    """AdaBoost's loss for two classes: exp(-margin / 2), so the raw prediction is the log-odds."""

    backend: Backend

    def compute_base_score(self, target: Array, weights: Array | None) -> np.ndarray:
        return compute_log_priors(target, weights, n_classes=2)

    def compute_offset_base_score(self, rows: BoostingRows) -> np.ndarray:
        return np.zeros(1)

    def compute_gradients(self, rows: BoostingRows) -> Gradients:
        losses, gradients, hessians = get_namespace(rows.target).empty((3, len(rows.target)))
        by_row = losses, gradients, hessians, rows.target, rows.raw_predictions[:, 0]
        run_row_pass(self.backend, write_exponential_terms, by_row)
        return _normalize_hessians(losses, gradients, hessians, rows.weights)


def _normalize_hessians(
    losses: Array, negative_gradients: Array, hessians: Array, weights: Array | None
) -> Gradients:
    """Divide `hessians` in place by the power of two that brings them into (0, 1]."""
    largest = float((hessians if weights is None else hessians * (weights > 0)).max())
    scale = 2.0 ** (int(floor_log2(largest)) + 1)
    hessians /= scale
    return Gradients(
        losses=losses,
        negative_gradients=negative_gradients[None],
        hessians=hessians.clip(_MIN_HESSIAN, 1.0)[None],
        hessian_scale=scale,
    )
