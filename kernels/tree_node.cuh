// The nodes of a frontier on sorted segments, and the steps that split one. `sorted_level.cu` runs
// each step as a kernel, and `subtrees.cu` between barriers:
//
//   resolve_search, write_children  a thread per node
//   load_child_sums, add_to_child   a thread per row, for the step SUM_ROWS
//   prepare_step, and those two     for QUANTIZE_WEIGHTS and QUANTIZE_TARGETS, where they apply
//   select_for_search               a thread per child
//
// They match `GrowthPolicy`, `BestGainSplitter` and `TrainingTarget.compute_child_stats`.
#pragma once
#include "node_rules.cuh"
#include "random_numbers.cuh"

constexpr int NO_DEPTH = -1;  // of a record that is not part of the tree

// As in `backends/score_math.py` and `growth/weights.py`.
constexpr int TARGET_BITS = 59;
constexpr int WEIGHT_SUM_BITS = 51;
constexpr double MAX_WEIGHT_SHRINKAGE = 256;

// Fields that `Node` also has mean the same. A finished record is truncated after the fields that
// the host reads.
struct TreeNode {
    u32 start;
    int depth;  // below its origin. Read as a u64, `start` and `depth` sort breadth first.
    u32 stop;
    int origin;
    i64 weight;
    i64 target_sum;
    u64 seed;
    double gain;
    int feature;
    u32 choice;
    int low_row;
    int high_row;
    u32 n_missing;
    i16 weight_exponent;
    bool is_split;
    bool is_pure;

    // The host reads these only for regression.
    i64 sample_weight;
    i64 sum_of_squares;
    double min_target;
    double max_target;
    double center;
    double unit;
    double resolution;

    // The host does not read the rest.
    double weight_limit;
    u64 negated_min_bits;
    u64 max_bits;
    u64 max_weight_bits;  // of the unquantized weights
    int n_sampled;        // the number of features to search
    int is_imprecise;
};

// What a node's descendants share with it.
struct NodeLimits {
    i64 min_weight;
    double l2_regularization;
    double min_gain;
};

// What is the same for all nodes.
struct GrowthConfig {
    RowStats stats;
    RawTargets targets;
    const double* raw_weights;  // [n_rows]  null if the weights are integers
    const TreeNode* origins;    // [n_origins]  the nodes that the host provided
    const NodeLimits* limits;   // [n_origins]
    const int* features;        // [n_features]  the sorted columns to search
    const u32* feature_hashes;  // [n_features]
    u8* row_branch;             // [n_rows]
    i64 n_entries;              // per sorted column
    u32 n_table_rows;           // each tree has its own copy of the table's rows
    int n_features;
    int max_features;
    u32 min_leaf_rows;
    u32 min_split_rows;
    int max_depth;
};

// Zeroed before each level.
struct FrontierStatus {
    u64 searched;         // of the next level; this and the next two are nodes << 32 | rows
    u64 small;            // the next level's nodes that a block could finish
    u64 subtree_roots;    // the first of those, for whose subtrees there is memory
    u32 n_subtree_nodes;  // the descendants of this level's subtree roots
    u32 n_children;       // of this level's other nodes
    int max_depth;        // of the next level's nodes
};

__device__ inline u32 count_rows(const TreeNode& node) { return node.stop - node.start; }

__device__ inline Pair<i64> get_node_sums(const TreeNode& node) {
    return {HAS_CLASSES ? node.weight - node.target_sum : node.weight, node.target_sum};
}

// Unlike `score_math::frexp`, this accepts 0 and subnormal numbers.
__device__ inline int floor_log2(double x) {
    int exponent;
    frexp(x, &exponent);
    return exponent - 1;
}

// `NodeStats.gain_exponent`, apart from a constant of the tree.
__device__ inline int compute_gain_exponent(const TreeNode& node) {
    if (HAS_CLASSES)
        return node.weight_exponent - floor_log2(Criterion::compute_scale(node.weight));
    return node.weight_exponent + 2 * (floor_log2(node.unit) - floor_log2(node.resolution));
}

enum SearchOutcome { MAKE_LEAF, SEARCH_AGAIN, SPLIT_NODE };

// `gain` is the best among the node's sample of features, as ordered bits, or 0 if there is none.
__device__ inline SearchOutcome resolve_search(
    const GrowthConfig& config, TreeNode& node, u64 gain) {
    if (!gain) {
        if (node.n_sampled == config.n_features) return MAKE_LEAF;
        node.n_sampled = min(2 * node.n_sampled, config.n_features);
        return SEARCH_AGAIN;
    }
    node.gain = from_ordered_bits(gain);
    double min_gain = config.limits[node.origin].min_gain;
    if (min_gain > 0) {
        const int origin_exponent = compute_gain_exponent(config.origins[node.origin]);
        min_gain = ldexp(min_gain, origin_exponent - compute_gain_exponent(node));
    }
    return max(node.gain, 0.0) >= min_gain ? SPLIT_NODE : MAKE_LEAF;
}

// A split, and where it divides a node's entries in its sorted column.
struct ThresholdSplit {
    int feature;
    u32 choice;
    u32 n_missing;
    u32 low_row;  // both are undefined if the split's position is 0
    u32 high_row;
};

// `rank` is the entry's offset within the node's entries.
__device__ inline bool goes_right(u32 choice, u64 entry, u32 rank) {
    return get_key(entry) == MISSING_KEY ? choice % 2 == 0 : rank >= choice / 2;
}

__device__ inline void write_children(
    const GrowthConfig& config, TreeNode& node, const ThresholdSplit& split, TreeNode* children) {
    const u32 middle = node.start + split.choice / 2 + split.choice % 2 * split.n_missing;
    for (int branch = 0; branch < 2; ++branch) {
        TreeNode& child = children[branch] = node;
        (branch ? child.start : child.stop) = middle;
        child.depth = node.depth + 1;
        child.seed = derive_child_seed(node.seed, branch);
        child.n_sampled = config.max_features;
        child.weight = child.target_sum = child.sample_weight = child.sum_of_squares = 0;
        child.negated_min_bits = child.max_bits = child.max_weight_bits = 0;
    }
    node.is_split = true;
    node.feature = split.feature;
    node.choice = split.choice;
    node.n_missing = split.n_missing;
    node.low_row = split.low_row % config.n_table_rows;
    node.high_row = split.high_row % config.n_table_rows;
}

// The passes over the children's rows. The last two read only the imprecise children.
enum RowStep { SUM_ROWS, QUANTIZE_WEIGHTS, QUANTIZE_TARGETS };

struct ChildSums {
    NodeSums sums;
    u64 negated_min_bits, max_bits, max_weight_bits;

    __device__ ChildSums operator+(const ChildSums& other) const {
        return {{sums.weight + other.sums.weight, sums.target_sum + other.sums.target_sum,
                 sums.sample_weight + other.sums.sample_weight,
                 sums.sum_of_squares + other.sums.sum_of_squares},
                max(negated_min_bits, other.negated_min_bits), max(max_bits, other.max_bits),
                max(max_weight_bits, other.max_weight_bits)};
    }
};

// Return the entry's contribution to `child`, after the quantization that `step` names.
__device__ inline ChildSums load_child_sums(
    const GrowthConfig& config, const TreeNode& child, u64 entry, int step) {
    const u32 row = get_row_index(entry);
    ChildSums result{};
    if (step == SUM_ROWS && config.raw_weights)
        result.max_weight_bits = to_ordered_bits(config.raw_weights[row]);
    if (step == QUANTIZE_WEIGHTS) {
        const double resolution = child.weight_limit * MAX_WEIGHT_SHRINKAGE;
        const double z = config.raw_weights[row] / ldexp(resolution, child.weight_exponent);
        const_cast<i64*>(config.stats.weights.as_int64)[row] = i64(fmax(rint(z * resolution), 1.0));
    }
    result.sums.weight = get_weight(config.stats.weights, entry);
    if (HAS_CLASSES) {
        result.sums.target_sum = result.sums.weight * get_class_bit(entry);
        return result;
    }
    const RawTargets& targets = config.targets;
    const i64 weight = result.sums.sample_weight = get_weight(targets.weights, entry);
    if (step == QUANTIZE_WEIGHTS) return result;
    const double value = targets.values[row], z = (value - child.center) / child.unit;
    const auto quantize = [&](double x) {
        return score_math::apply_weight(x * child.resolution, weight, targets.has_integer_weights);
    };
    result.sums.target_sum = quantize(z);
    result.sums.sum_of_squares = quantize(z * z);
    if (step == QUANTIZE_TARGETS) {
        const_cast<i64*>(config.stats.weighted_targets)[row] = result.sums.target_sum;
        return result;
    }
    result.negated_min_bits = to_ordered_bits(-value);
    result.max_bits = to_ordered_bits(value);
    return result;
}

__device__ inline void add_to_child(TreeNode& child, const ChildSums& addend) {
    atomic_add(&child.weight, addend.sums.weight);
    atomic_add(&child.target_sum, addend.sums.target_sum);
    atomic_add(&child.sample_weight, addend.sums.sample_weight);
    atomic_add(&child.sum_of_squares, addend.sums.sum_of_squares);
    if (addend.max_weight_bits) atomicMax(&child.max_weight_bits, addend.max_weight_bits);
    if (!addend.max_bits) return;
    atomicMax(&child.negated_min_bits, addend.negated_min_bits);
    atomicMax(&child.max_bits, addend.max_bits);
}

// Return whether the child must be quantized again. Its range of targets is then exact.
__device__ inline bool check_precision(const GrowthConfig& config, TreeNode& child) {
    const bool has_imprecise_weights =
        config.raw_weights &&
        double(child.weight) < child.weight_limit * double(count_rows(child)) &&
        ldexp(from_ordered_bits(child.max_weight_bits), -child.weight_exponent) <
            child.weight_limit;
    if (HAS_CLASSES) return has_imprecise_weights;
    const NodeSums sums{child.weight, child.target_sum, child.sample_weight, child.sum_of_squares};
    if (!has_imprecise_weights && proves_wide_range(sums, child.resolution)) return false;
    return check_targets(child, config.targets) || has_imprecise_weights;
}

// If the child is imprecise, set the quantization that `step` applies, and clear its sums.
__device__ inline void prepare_step(const GrowthConfig& config, TreeNode& child, int step) {
    const bool is_first_step = step == QUANTIZE_WEIGHTS || !config.raw_weights;
    if (is_first_step) child.is_imprecise = check_precision(config, child);
    if (!child.is_imprecise) return;
    if (step == QUANTIZE_WEIGHTS) {
        const int exponent = WEIGHT_SUM_BITS - 1 - floor_log2(double(count_rows(child)));
        child.weight_exponent = floor_log2(from_ordered_bits(child.max_weight_bits)) - exponent;
        child.weight_limit = ldexp(1 / MAX_WEIGHT_SHRINKAGE, exponent);
    } else {
        const double low = child.min_target, high = child.max_target;
        child.center = !config.targets.is_centered ? 0.0 : low == high ? low : low / 2 + high / 2;
        child.unit = ldexp(1.0, floor_log2(max(high - child.center, child.center - low)));
        child.resolution = ldexp(1.0, TARGET_BITS - floor_log2(double(child.sample_weight)));
    }
    child.weight = child.target_sum = child.sample_weight = child.sum_of_squares = 0;
}

__device__ inline bool select_for_search(const GrowthConfig& config, TreeNode& node) {
    if (HAS_CLASSES) check_targets(node, config.targets);
    node.is_imprecise = false;
    return !node.is_pure && count_rows(node) >= config.min_split_rows &&
           node.depth < config.max_depth;
}
