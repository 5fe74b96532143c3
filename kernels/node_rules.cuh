// The tests of a new child that every resident frontier applies. They match
// `TrainingTarget.compute_child_stats`.
#pragma once
#include "gain.cuh"

constexpr double MAX_SHRINKAGE = 16;  // as in `backends/frontier.py`

struct NodeSums {
    i64 weight;
    i64 target_sum;
    i64 sample_weight;
    i64 sum_of_squares;
};

__device__ inline bool proves_wide_range(NodeSums sums, double resolution) {
    const double weight = double(sums.sample_weight);
    const double mean = double(sums.target_sum) / resolution / weight;
    const double mean_square = double(sums.sum_of_squares) / resolution / weight;
    return mean_square - mean * mean > 1 / (MAX_SHRINKAGE * MAX_SHRINKAGE);
}

// Set `is_pure`, and return whether the range of the targets has shrunk too far.
template <class NodeType>
__device__ bool check_targets(NodeType& node, const RawTargets& targets) {
    if (HAS_CLASSES) node.is_pure = node.target_sum == 0 || node.target_sum == node.weight;
    if (!node.max_bits) return false;
    // Adding 0 turns -0.0 into 0.0.
    const double low = node.min_target = -from_ordered_bits(node.negated_min_bits) + 0.0;
    const double high = node.max_target = from_ordered_bits(node.max_bits) + 0.0;
    node.is_pure = low == high;
    const double center = targets.is_centered ? low / 2 + high / 2 : 0.0;
    return low < high && max(high - center, center - low) < node.unit * (2 / MAX_SHRINKAGE);
}
