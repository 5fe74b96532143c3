"""The histogram kernels that Python calls. Each is a sequence of phases, which threads share."""

from typing import Any, NamedTuple

from exactree.backends.criteria import Criterion
from exactree.backends.frontier import RawTargets
from exactree.backends.numba.children import NextLevel, add_children, select_frontier
from exactree.backends.numba.histogram_build import (
    Build,
    count_build_jobs,
    finish_histograms,
    sum_by_bin,
)
from exactree.backends.numba.histogram_edges import EdgeScratch, score_edges
from exactree.backends.numba.histogram_level import Level, count_tiles, get_tile
from exactree.backends.numba.histogram_partition import Partition, Segments, partition_rows
from exactree.backends.numba.histogram_report import report_splits
from exactree.backends.numba.histogram_scan import scan_bins
from exactree.backends.numba.histogram_search import Search, SplitRules, create_rules
from exactree.backends.numba.jit import jit_inline, jit_kernel
from exactree.backends.numba.phases import finish_and_take_job, take_job
from exactree.utils.arrays import Array

PHASES_PER_LEVEL = 7


class Scratch(NamedTuple):
    """One thread's buffers."""

    enabled: Array  # the buffer of `sum_by_bin`
    edges: EdgeScratch
    entries: Array  # the buffer of `scan_bins`
    rows: Array  # the buffer of `partition_rows`


class Subtrees(NamedTuple):
    """The state of a `HistogramFrontier`, from its last level on."""

    nodes: Array
    branch_table: Array
    row_indices: Array
    row_buffers: tuple[Array, Array]  # to which the levels write the row indices in turn
    n_slots: int
    min_split_rows: int
    statuses: Array  # STATUS_DTYPE by level, zeroed


@jit_kernel
def build_histograms(
    phases: Array, scratch: Scratch, level: Level, build: Build, row_indices: Array,
    targets: Array | None, weights: Array | None,
) -> None:  # fmt: skip
    _sum_rows(phases[0], scratch, level, build, row_indices, targets, weights)
    job = take_job(phases[1], count_tiles(level))
    while job >= 0:
        tile = get_tile(level, job)
        for feature in range(*tile.features):
            finish_histograms(level, build, tile.nodes, feature)
        job = finish_and_take_job(phases[1], count_tiles(level))


@jit_kernel
def search_histograms(
    phases: Array, scratch: Scratch, level: Level, criterion: Criterion, search: Search,
    targets: Array | None, weights: Array | None,
) -> None:  # fmt: skip
    rules = create_rules(criterion, search)
    _score_edges(phases[0], scratch, level, None, rules, search)
    _finish_search(phases[1:], scratch, level, rules, search, targets, weights)


@jit_kernel
def partition_by_rules(
    phases: Array, buffer: Array, nodes: Array, partition: Partition, branch_table: Array,
    segments: Segments, n_jobs: int,
) -> None:  # fmt: skip
    job = take_job(phases[0], n_jobs)
    while job >= 0:
        partition_rows(nodes, partition, branch_table, segments, job, n_jobs, None, nodes, buffer)
        job = finish_and_take_job(phases[0], n_jobs)


@jit_kernel
def split_levels(
    all_phases: Array, scratch: Scratch, level: Level, build: Build, criterion: Criterion,
    search: Search, partition: Partition, subtrees: Subtrees, targets: Array | None,
    weights: Array | None, raw_targets: RawTargets | None,
) -> int:  # fmt: skip
    """Run the three kernels above, and in between do what the host would. Count the levels."""
    rules, n_jobs = create_rules(criterion, search), level.n_parts
    start, n_slots, row_indices = 0, subtrees.n_slots, subtrees.row_indices
    for depth in range(len(subtrees.statuses)):
        phases, nodes = all_phases[depth * PHASES_PER_LEVEL :], level.nodes
        children, branches = subtrees.nodes[start + len(nodes) :], subtrees.branch_table[start:]
        status = subtrees.statuses[depth : depth + 1]
        next_level = NextLevel(children, n_slots, subtrees.min_split_rows, status)
        segments = Segments(row_indices, subtrees.row_buffers[depth % 2])

        _sum_rows(phases[0], scratch, level, build, row_indices, targets, weights)
        _score_edges(phases[1], scratch, level, build, rules, search)
        _finish_search(phases[2:], scratch, level, rules, search, targets, weights)
        job = take_job(phases[4], 1)
        while job >= 0:
            add_children(criterion, level, search, next_level, branches, scratch.edges.centered_sum)
            job = finish_and_take_job(phases[4], 1)
        job = take_job(phases[5], n_jobs)
        while job >= 0:
            partition_rows(
                nodes, partition, branches, segments, job, n_jobs, raw_targets, children,
                scratch.rows,
            )  # fmt: skip
            job = finish_and_take_job(phases[5], n_jobs)
        job = take_job(phases[6], n_jobs)
        while job >= 0:
            select_frontier(nodes, next_level, job, n_jobs, segments.out, raw_targets)
            job = finish_and_take_job(phases[6], n_jobs)

        children = children[: status[0].n_nodes]
        start, n_slots, row_indices = start + len(nodes), n_slots + len(children) // 2, segments.out
        is_full = n_slots > len(level.histograms)
        if is_full or status[0].n_imprecise or not status[0].n_searched_rows:
            break
        level = Level(children, level.feature_mask, level.histograms, level.first_bin, n_jobs)
    return depth + 1


@jit_inline
def _sum_rows(
    phase: Any, scratch: Scratch, level: Level, build: Build, row_indices: Array,
    targets: Array | None, weights: Array | None,
) -> None:  # fmt: skip
    job = take_job(phase, count_build_jobs(build))
    while job >= 0:
        sum_by_bin(level, build, job, row_indices, targets, weights, scratch.enabled)
        job = finish_and_take_job(phase, count_build_jobs(build))


@jit_inline
def _score_edges(
    phase: Any, scratch: Scratch, level: Level, build: Build | None, rules: SplitRules,
    search: Search,
) -> None:  # fmt: skip
    """With `build`, finish each histogram first, so that it is scored while it is in cache."""
    job = take_job(phase, count_tiles(level))
    while job >= 0:
        tile = get_tile(level, job)
        for feature in range(*tile.features):
            if build is not None:
                finish_histograms(level, build, tile.nodes, feature)
            score_edges(rules, level, search, tile.nodes, feature, scratch.edges)
        job = finish_and_take_job(phase, count_tiles(level))


@jit_inline
def _finish_search(
    phases: Array, scratch: Scratch, level: Level, rules: SplitRules, search: Search,
    targets: Array | None, weights: Array | None,
) -> None:  # fmt: skip
    job = take_job(phases[0], count_tiles(level))
    while job >= 0:
        scan_bins(rules, level, search, get_tile(level, job), targets, weights, scratch.entries)
        job = finish_and_take_job(phases[0], count_tiles(level))
    job = take_job(phases[1], level.n_parts)
    while job >= 0:
        report_splits(level, search, job)
        job = finish_and_take_job(phases[1], level.n_parts)
