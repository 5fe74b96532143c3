// Split evaluation for nodes with two sums, after `summarize_tiles` and CuPy's prefix sum. It reads
// the tile summaries, and computes exact gains only for the splits that the bounds do not prune:
//
//   init_lower_bound  a thread per tile  one split's lower bound initializes the best gain
//   evaluate_splits   a thread per tile  the upper bound of its bounding box prunes most tiles
//                     a warp per tile    each split is bounded, and the remaining ones evaluated
//
// The including file defines how sums are stored: `Sum`, `TileSummary` (with `split_flags`),
// `TileSums`, `get_sums_before_tile`, `get_bounding_box` and `compute_sums_within_tile`.
#pragma once
#include "gain.cuh"

// The inputs of the bound checks for one result.
struct BoundContext {
    NodeContext parent;
    ParentSums<Sum> parent_sums;
    i64 min_weight;
    u64* best_gain;

    __device__ bool has_min_weight(Pair<Sum> left) const {
        return get_min_side_weight(parent, get_pair_weight(left)) >= min_weight;
    }
    __device__ u64 to_ordered_gain(float bound) const {
        return to_ordered_bits(double(bound) * parent.scale);
    }
    // True for a tie too, which may win on its feature or position.
    __device__ bool may_improve(float upper_bound) const {
        return to_ordered_gain(upper_bound) >= load_best_gain(best_gain);
    }
};

__device__ inline BoundContext load_bound_context(
    const SplitParams& params, const PassGroup& group, const GainInputs& inputs, int node) {
    const i64 index = get_parent_index(inputs, node);
    const Pair<Sum> sums{Sum(inputs.node_sums[2 * index]), Sum(inputs.node_sums[2 * index + 1])};
    const float l2_regularization = HAS_CLASSES ? 0.0f : float(inputs.l2_regularization[node]);
    const NodeContext parent = inputs.parents[index];
    const ParentSums<Sum> parent_sums{sums, float(Sum(parent.node_weight)), l2_regularization};
    const int feature_index = group.passes[blockIdx.y].feature_index;
    u64* best_gain = &params.best_gains[get_result_index(params, node, feature_index)];
    return {parent, parent_sums, get_min_weight(params, node, feature_index), best_gain};
}

// Return whether the split before `position` satisfies any monotonic constraints.
__device__ inline bool is_feasible(
    const SegmentLayout& layout, const SplitParams& params, const PassGroup& group,
    const GainInputs& inputs, const BoundContext& context, const LanePosition& position,
    Pair<Sum> left) {
    if (!params.constraints.direction) return true;
    const FeaturePass pass = group.passes[blockIdx.y];
    const SegmentView view = get_segment_view(layout, params, pass, position);
    if (u32(position.offset) == view.size - view.rotation) return true;  // missing from present
    const Pair<Sum> right = context.parent_sums.sums - left;
    return satisfies_constraints(
        params.constraints, position.segment, params.constraints.direction[pass.feature_index],
        {get_pair_weight(left), left.second}, {get_pair_weight(right), right.second},
        HAS_CLASSES ? 0.0 : inputs.l2_regularization[position.segment]);
}

__device__ inline TileSummary load_summary(
    const SegmentLayout& layout, const TileSums& sums, i64 tile) {
    return sums.summaries[get_pass_tile_index(layout, tile)];
}

// Initialize each best gain near its final value, from the split at lane 0 of each tile.
// Grid:    (a thread per tile, a row of blocks per pass).
// Ensures: no best gain exceeds the highest exact gain of a valid split.
extern "C" __global__ void init_lower_bound(
    SegmentLayout layout, SplitParams params, PassGroup group, GainInputs inputs, TileSums sums)
{
    if (get_warp_index() * WARP_THREADS >= layout.n_tiles) return;
    const i64 tile = min(get_thread_index(), layout.n_tiles - 1);
    const LanePosition position = locate_lane(layout, tile, 0);
    const BoundContext context = load_bound_context(params, group, inputs, position.segment);
    u64 gain = 0;
    if (load_summary(layout, sums, tile).split_flags & 1) {
        const Pair<Sum> left = get_sums_before_tile(layout, sums, position);
        if (context.has_min_weight(left) &&
            is_feasible(layout, params, group, inputs, context, position, left))
            gain = context.to_ordered_gain(compute_split_bounds(left, context.parent_sums).lower);
    }
    const int previous_segment = shuffle(position.segment, get_lane_index() + WARP_THREADS - 1);
    update_best_gain(context.best_gain, ballot(position.segment != previous_segment), gain);
}

__device__ inline bool may_contain_best_split(
    const SegmentLayout& layout, const SplitParams& params, const PassGroup& group,
    const GainInputs& inputs, const TileSums& sums, i64 tile) {
    const TileSummary summary = load_summary(layout, sums, tile);
    if (summary.split_flags == 0) return false;
    const LanePosition position = locate_lane(layout, tile, 0);
    if (position.head_flags > 1) return true;  // a tile with several nodes has no bounding box
    const BoundContext context = load_bound_context(params, group, inputs, position.segment);
    const BoundingBox<Sum> box = get_bounding_box(layout, sums, position, summary);
    return context.may_improve(compute_box_upper_bound(box, context.parent_sums));
}

// A warp collective, with a lane per split.
__device__ inline void evaluate_tile(
    const SegmentLayout& layout, const SplitParams& params, const PassGroup& group,
    const GainInputs& inputs, const RowStats& stats, const TileSums& sums, i64 tile) {
    const LanePosition position = locate_lane(layout, tile, get_lane_index());
    const TileSummary summary = load_summary(layout, sums, tile);
    const BoundContext context = load_bound_context(params, group, inputs, position.segment);
    const Pair<Sum> left =
        get_sums_before_tile(layout, sums, position) +
        compute_sums_within_tile(layout, params, group, stats, position, summary);
    const bool is_valid =
        (summary.split_flags >> get_lane_index() & 1) && context.has_min_weight(left);
    u64 gain = 0;
    if (is_valid && context.may_improve(compute_split_bounds(left, context.parent_sums).upper) &&
        is_feasible(layout, params, group, inputs, context, position, left)) {
        const Pair<Sum> right = context.parent_sums.sums - left;
        gain = to_ordered_bits(compute_pair_gain(
            inputs, position.segment, context.parent, {left.first, left.second},
            {right.first, right.second}));
    }
    update_best(layout, params, group, position, gain);
}

// Compute the exact gain of every split that may reach the best gain.
// Grid:    (a thread per tile, a row of blocks per pass). A warp checks the bounds of 32 tiles in
//          parallel, then evaluates the remaining tiles one at a time.
// Ensures: each best gain is the exact maximum, and each tile segment with it has a candidate.
extern "C" __global__ void evaluate_splits(
    SegmentLayout layout, SplitParams params, PassGroup group, GainInputs inputs, RowStats stats,
    TileSums sums)
{
    const bool is_pending =
        get_thread_index() < layout.n_tiles &&
        may_contain_best_split(layout, params, group, inputs, sums, get_thread_index());
    for (u32 pending = ballot(is_pending); pending; pending &= pending - 1) {
        const i64 tile = get_warp_index() * WARP_THREADS + find_first_lane(pending);
        evaluate_tile(layout, params, group, inputs, stats, sums, tile);
    }
}
