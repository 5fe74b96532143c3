// The node table. `exactree.backends.node_table` describes the fields that it shares.
#pragma once
#include "common.cuh"

struct Node {
    i64 start;
    i64 stop;
    i64 row_offset;

    i64 is_built;
    i64 slot;
    i64 parent_slot;
    i64 pivot;

    i64 is_searched;
    i64 weight;
    i64 target_sum;
    i64 min_weight;
    double l2_regularization;
    i64 is_constrained;
    double min_value;
    double max_value;

    double gain;
    double min_deviation;
    i64 feature;
    i64 choice;
    i64 n_missing;
    i64 low_row;
    i64 high_row;

    i64 is_split;
    i64 table_offset;
    i64 missing_branch;
    i64 moved_branch;
    i64 new_slot;
    i64 n_left;
    i64 n_placed_left;
    i64 n_placed_right;

    i64 origin;
    double center;
    double unit;
    double resolution;
    double weight_limit;
    i64 weight_exponent;
    double min_gain;
    i64 sample_weight;
    i64 sum_of_squares;
    double min_target;
    double max_target;
    i64 is_pure;
    u64 seed;
    i64 first_child;

    i64 built_offset;  // the number of rows in the level's earlier built nodes

    // These start at 0, and are maximized atomically.
    u64 best_gain;          // as ordered bits
    u64 inverted_location;  // ~(feature << 32 | choice) of the best split
    u64 negated_min_bits;   // of the targets, as ordered bits
    u64 max_bits;
};

__device__ inline i64 count_rows(const Node& node) { return node.stop - node.start; }

__device__ inline i64 get_built_stop(const Node& node) {
    return node.built_offset + node.is_built * count_rows(node);
}
