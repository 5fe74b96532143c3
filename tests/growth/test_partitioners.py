"""Ownership of the presort, and split searches on a partitioner's root."""

import numpy as np
import pyarrow as pa
import pytest

from exactree.backends.base import SplitParams
from exactree.backends.criteria import GINI
from exactree.backends.numpy import NumpyBackend
from exactree.data import read_training_data
from exactree.growth.grower import grow_breadth_first
from exactree.growth.partitioners.binary import BinaryPartitioner
from exactree.growth.partitioners.presort import Presort
from exactree.growth.policy import GrowthConfig
from exactree.growth.splitters.best import (
    BestGainSplitter,
    find_threshold_splits,
    search_by_feature_type,
)
from exactree.growth.stopping import StoppingCriteria
from exactree.growth.targets import ClassificationTarget
from exactree.growth.weights import Weights


@pytest.fixture
def presort():
    x = np.arange(10.0)
    data = read_training_data(pa.table({"a": x, "b": -x, "c": x}), x == 2, is_classification=True)
    return Presort(NumpyBackend(1), data)


def create_partitioner(presort, owns_presort):
    target = ClassificationTarget(GINI, presort.target, presort.n_classes, Weights())
    return BinaryPartitioner.from_presort(presort, target, row_mask=None, owns_presort=owns_presort)


def test_growth_does_not_modify_a_borrowed_presort(presort):
    expected = presort.borrow_entries().copy()
    stopping = StoppingCriteria()
    config = GrowthConfig(splitter=BestGainSplitter(max_features=3), stopping=stopping)
    partitioner = create_partitioner(presort, owns_presort=False)
    grow_breadth_first(partitioner, config, report_progress=lambda *_: None)
    assert (partitioner.sorted_entries != expected).any()
    np.testing.assert_array_equal(presort.borrow_entries(), expected)


def test_a_presort_cannot_be_used_after_its_ownership_is_transferred(presort):
    entries = presort.borrow_entries()
    assert create_partitioner(presort, owns_presort=True).sorted_entries is entries
    with pytest.raises(RuntimeError, match="already transferred"):
        create_partitioner(presort, owns_presort=False)


def test_searching_by_feature_type_keeps_the_min_weight_of_each_feature(presort):
    partitioner = create_partitioner(presort, owns_presort=False)
    segments = partitioner.get_root_segments()
    params = SplitParams(
        criterion=GINI,
        segments=segments,
        node_sums=partitioner.compute_node_stats(segments).sums,
        features=np.arange(3),
        min_rows=1,
        min_weight=np.array([[5, 1, 4]]),
        l2_regularization=np.zeros(1),
        per_feature=True,
    )

    def search(params):
        return find_threshold_splits(partitioner, params)

    candidates = search_by_feature_type(params, np.array([False, True, False]), search, search)
    assert candidates.feature.tolist() == [1, 0, 2]
    assert candidates.present.items.ranges.sizes.tolist() == [7, 3, 5, 5, 4, 6]
