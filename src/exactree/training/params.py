"""The parameter record of each method.

Unless a comment says otherwise, a field holds the estimator parameter of the same name, which the
estimator documents and validates.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class MethodParams:
    is_classifier: bool
    random_state: Any
    backend: str
    n_jobs: int | None
    max_memory: Any
    verbose: int | None


@dataclass(frozen=True, kw_only=True)
class BinaryTreeParams(MethodParams):
    criterion: str
    categorical_search: str
    split_search: str
    two_stage_features: float
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_leaf_nodes: int | None
    max_features: float | str | None
    ccp_alpha: float
    monotonic_cst: Any
    class_weight: Any = None
    splitter: str = "best"


@dataclass(frozen=True, kw_only=True)
class DecisionTreeParams(BinaryTreeParams):
    pass


@dataclass(frozen=True, kw_only=True)
class CartParams(BinaryTreeParams):
    cp: float
    select: str
    cv: Any
    max_surrogates: int
    validation_fraction: float | None
    significance: float | None
    priors: Any = None
    costs: Any = None

    @property
    def is_cross_validated(self) -> bool:
        return self.select != "none" and self.cv is not None


@dataclass(frozen=True, kw_only=True)
class AidParams(MethodParams):
    min_group_share: float
    min_reduction: float
    min_group_size: float
    max_groups: int | None
    max_depth: int | None


@dataclass(frozen=True, kw_only=True)
class ID3Params(MethodParams):
    max_depth: int | None


@dataclass(frozen=True, kw_only=True)
class C45Params(MethodParams):
    confidence: float
    min_samples_leaf: float
    binary_splits: bool
    prune: bool
    subtree_raising: bool
    reduced_error_pruning: bool
    n_folds: int
    collapse: bool
    mdl_correction: bool
    laplace: bool
    max_depth: int | None


@dataclass(frozen=True, kw_only=True)
class ChaidParams(MethodParams):
    alpha_merge: float
    alpha_split: float
    alpha_resplit: float | None
    bonferroni: bool
    exhaustive: bool
    n_bins: int
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float


@dataclass(frozen=True, kw_only=True)
class EnsembleParams(MethodParams):
    tree: MethodParams  # the base estimator's record
    n_estimators: int
    categorical_search: str


@dataclass(frozen=True, kw_only=True)
class BaggingParams(EnsembleParams):
    bootstrap: bool
    max_samples: float | None
    oob_score: Any
    bootstrap_features: bool = False
    max_features_per_tree: float = 1.0  # bagging's `max_features`; a forest's is in `tree`
    class_weight: Any = None


@dataclass(frozen=True, kw_only=True)
class AdaBoostParams(EnsembleParams):
    learning_rate: float
    resample: bool
    loss: str | None = None  # None for a classifier


@dataclass(frozen=True, kw_only=True)
class GradientBoostingParams(EnsembleParams):
    tree: DecisionTreeParams
    loss: str
    learning_rate: float
    l2_regularization: float
    subsample: float
    colsample_bytree: float
    interaction_cst: Any
    n_iter_no_change: int | None
    validation_fraction: float
    tol: float
    init: Any
    class_weight: Any = None
    alpha: float | None = None  # None for a classifier
    power: float | None = None  # None for a classifier
