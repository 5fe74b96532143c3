// Splits a level of a frontier on sorted segments, and selects the next. The kernels run in this
// order, and `tree_node.cuh` has their steps:
//
//   prepare_search    writes the inputs of split evaluation, which runs next
//   add_children      writes two records for each segment, and any competitor splits
//   sum_children      assigns each row its branch, and sums the children
//   prepare_children  followed by `sum_children`, for each step of requantization
//   sum_classes       for three or more classes
//   select_frontier   lists the children to search, and those to finish in `subtrees.cu`
//
// A node whose sample of features has no valid split moves to the next level, with a larger sample.
#include "tree_node.cuh"

struct SortedLevel {
    SegmentLayout layout;
    const u64* sorted_entries;
    TreeNode* nodes;
    const int* node_index;  // [n_segments]     into `nodes`
    TreeNode* children;     // [n_segments, 2]

    // Both are null unless there are three or more classes.
    const i64* class_sums;  // [n_nodes, n_classes]
    i64* child_class_sums;  // [n_segments, 2, n_classes]  zeroed
};

__device__ inline TreeNode& get_node(const SortedLevel& level, i64 segment) {
    return level.nodes[level.node_index[segment]];
}

__device__ inline void copy_node_sums(const SortedLevel& level, i64 segment, int n_sums, i64* out) {
    if (!level.class_sums) {
        out[0] = get_node_sums(get_node(level, segment)).first;
        out[1] = get_node_sums(get_node(level, segment)).second;
        return;
    }
    const i64* sums = level.class_sums + i64(level.node_index[segment]) * n_sums;
    for (int label = 0; label < n_sums; ++label) out[label] = sums[label];
}

// Grid: a thread per segment.
extern "C" __global__ void prepare_search(
    GrowthConfig config,
    SortedLevel level,
    i64* node_sums,             // out  [n_segments, n_sums]
    i64* min_weight,            // out  [n_segments]
    double* l2_regularization,  // out  [n_segments]
    bool* feature_mask)         // out  [n_segments, n_features]  or null
{
    const i64 segment = get_thread_index();
    if (segment >= level.layout.n_segments) return;
    const TreeNode& node = get_node(level, segment);
    copy_node_sums(level, segment, config.stats.n_sums, node_sums + segment * config.stats.n_sums);
    min_weight[segment] = config.limits[node.origin].min_weight;
    l2_regularization[segment] = config.limits[node.origin].l2_regularization;
    if (!feature_mask) return;
    const FeatureSample sample =
        draw_features(node.seed, config.feature_hashes, config.n_features, node.n_sampled);
    feature_mask += segment * config.n_features;
    for (int index = 0; index < config.n_features; ++index)
        feature_mask[index] = sample.contains(config.feature_hashes[index]);
}

// The best split of one of a node's other features.
struct Competitor {
    u64 node_key;  // the node's depth << 32 | start
    u64 gain;      // as ordered bits, or 0 if there is none
    int feature;
    u32 choice;
    u32 low_row;
    u32 high_row;
};

// Return the node's best result among those that rank below `previous`, or -1 if none has a split.
__device__ inline i64 find_next_result(const SplitParams& params, i64 segment, i64 previous) {
    const i64 count = params.per_feature ? params.n_features : 1;
    const u64 limit = previous < 0 ? ~0ull : params.best_gains[previous];
    i64 best = -1;
    u64 best_gain = 0;
    for (i64 result = segment * count; result < (segment + 1) * count; ++result) {
        const u64 gain = params.best_gains[result];
        if (gain <= best_gain || gain > limit || (gain == limit && result <= previous)) continue;
        best = result;
        best_gain = gain;
    }
    return best;
}

__device__ inline ThresholdSplit unpack_split(
    const GrowthConfig& config, const SortedLevel& level, const SplitParams& params, i64 segment,
    u64 packed_split) {
    const TreeNode& node = get_node(level, segment);
    const int feature_index = int(packed_split >> 32), feature = config.features[feature_index];
    const u32 choice = u32(packed_split), position = choice / 2;
    const u32 n_present = get_present_count(level.layout, params, segment, feature_index);
    const u64* entries = level.sorted_entries + feature * config.n_entries + node.start;
    return {feature, choice, count_rows(node) - n_present,
            get_row_index(entries[max(position, 1u) - 1]), get_row_index(entries[position])};
}

// Grid: a thread per segment.
extern "C" __global__ void add_children(
    GrowthConfig config,
    SortedLevel level,
    SplitParams params,
    const u64* packed_splits,  // in   [n_results]  from `break_ties`
    int n_competitors,         //      0 unless `params.per_feature`, which requires a single tree
    Competitor* competitors,   // out  [n_segments, n_competitors]  zeroed
    FrontierStatus* status)
{
    const i64 segment = get_thread_index();
    if (segment >= level.layout.n_segments) return;
    TreeNode& node = get_node(level, segment);
    TreeNode* children = level.children + 2 * segment;
    i64 result = find_next_result(params, segment, -1);
    const SearchOutcome outcome =
        resolve_search(config, node, result < 0 ? 0 : params.best_gains[result]);
    if (outcome != SPLIT_NODE) {
        children[0] = children[1] = node;
        children[1].depth = NO_DEPTH;
        (outcome == SEARCH_AGAIN ? node : children[0]).depth = NO_DEPTH;
        const int n_sums = config.stats.n_sums;
        if (level.class_sums)
            copy_node_sums(level, segment, n_sums, level.child_class_sums + 2 * segment * n_sums);
        return;
    }
    const auto unpack = [&] {
        return unpack_split(config, level, params, segment, packed_splits[result]);
    };
    write_children(config, node, unpack(), children);
    atomicAdd(&status->n_children, 2u);
    for (int rank = 0; rank < n_competitors; ++rank) {
        if ((result = find_next_result(params, segment, result)) < 0) return;
        const ThresholdSplit split = unpack();
        competitors[segment * n_competitors + rank] = {
            u64(node.depth) << 32 | node.start, params.best_gains[result], split.feature,
            split.choice, split.low_row, split.high_row};
    }
}

struct BranchEntry {
    u64 entry;
    int branch;  // 0 if the node is not split
};

// A node's rows are read from its split's column, where their offsets give their branches.
__device__ inline BranchEntry load_branch_entry(
    const GrowthConfig& config, const SortedLevel& level, const LanePosition& position) {
    const TreeNode& node = get_node(level, position.segment);
    const i64 column_offset = node.is_split ? node.feature * config.n_entries : 0;
    const u64 entry = level.sorted_entries[column_offset + position.get_entry_index()];
    return {entry, node.is_split && goes_right(node.choice, entry, u32(position.offset))};
}

// Grid:    a warp per tile group.
// Ensures: all rows of a node that is not split have branch 0, so a partition keeps them sorted.
extern "C" __global__ void sum_children(GrowthConfig config, SortedLevel level, int step) {
    const auto load = [&](const LanePosition& position) {
        const KeyValue<ChildSums> skipped{-1, {}};
        const TreeNode& node = get_node(level, position.segment);
        const TreeNode* children = level.children + 2 * i64(position.segment);
        if (!position.is_in_bounds()) return skipped;
        if (step != SUM_ROWS && !children[0].is_imprecise && !children[1].is_imprecise)
            return skipped;
        const auto [entry, branch] = load_branch_entry(config, level, position);
        if (step == SUM_ROWS) config.row_branch[get_row_index(entry)] = branch;
        if (!(step == SUM_ROWS ? node.is_split : children[branch].is_imprecise)) return skipped;
        return KeyValue<ChildSums>{
            2 * position.segment + branch, load_child_sums(config, children[branch], entry, step)};
    };
    reduce_by_key(level.layout, load, Plus{}, [&](int child, const ChildSums& sums) {
        add_to_child(level.children[child], sums);
    });
}

// Grid: a thread per child.
extern "C" __global__ void prepare_children(GrowthConfig config, SortedLevel level, int step) {
    const i64 child = get_thread_index();
    if (child < 2 * level.layout.n_segments && get_node(level, child / 2).is_split)
        prepare_step(config, level.children[child], step);
}

// Grid: a warp per tile.
extern "C" __global__ void sum_classes(GrowthConfig config, SortedLevel level) {
    if (get_warp_index() >= level.layout.n_tiles) return;
    const LanePosition position = locate_lane(level.layout, get_warp_index(), get_lane_index());
    const auto [entry, branch] = load_branch_entry(config, level, position);
    const int child = 2 * position.segment + branch;
    const u32 head_flags = ballot(child != shuffle(child, get_lane_index() + WARP_THREADS - 1));
    const bool is_active = position.is_in_bounds() && get_node(level, position.segment).is_split;
    const ClassPrefix prefix = scan_class_weights(config.stats, head_flags, entry, is_active);
    i64* sums = level.child_class_sums + i64(child) * config.stats.n_sums;
    if (prefix.is_last) atomic_add(&sums[prefix.label], prefix.inclusive_sum);
}

struct NextLevel {
    Segment* segments;   // [n_nodes + 1]  zeroed
    int* node_index;     // [n_nodes]      by segment
    int* subtree_roots;  // [n_nodes]
    FrontierStatus* status;
    u32 max_subtree_rows;  // of one subtree
    u32 max_total_rows;    // of all subtrees
};

// One atomic addition gives a node both its index in a list and its first item. The lists' order
// therefore depends on timing, but no node's split depends on that order.
// Grid: a thread per node.
extern "C" __global__ void select_frontier(
    GrowthConfig config, TreeNode* nodes, const i64* class_sums, i64 n_nodes, NextLevel next)
{
    const i64 index = get_thread_index();
    if (index >= n_nodes) return;
    TreeNode& node = nodes[index];
    if (node.depth == NO_DEPTH) return;
    // The largest class takes the place of class 1 in the test for purity.
    for (int label = 0; class_sums && label < config.stats.n_sums; ++label)
        node.target_sum = max(node.target_sum, class_sums[index * config.stats.n_sums + label]);
    if (!select_for_search(config, node)) return;
    atomicMax(&next.status->max_depth, node.depth);
    const u64 increment = 1ull << 32 | count_rows(node);
    if (count_rows(node) <= next.max_subtree_rows) {
        const u64 before = atomicAdd(&next.status->small, increment);
        if (u32(before + increment) <= next.max_total_rows) {
            next.subtree_roots[before >> 32] = int(index);
            atomicMax(&next.status->subtree_roots, before + increment);
            return;
        }
    }
    const u64 before = atomicAdd(&next.status->searched, increment);
    next.node_index[before >> 32] = int(index);
    next.segments[before >> 32].start = node.start;
    next.segments[(before >> 32) + 1].first_item = u32(before + increment);
}
