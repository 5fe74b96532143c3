// Bins and histograms. `exactree.backends.histograms` defines the terms.
#pragma once
#include "block.cuh"
#include "node_table.cuh"
#include "row_stats.cuh"

static_assert(GROUP_SIZE * sizeof(u16) == sizeof(u64), "a row's bins in a group are one word");

// One element of a histogram.
struct alignas(16) BinSums {
    i64 weight;
    i64 target_sum;
    i64 row_count;
    i64 positive_sum;

    __device__ BinSums operator+(BinSums other) const {
        return {weight + other.weight, target_sum + other.target_sum, row_count + other.row_count,
                positive_sum + other.positive_sum};
    }
    __device__ BinSums operator-(BinSums other) const {
        return {weight - other.weight, target_sum - other.target_sum, row_count - other.row_count,
                positive_sum - other.positive_sum};
    }
};

struct Bin {
    u32 start;  // positions in the feature's sorted column
    u32 stop;
    int feature;
    int first_row;
    bool is_constant;
};

// Mirrors Python's `BinnedFeatures`.
struct BinnedFeatures {
    const u64* sorted_entries;  // [n_features, n_rows]
    const u32* row_keys;        // [n_features, n_rows]
    const u16* row_bins;        // [n_groups, n_rows, GROUP_SIZE]
    const Bin* bins;            // [n_bins]
    const int* first_bin;       // [n_features + 1]
    i64 n_rows;
    int n_features;
    int n_bins;
};

// The nodes that the kernels process together. A pointer that a kernel does not use may be null.
struct Level {
    BinnedFeatures features;
    RowStats stats;
    Node* nodes;               // [n_nodes]  in order of their segments
    const bool* feature_mask;  // [n_nodes or 1, n_features]
    i64* histograms;           // [n_slots, n_bins, 4]
    const u64* row_indices;
    u16* row_slot;             // [n_rows]
    int n_nodes;
    int mask_stride;           // n_features, or 0 if the mask has one row
};

__device__ inline i64 get_row_bin_index(const BinnedFeatures& features, int feature, u32 row) {
    return (feature / GROUP_SIZE * features.n_rows + row) * GROUP_SIZE + feature % GROUP_SIZE;
}

__device__ inline int get_group_first_bin(const BinnedFeatures& features, int feature) {
    return features.first_bin[feature - feature % GROUP_SIZE];
}

__device__ inline bool is_feature_enabled(const Level& level, i64 node, int feature) {
    return level.feature_mask[node * level.mask_stride + feature];
}

__device__ inline BinSums* get_histogram(const Level& level, i64 slot) {
    return reinterpret_cast<BinSums*>(level.histograms) + slot * level.features.n_bins;
}

// Call `visit(node, start, stop)` for each split node's part of this block's positions.
template <class Visitor>
__device__ void visit_split_nodes(const Level& level, i64 rows_per_block, Visitor visit) {
    const i64 start = blockIdx.x * rows_per_block, stop = start + rows_per_block;
    const auto ends_later = [&](i64 index) { return level.nodes[index].stop > start; };
    const i64 first_index = find_first_true(0, level.n_nodes, ends_later);
    for (i64 index = first_index; index < level.n_nodes; ++index) {
        Node& node = level.nodes[index];
        if (node.start >= stop) break;
        if (node.is_split) visit(node, u32(max(node.start, start)), u32(min(node.stop, stop)));
    }
}

// Return the entry's contribution to a histogram, apart from the positive sum.
__device__ inline BinSums get_row_sums(const RowStats& stats, u64 entry) {
    const Pair<i64> pair = get_stats_pair(stats, entry);
    return {stats.weighted_targets ? pair.first : pair.first + pair.second, pair.second, 1, 0};
}
