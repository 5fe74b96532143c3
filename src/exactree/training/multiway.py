"""Fits ID3 and CHAID."""

import math
from dataclasses import replace

import numpy as np

from exactree.backends.criteria import ENTROPY, GINI, SQUARED_ERROR
from exactree.data import FeatureKind, TrainingData
from exactree.errors import DataError
from exactree.growth.partitioners.multiway import MultiwayPartitioner
from exactree.growth.policy import GrowthConfig
from exactree.growth.significance import run_chi_square_test, run_f_test
from exactree.growth.splitters.chaid import ChaidSplitter
from exactree.growth.splitters.chaid_merging import MergeConfig
from exactree.growth.splitters.quinlan import ID3Splitter
from exactree.growth.stopping import StoppingCriteria
from exactree.model import Model, TreeMetadata
from exactree.training.context import FitContext
from exactree.training.params import ChaidParams, ID3Params
from exactree.training.tree import create_target, grow_tree
from exactree.tree.empty_branches import add_empty_branches
from exactree.utils.scalars import resolve_count


def prepare_id3_data(data: TrainingData) -> TrainingData:
    """Reject numeric features, and treat ordinal ones as unordered."""
    features = data.schema.features
    if numeric := [feature.name for feature in features if feature.kind is FeatureKind.NUMERIC]:
        raise DataError(
            f"ID3 requires categorical features, but {len(numeric)} of the columns are numeric, "
            f"such as {numeric[0]!r}. Use C45Classifier, or list them in `categorical`."
        )
    unordered = tuple(replace(feature, kind=FeatureKind.CATEGORICAL) for feature in features)
    return replace(data, schema=replace(data.schema, features=unordered))


def fit_id3(context: FitContext, params: ID3Params) -> Model:
    stopping = StoppingCriteria(max_depth=params.max_depth)
    config = GrowthConfig(splitter=ID3Splitter(), stopping=stopping)
    tree = grow_tree(context, create_target(context, ENTROPY), config, MultiwayPartitioner)
    return context.create_model(
        [add_empty_branches(tree, count_categories(context))],
        metadata=TreeMetadata(statistic_names=ID3Splitter.statistic_names),
    )


def fit_chaid(context: FitContext, params: ChaidParams) -> Model:
    stopping = StoppingCriteria(
        max_depth=params.max_depth,
        min_samples_split=resolve_count(params.min_samples_split, context.n_rows),
        min_samples_leaf=resolve_count(params.min_samples_leaf, context.n_rows),
    )
    merge_config = MergeConfig(
        run_test=run_chi_square_test if params.is_classifier else run_f_test,
        log_alpha_merge=math.log(params.alpha_merge),
        log_alpha_resplit=None if params.alpha_resplit is None else math.log(params.alpha_resplit),
        exhaustive=params.exhaustive,
        min_rows=stopping.min_samples_leaf,
    )
    splitter = ChaidSplitter(
        merge_config=merge_config,
        log_alpha_split=math.log(params.alpha_split),
        bonferroni=params.bonferroni,
        n_bins=params.n_bins,
    )
    target = create_target(context, GINI if params.is_classifier else SQUARED_ERROR)
    config = GrowthConfig(splitter=splitter, stopping=stopping)
    return context.create_model(
        [grow_tree(context, target, config, MultiwayPartitioner)],
        metadata=TreeMetadata(statistic_names=splitter.statistic_names),
    )


def count_categories(context: FitContext) -> np.ndarray:
    """Return each feature's number of categories, or 0 if it is numeric or ordinal."""
    counts = [len(feature.categories) for feature in context.data.schema.features]
    return context.presort.is_categorical * counts
