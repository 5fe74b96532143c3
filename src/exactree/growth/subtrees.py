"""Splits several levels below a frontier in the backend's memory, and then records them at once."""

import sys
from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np

from exactree.backends.base import Quantizer, Ranges, SplitParams
from exactree.backends.frontier import ABSENT_CATEGORY, ResidentFrontier, SplitConfig
from exactree.backends.histograms import BinLayout, HistogramNodes
from exactree.backends.node_table import create_search_nodes
from exactree.growth.builder import TreeBuilder
from exactree.growth.node_stats import NodeStats, RegressionStats
from exactree.growth.partitioners.base import Partitioner
from exactree.growth.partitioners.resident import ResidentPartitioner, SearchOptions
from exactree.growth.policy import GrowthPolicy, count_competitor_nodes
from exactree.growth.records import HEAVIEST_BRANCH, NodeBatch
from exactree.growth.splitters.best import BestGainSplitter
from exactree.tree import NO_BRANCH, BranchRules, SplitConditions
from exactree.utils.arrays import compute_offsets, concatenate_ranges, interleave
from exactree.utils.records import Ragged


class Subtrees:
    """The descendants of a frontier, in a `ResidentFrontier`."""

    def __init__(
        self,
        partitioner: ResidentPartitioner,
        policy: GrowthPolicy,
        frontier: NodeBatch,
        params: SplitParams,
        max_features: int,
    ) -> None:
        self._partitioner, self._frontier = partitioner, frontier
        stopping, target = policy.stopping, partitioner.target
        config = SplitConfig(
            criterion=params.criterion,
            stats=target.row_stats,
            raw_targets=target.raw_targets,
            features=params.features,
            max_features=max_features,
            is_categorical=partitioner.is_categorical,
            min_leaf_rows=min(params.min_rows, partitioner.n_rows),
            min_split_rows=stopping.min_split_rows,
            max_competitor_nodes=count_competitor_nodes(partitioner.n_features),
            spare_bytes=policy.config.spare_bytes,
        )
        nodes = _create_table(frontier.stats, params)
        nodes["min_gain"] = stopping.compute_min_gain(frontier, policy.roots)
        nodes["seed"] = frontier.seed
        self._resident = partitioner.create_frontier(nodes, params, config)
        self._n_initial_nodes = self._resident.level.stop
        self._n_imprecise = 0

    @classmethod
    def create(
        cls,
        partitioner: Partitioner,
        policy: GrowthPolicy,
        frontier: NodeBatch,
        params: SplitParams,
    ) -> Self | None:
        """Return None if the host must select each level's splits."""
        splitter, stopping = cast(BestGainSplitter, policy.config.splitter), policy.stopping
        if (
            isinstance(partitioner, ResidentPartitioner)
            and policy.config.allows_resident_frontier
            and partitioner.can_create_frontier(
                SearchOptions(
                    samples_features=splitter.max_features < len(params.features),
                    draws_thresholds=type(splitter) is not BestGainSplitter,
                    records_competitors=params.per_feature,
                    has_min_weight=stopping.min_weight_fraction_leaf > 0,
                )
            )
        ):
            return cls(partitioner, policy, frontier, params, splitter.max_features)
        return None

    def iter_frontiers(self, depth: int, max_depth: int | None) -> Iterator[tuple[int, int, int]]:
        """Split until the host must take over. Yield (depth, new nodes, rows) for each call."""
        resident, stop_depth = self._resident, sys.maxsize if max_depth is None else max_depth
        while True:
            status = resident.split_levels(stop_depth - depth)
            depth, self._n_imprecise = depth + status.n_split_levels, status.n_imprecise
            yield depth, resident.level.stop - self._n_initial_nodes, status.n_searched_rows
            is_finished = depth == stop_depth or not status.n_searched_rows
            if is_finished or status.n_imprecise or resident.is_full:
                return

    def record(self, builder: TreeBuilder) -> tuple[Partitioner, NodeBatch] | None:
        """Add all but the last level to `builder`. Return that level, unless it is empty."""
        partitioner, frontier, n_initial = self._partitioner, self._frontier, self._n_initial_nodes
        table, branch_table = self._resident.get_tables()
        (inner,) = table["is_split"].nonzero()
        ids = np.arange(len(table)) + (builder.n_nodes - n_initial)
        ids[:n_initial] = frontier.id[table["origin"][:n_initial]]
        owner = partitioner.finish_frontier(self._resident, table)
        if not len(inner):
            return None
        splits = table[inner]
        builder.add_binary_splits(
            ids[inner],
            default_branch=np.where(splits["n_missing"], splits["missing_branch"], HEAVIEST_BRANCH),
            conditions=_create_conditions(splits, branch_table[inner], partitioner.layout),
            competitors=_create_competitors(self._resident, inner, partitioner.layout),
        )
        origin = table["origin"].astype(np.intp)
        nodes = frontier.take_replacing(
            origin,
            id=ids,
            parent=np.append(frontier.parent[origin[:n_initial]], ids[inner].repeat(2)),
            seed=np.ascontiguousarray(table["seed"]),
            segments=Ranges(*[table[name].astype(np.int64) for name in ("start", "stop")]),
            stats=_create_stats(frontier.stats, origin, table),
        )
        if (class_sums := self._resident.get_class_sums()) is not None:
            nodes.stats.set_additive_sums(class_sums)
        n_earlier = self._resident.level.start
        if builder.n_nodes == len(table) and n_initial == len(frontier):
            builder.replace_nodes(nodes[:n_earlier])  # which saves a copy to prepend the roots
        else:
            builder.add_nodes(nodes[n_initial:n_earlier])
        last_level = nodes[n_earlier:]
        if self._n_imprecise:
            partitioner.requantize_children(last_level.segments, last_level.stats)
        return (owner, last_level) if len(last_level) else None


def _create_table(stats: NodeStats, params: SplitParams) -> np.ndarray:
    """The partitioner assigns the fields of `HistogramNodes`."""
    unassigned = np.zeros(len(stats), np.int64)
    nodes = create_search_nodes(HistogramNodes(unassigned, unassigned, unassigned), params)
    nodes["origin"], nodes["weight_limit"] = np.arange(len(stats)), stats.weight_limit
    nodes["weight_exponent"] = stats.weight_exponent
    if isinstance(stats, RegressionStats):
        nodes["sample_weight"], nodes["sum_of_squares"] = stats.sample_weight, stats.sum_of_squares
        nodes["min_target"], nodes["max_target"] = stats.min_target, stats.max_target
        for name, values in vars(stats.quantizer).items():
            nodes[name] = values
    return nodes


def _create_stats(origins: NodeStats, origin: np.ndarray, nodes: np.ndarray) -> NodeStats:
    """What the table lacks is inherited from `origins[origin]`."""

    def get_fields(*names: str) -> dict[str, np.ndarray]:
        return {name: np.ascontiguousarray(nodes[name]) for name in names}

    weight, target_sum = get_fields("weight", "target_sum").values()
    fields: dict[str, Any] = {"quantized_weight": weight, "is_pure": nodes["is_pure"] > 0}
    if origins.weight_limit.any():  # the frontier may have quantized the weights again
        shift = nodes["weight_exponent"] - origins.weight_exponent[origin]
        for name in vars(origins).keys() & {"weight_exponent", "sample_weight_exponent"}:
            fields[name] = getattr(origins, name)[origin] + shift
    if not isinstance(origins, RegressionStats):
        sums = interleave(weight - target_sum, target_sum).reshape(-1, 2)
        return origins.take_replacing(origin, sums=sums, **fields)
    return origins.take_replacing(
        origin,
        sums=interleave(weight, target_sum).reshape(-1, 2),
        quantizer=Quantizer(**get_fields(*vars(origins.quantizer))),
        **get_fields("sample_weight", "sum_of_squares", "min_target", "max_target"),
        **fields,
    )


def _create_competitors(
    resident: ResidentFrontier, inner: np.ndarray, layout: BinLayout | None
) -> Ragged[SplitConditions] | None:
    if (splits := resident.get_competitors()) is None:
        return None
    splits = splits[inner[: inner.searchsorted(len(splits))]]
    is_valid, sizes = splits["gain"] > -np.inf, np.zeros(len(inner), np.int64)
    sizes[: len(splits)], splits = is_valid.sum(axis=1), splits[is_valid]
    return Ragged(sizes=sizes, items=_create_conditions(splits, splits["branches"], layout))


def _create_conditions(
    splits: np.ndarray, branch_table: np.ndarray, layout: BinLayout | None
) -> SplitConditions:
    """Return the unresolved conditions that `TreeBuilder` takes."""
    count, feature = len(splits), splits["feature"]
    (categorical,) = (splits["table_offset"] >= 0).nonzero()
    # A split of the missing from the present values has no left rule.
    sizes = 1 + (splits["choice"] >= 2)
    is_rule = branch_table[categorical, 1:] != ABSENT_CATEGORY
    sizes[categorical] = is_rule.sum(axis=1)
    offsets = compute_offsets(sizes)
    last_rule = offsets[1:] - 1
    rules = BranchRules(np.zeros((offsets[-1], 2), np.int32), np.zeros(offsets[-1], np.int32))
    rules.value[last_rule, 0], rules.value[last_rule, 1] = splits["low_row"], splits["high_row"]
    rules.branch[last_rule] = 1
    if layout is not None and len(categorical):
        node, category = is_rule.nonzero()
        node, rule = categorical[node], concatenate_ranges(offsets[categorical], sizes[categorical])
        rules.value[rule, 1] = layout.first_row[layout.first_bin[feature[node]] + category + 1]
        rules.branch[rule] = branch_table[node, category + 1]
    return SplitConditions(
        feature=feature.astype(np.int32),
        gain=splits["gain"].copy(),
        is_heuristic=np.zeros(count, bool),
        statistics=np.empty((count, 0)),
        unlisted_branch=np.full(count, NO_BRANCH, np.int32),
        rules=Ragged(sizes=sizes, items=rules),
    )
