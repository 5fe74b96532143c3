// The test that a split satisfies the monotonic constraints. `backends/monotonic.py` defines it.
// Both must give the same result, so keep the order of every operation.
#pragma once
#include "common.cuh"

// The pointers are null if there are no constraints.
struct MonotonicConstraints {
    const int* direction;     // [n_features]  among the evaluated features
    const double* min_value;  // [n_nodes]
    const double* max_value;  // [n_nodes]
};

// `left` and `right` are (weight, target sum). `direction` is the split's: 1, -1 or 0.
__device__ inline bool satisfies_constraints(
    const MonotonicConstraints& constraints, int node, double direction, Pair<i64> left,
    Pair<i64> right, double l2_regularization) {
    if (direction == 0) return true;
    const double min_value = constraints.min_value[node], max_value = constraints.max_value[node];
    const double left_weight = double(left.first) + l2_regularization;
    const double right_weight = double(right.first) + l2_regularization;
    const double left_sum = double(left.second), right_sum = double(right.second);
    return direction * left_sum * right_weight <= direction * right_sum * left_weight &&
           min_value * left_weight <= left_sum && left_sum <= max_value * left_weight &&
           min_value * right_weight <= right_sum && right_sum <= max_value * right_weight;
}
