// Tree traversal. `exactree.tree.flat_forest.FlatForest` specifies the rules.
#include "matrix.cuh"

struct alignas(16) FlatNode {
    double threshold;
    int feature;
    int first_child;
};

struct FlatForest {
    const FlatNode* nodes;
    const int* default_branch;
    const i64* condition_offsets;
    const int* condition_feature;
    const bool* condition_is_categorical;
    const i64* rule_offsets;
    const double* rule_value;
    const int* rule_branch;
    const int* condition_unlisted_branch;
};

// Convert the bits of a float32. A cast would flush a subnormal to 0.
__device__ inline double to_float64(u32 bits) {
    if (bits & 0x7F800000u) return __uint_as_float(bits);
    const double magnitude = double(bits & 0x007FFFFFu) * 0x1p-149;
    return bits >> 31 ? -magnitude : magnitude;
}

__device__ inline double load_value(const Matrix& X, i64 row, int feature) {
    const u64 bits = load_bits(X, row, feature);
    return X.itemsize == 4 ? to_float64(u32(bits)) : __longlong_as_double(bits);
}

// Return the branch from the first of the node's conditions that assigns one, or else its default.
__device__ inline int evaluate_conditions(
    const FlatForest& forest, const Matrix& X, i64 row, int node) {
    for (i64 condition = forest.condition_offsets[node];
         condition < forest.condition_offsets[node + 1]; ++condition) {
        const double x = load_value(X, row, forest.condition_feature[condition]);
        if (x != x) continue;
        const auto is_above = [&](i64 rule) { return forest.rule_value[rule] > x; };
        const i64* offsets = forest.rule_offsets + condition;
        const i64 rule = find_first_true(offsets[0] + 1, offsets[1], is_above) - 1;
        const bool is_listed =
            !forest.condition_is_categorical[condition] || forest.rule_value[rule] == x;
        const int branch =
            is_listed ? forest.rule_branch[rule] : forest.condition_unlisted_branch[condition];
        if (branch >= 0) return branch;
    }
    return forest.default_branch[node];
}

__device__ inline int traverse_tree(const FlatForest& forest, const Matrix& X, i64 row, int node) {
    for (FlatNode split = forest.nodes[node]; split.first_child != 0; split = forest.nodes[node]) {
        const double x = load_value(X, row, split.feature);
        const int branch = x < split.threshold    ? 0
                           : x >= split.threshold ? 1
                                                  : evaluate_conditions(forest, X, row, node);
        if (branch < 0) break;
        node = split.first_child + branch;
    }
    return node;
}

// Find the node where each traversal ends.
// Grid:     a thread per traversal.
// Requires: X is float32 or float64.
extern "C" __global__ void predict_leaves(
    FlatForest forest,
    Matrix X,
    i64 n_traversals,
    const i64* rows,         // in   [n_traversals]  or null for all rows in order
    const int* start_nodes,  // in   [n_traversals]  or null for the root
    int* end_nodes)          // out  [n_traversals]
{
    const i64 index = get_thread_index();
    if (index >= n_traversals) return;
    end_nodes[index] =
        traverse_tree(forest, X, rows ? rows[index] : index, start_nodes ? start_nodes[index] : 0);
}

struct LeafValues {
    const int* root;          // [n_trees]
    const int* first_output;  // [n_trees]
    const double* value;      // [n_nodes, values_per_leaf]
    int n_trees;
    int values_per_leaf;
};

// Add each tree's leaf values for each row of X to `raw_predictions`.
// Grid:    a thread per row.
// Ensures: trees are added in index order, so the sums round as they do on the host.
extern "C" __global__ void accumulate_predictions(
    FlatForest forest,
    Matrix X,
    LeafValues leaves,
    int n_outputs,
    double* raw_predictions)  // in, out  [n_rows, n_outputs]
{
    const i64 row = get_thread_index();
    if (row >= X.n_rows) return;
    for (int tree = 0; tree < leaves.n_trees; ++tree) {
        const i64 leaf = traverse_tree(forest, X, row, leaves.root[tree]);
        double* sums = raw_predictions + row * n_outputs + leaves.first_output[tree];
        for (int i = 0; i < leaves.values_per_leaf; ++i)
            sums[i] += leaves.value[leaf * leaves.values_per_leaf + i];
    }
}
