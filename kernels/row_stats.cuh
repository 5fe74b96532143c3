// The contribution of an entry to its node's sums.
#pragma once
#include "segments.cuh"

// Indexed by row. At most one array is non-null; if both are null, every weight is 1.
struct RowWeights {
    const u8* as_uint8;
    const i64* as_int64;
};

// Mirrors Python's `RowStats`. Arrays are indexed by row, and are null where it has None.
struct RowStats {
    RowWeights weights;
    const u16* labels;
    const i64* weighted_targets;
    int n_sums;  // per node
};

// Mirrors Python's `RawTargets`. `values` is null with classes.
struct RawTargets {
    const double* values;
    RowWeights weights;
    bool has_integer_weights;
    bool is_centered;
};

__device__ inline i64 get_weight(const RowWeights& weights, u64 entry) {
    if (weights.as_int64) return weights.as_int64[get_row_index(entry)];
    return weights.as_uint8 ? weights.as_uint8[get_row_index(entry)] : 1;
}

__device__ inline Pair<i64> get_stats_pair(const RowStats& stats, u64 entry) {
    const i64 weight = get_weight(stats.weights, entry);
    if (stats.weighted_targets) return {weight, stats.weighted_targets[get_row_index(entry)]};
    return get_class_bit(entry) ? Pair<i64>{0, weight} : Pair<i64>{weight, 0};
}

// A lane's result in a scan over the lanes of its tile segment that have the same class.
struct ClassPrefix {
    int label;
    i64 weight;         // 0 on an inactive lane
    i64 inclusive_sum;  // of the weights, up to and including this lane
    bool is_last;       // no later lane of the tile segment has this class
};

// A warp collective.
__device__ inline ClassPrefix scan_class_weights(
    const RowStats& stats, u32 head_flags, u64 entry, bool is_active) {
    const int lane = get_lane_index(), label = is_active ? stats.labels[get_row_index(entry)] : 0;
    const i64 weight = is_active ? get_weight(stats.weights, entry) : 0;
    const u32 peer_mask =
        match_any(is_active ? label : -1 - lane) & get_segment_mask(head_flags, lane);
    const bool has_weights = stats.weights.as_int64 || stats.weights.as_uint8;
    const i64 inclusive_sum =
        has_weights ? scan_peers(peer_mask, weight, Plus{}) : __popc(peer_mask & lanemask_le(lane));
    return {label, weight, inclusive_sum, is_active && lane == find_last_lane(peer_mask)};
}
