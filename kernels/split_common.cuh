// Shared by all split evaluation kernels: the order in which entries are read, and the reduction
// to the best split.
//
// pass    one traversal of one sorted column. A column with missing values gets a second pass with
//         each segment rotated, so that "missing left" needs no formula of its own:
//           MISSING_LAST    1   4   7   ?   ?       ? is missing, ^ is a split point
//                             ^   ^
//           MISSING_FIRST   ?   ?   1   4   7
//                                 ^   ^   ^
// result  one best split: of a node or, with `per_feature`, of a node and a feature
//
// A split point belongs to the lane after it, so its left sums are that lane's exclusive prefix.
#pragma once
#include "monotonic.cuh"
#include "row_stats.cuh"

enum MissingOrder { NONE_MISSING, MISSING_LAST, MISSING_FIRST };

struct alignas(16) FeaturePass {
    i64 column_offset;  // the index of its sorted column's first entry
    int feature_index;  // among the evaluated features
    int missing_order;
};

// The best split of a tile segment, recorded only if its gain reached the best gain so far.
struct alignas(16) SplitCandidate {
    u64 gain;  // as ordered bits, or 0 if there is no candidate
    int node;
    u32 offset;
};

struct SplitParams {
    const u64* sorted_entries;
    const bool* feature_mask;  // [n_nodes, n_features]  or null
    const i64* min_weight;     // [n_nodes], or with `min_weight_per_feature`, [n_nodes, n_features]
    const u32* n_present;      // [n_features, n_nodes]  null if no value is missing
    u64* best_gains;           // [n_results]  ordered bits; each increases to its exact maximum
    MonotonicConstraints constraints;
    int n_features;
    u32 min_rows;
    bool min_weight_per_feature;
    bool ignore_missing;
    bool per_feature;
};

// The passes of one launch.
struct PassGroup {
    const FeaturePass* passes;
    SplitCandidate* candidates;  // [n_passes, n_tiles + n_nodes]  zeroed; indexed by tile + node
    int n_passes;
    bool is_dense;               // no value is missing, and there is no `feature_mask`
};

__device__ inline bool is_feature_enabled(const SplitParams& params, i64 node, int feature_index) {
    return !params.feature_mask || params.feature_mask[node * params.n_features + feature_index];
}

__device__ inline i64 get_min_weight(const SplitParams& params, i64 node, int feature_index) {
    return params.min_weight[
        params.min_weight_per_feature ? node * params.n_features + feature_index : node];
}

__device__ inline i64 get_result_index(const SplitParams& params, i64 node, int feature_index) {
    return params.per_feature ? node * params.n_features + feature_index : node;
}

__device__ inline u32 get_present_count(
    const SegmentLayout& layout, const SplitParams& params, i64 node, int feature_index) {
    return params.n_present ? params.n_present[feature_index * layout.n_segments + node]
                            : u32(get_segment_size(layout, node));
}

// One segment, in the order in which a pass reads it.
struct SegmentView {
    const u64* entries;
    u32 size;
    u32 n_active;  // the number of leading entries that the pass evaluates
    u32 rotation;  // the index of the entry that is read first

    __device__ u64 get_entry(u32 offset) const {
        const u32 index = offset + rotation;
        return entries[index < size ? index : index - size];
    }
};

__device__ inline SegmentView get_dense_view(
    const SplitParams& params, const FeaturePass& pass, const LanePosition& position) {
    const u32 size = u32(position.segment_size);
    return {params.sorted_entries + position.segment_start + pass.column_offset, size, size, 0};
}

__device__ inline SegmentView get_segment_view(
    const SegmentLayout& layout, const SplitParams& params, const FeaturePass& pass,
    const LanePosition& position) {
    SegmentView view = get_dense_view(params, pass, position);
    if (pass.missing_order != NONE_MISSING) {
        const u32 n_present =
            params.n_present[pass.feature_index * layout.n_segments + position.segment];
        if (params.ignore_missing) view.n_active = n_present;
        if (pass.missing_order == MISSING_FIRST) view.rotation = n_present;
        if (view.rotation == view.size) view.n_active = 0;  // it would repeat the first pass
    }
    if (!is_feature_enabled(params, position.segment, pass.feature_index)) view.n_active = 0;
    return view;
}

// A lane's entry in a pass.
struct LoadedEntry {
    u64 entry;
    u32 previous_key;
    bool is_active;
    bool has_min_rows;  // on both sides of the split before this entry

    __device__ bool is_split_point() const {
        return has_min_rows & (get_key(entry) != previous_key) & (get_key(entry) != MISSING_KEY);
    }
};

// Branch-free, so that the loads of several passes can be in flight together.
__device__ inline LoadedEntry load_entry(
    const SplitParams& params, const SegmentView& view, const LanePosition& position) {
    const bool is_active = u32(position.offset) < view.n_active;
    const u32 offset = is_active ? u32(position.offset) : 0;
    const bool has_min_rows = min(offset, view.n_active - offset) >= params.min_rows;
    return {view.get_entry(offset), get_key(view.get_entry(max(offset, 1u) - 1)), is_active,
            has_min_rows};
}

// The L1 cache may serve this load: a stale value is lower, so it only prunes fewer splits.
__device__ inline u64 load_best_gain(const u64* best_gain) { return __ldca(best_gain); }

// Update `best_gain` with the maximum `gain` (ordered bits, or 0 for none) of the lane's tile
// segment. Return true on the first lane with that maximum, if it may be the best. A collective.
__device__ inline bool update_best_gain(u64* best_gain, u32 head_flags, u64 gain) {
    if (gain < load_best_gain(best_gain)) gain = 0;
    if (!ballot(gain != 0)) return false;
    const u32 segment_mask = get_segment_mask(head_flags, get_lane_index());
    const u64 max_gain =
        shuffle(scan_segments(head_flags, gain, Maximum{}), find_last_lane(segment_mask));
    const u32 max_lanes = ballot(gain == max_gain) & segment_mask;
    if (gain == 0 || get_lane_index() != find_first_lane(max_lanes)) return false;
    atomicMax(best_gain, gain);
    return true;
}

// Record a tile's exact gains. Which suboptimal candidates are recorded depends on timing, but a
// tile segment with the final best gain always is, so `break_ties` sees every optimal split.
__device__ inline void update_best(
    const SegmentLayout& layout, const SplitParams& params, const PassGroup& group,
    const LanePosition& position, u64 gain) {
    const int feature_index = group.passes[blockIdx.y].feature_index;
    u64* best_gain = &params.best_gains[get_result_index(params, position.segment, feature_index)];
    if (!update_best_gain(best_gain, position.head_flags, gain)) return;
    const i64 index =
        blockIdx.y * (layout.n_tiles + layout.n_segments) + position.tile + position.segment;
    group.candidates[index] = {gain, position.segment, u32(position.offset)};
}
