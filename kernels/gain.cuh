// Applies a criterion according to its base struct. `compiler.py` defines the macro CRITERION.
#pragma once
#include "criteria.cuh"
#include "split_common.cuh"

using Criterion = CRITERION;

constexpr bool HAS_CLASSES = !__is_base_of(RegressionCriterion, Criterion);

// With `ignore_missing`, each pass has its own parents and node sums. Otherwise all share one set.
struct GainInputs {
    const NodeContext* parents;       // [1 or n_passes, n_nodes]
    const i64* node_sums;             // [1 or n_passes, n_nodes, n_sums]
    const double* l2_regularization;  // [n_nodes]  null if HAS_CLASSES
    Xlog2xTable xlog2x_table;
    i64 pass_stride;                  // 0 or n_nodes
};

__device__ inline i64 get_parent_index(const GainInputs& inputs, int node) {
    return blockIdx.y * inputs.pass_stride + node;
}

__device__ inline i64 get_min_side_weight(const NodeContext& parent, i64 left_weight) {
    return min(left_weight, parent.weight - left_weight);
}

template <class Number>
__device__ Number get_pair_weight(Pair<Number> sums) {
    return HAS_CLASSES ? sums.first + sums.second : sums.first;
}

// Return the exact gain for a node with two sums. It is a template so that `if constexpr` discards
// the branches that do not compile for this criterion.
template <class C = Criterion>
__device__ double compute_pair_gain(
    const GainInputs& inputs, int node, const NodeContext& parent, Pair<i64> left,
    Pair<i64> right) {
    const i64 left_weight = get_pair_weight(left), right_weight = get_pair_weight(right);
    if constexpr (__is_base_of(RegressionCriterion, C)) {
        const double l2_regularization = inputs.l2_regularization[node];
        return C::compute_gain(
            {left_weight, left.second}, {right_weight, right.second}, l2_regularization);
    } else if constexpr (__is_base_of(JointCriterion, C)) {
        const i64 term_sum =
            C::compute_joint_term({left_weight, left.first}, {right_weight, right.first}) +
            C::compute_joint_term({left_weight, left.second}, {right_weight, right.second});
        return C::compute_gain(term_sum, left_weight, right_weight);
    } else {
        const auto sum_terms = [&](Pair<i64> side) {
            return C::compute_term(side.first, parent.scale, inputs.xlog2x_table) +
                   C::compute_term(side.second, parent.scale, inputs.xlog2x_table);
        };
        const SideSums left_sums{left_weight, sum_terms(left)};
        const SideSums right_sums{parent.weight - left_weight, sum_terms(right)};
        return C::compute_gain(left_sums, right_sums, parent, inputs.xlog2x_table);
    }
}

template <class Number>
__device__ GainBounds compute_split_bounds(Pair<Number> left, const ParentSums<Number>& parent) {
    return Criterion::compute_gain_bounds(left, parent.sums - left, parent);
}

// Contains the left sums of every split in a tile.
template <class Number>
struct BoundingBox {
    Pair<Number> low, high;
};

// Return an upper bound on the gain within `box`. A convex function has its maximum at a corner.
template <class Number>
__device__ float compute_box_upper_bound(
    BoundingBox<Number> box, const ParentSums<Number>& parent) {
    if constexpr (!HAS_CLASSES) {  // a valid split has positive weight on both sides
        box.low.first = max(box.low.first, Number(1));
        box.high.first = min(box.high.first, parent.sums.first - 1);
    }
    const auto bound_corner = [&](Pair<Number> first_from, Pair<Number> second_from) {
        const Pair<Number> corner{first_from.first, second_from.second};
        return compute_split_bounds(corner, parent).upper;
    };
    return fmaxf(
        fmaxf(bound_corner(box.low, box.low), bound_corner(box.low, box.high)),
        fmaxf(bound_corner(box.high, box.low), bound_corner(box.high, box.high)));
}

__device__ inline i64 compute_weight(const i64* sums, int n_sums) {
    i64 weight = sums[0];
    for (int label = 1; HAS_CLASSES && label < n_sums; ++label) weight += sums[label];
    return weight;
}

__device__ inline NodeContext create_node_context(
    const i64* sums, int n_sums, i64 node_weight, Xlog2xTable xlog2x_table) {
    const double scale = Criterion::compute_scale(node_weight);
    i64 term_sum = 0;
    for (int label = 0; label < n_sums; ++label)
        term_sum += Criterion::compute_term(sums[label], scale, xlog2x_table);
    return {compute_weight(sums, n_sums), node_weight, term_sum, scale};
}

// Fill `inputs.parents`. The scale depends on all of a node's rows, so that the gains of its
// features are comparable even if missing values are ignored.
// Grid: (a thread per node, a row of blocks per set of parents).
extern "C" __global__ void init_node_contexts(
    GainInputs inputs,
    i64 n_nodes,
    int n_sums,
    const i64* full_node_sums,  // in   [n_nodes, n_sums]  missing values included
    NodeContext* parents)       // out  the array of `inputs.parents`
{
    const i64 node = get_thread_index();
    if (node >= n_nodes) return;
    const i64 node_weight = max(compute_weight(full_node_sums + node * n_sums, n_sums), 1ll);
    const i64 index = get_parent_index(inputs, int(node));
    parents[index] = create_node_context(
        inputs.node_sums + index * n_sums, n_sums, node_weight, inputs.xlog2x_table);
}
