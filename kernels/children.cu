// Appends a level's children to the node table, and selects those to search next. It matches
// `GrowthPolicy` and `TrainingTarget.compute_child_stats`. The kernels run in this order:
//
//   add_children        completes each split's rule, and writes its children
//   partition_by_rules  (in `histogram_partition.cu`) sums the smaller child's rows
//   find_target_ranges  for the children whose variance does not prove a wide range
//   select_frontier     completes the children's statistics, and marks those to search and build
#include "histogram_subsets.cuh"
#include "node_rules.cuh"

struct LevelStatus {
    i64 n_nodes;
    i64 n_searched_rows;
    i64 n_imprecise;
};

struct NextLevel {
    Node* nodes;  // the rest of the node table
    LevelStatus* status;
    i64 first_slot;
    i64 min_split_rows;
};

__device__ inline void write_threshold_rule(Node& node) {
    node.table_offset = -1;
    node.missing_branch = 1 - node.choice % 2;
    node.n_left = node.choice / 2 + node.choice % 2 * node.n_missing;
}

__device__ inline void write_subset_rule(const Level& level, int index, u8* branch_table) {
    Node& node = level.nodes[index];
    const Categories categories = get_categories(level, node, node.feature);
    node.table_offset = i64(index) * MAX_CATEGORY_BINS;
    u8* branches = branch_table + node.table_offset;
    node.n_left = 0;
    for (int bin = 0; bin < MAX_CATEGORY_BINS; ++bin) {
        branches[bin] = bin < categories.n_bins
                            ? categories.find_branch(bin, int(node.choice % MAX_CATEGORY_BINS))
                            : ABSENT_CATEGORY;
        if (branches[bin] == 0) node.n_left += categories.get_sums(bin).row_count;
    }
    node.missing_branch = branches[0];
}

__device__ inline void write_child(const Node& node, int branch, Node& child) {
    child = node;
    (branch ? child.start : child.stop) = node.start + node.n_left;
    if (branch == node.moved_branch) child.slot = node.new_slot;
    child.is_built = child.parent_slot = child.is_split = 0;
    child.weight = child.target_sum = child.sample_weight = child.sum_of_squares = 0;
    child.best_gain = child.inverted_location = child.negated_min_bits = child.max_bits = 0;
}

// Grid: one block, which numbers the children in order.
extern "C" __global__ void add_children(
    Level level,
    NextLevel next,
    const bool* is_categorical,  // in   [n_features]
    u8* branch_table)            // out  [n_nodes, MAX_CATEGORY_BINS]
{
    int n_splits = 0;
    for (int first = 0; first < level.n_nodes; first += BLOCK_THREADS) {
        const int index = first + threadIdx.x;
        Node& node = level.nodes[min(index, level.n_nodes - 1)];
        const bool is_split =
            index < level.n_nodes && node.best_gain && max(node.gain, 0.0) >= node.min_gain;
        const BlockPrefix<int> prefix = scan_block(int(is_split));
        const i64 rank = n_splits + prefix.exclusive;
        n_splits += prefix.total;
        if (!is_split) continue;
        if (is_categorical[node.feature]) write_subset_rule(level, index, branch_table);
        else write_threshold_rule(node);
        node.is_split = true;
        node.first_child = 2 * rank;
        node.new_slot = next.first_slot + rank;
        node.moved_branch = count_rows(node) < 2 * node.n_left;
        for (int branch = 0; branch < 2; ++branch)
            write_child(node, branch, next.nodes[node.first_child + branch]);
    }
    if (threadIdx.x == 0) next.status->n_nodes = 2 * n_splits;
}

// The larger child's sums are its parent's minus its sibling's.
__device__ inline NodeSums get_child_sums(const Node& parent, const Node* children, int branch) {
    const Node& moved = children[parent.first_child + parent.moved_branch];
    if (branch == parent.moved_branch)
        return {moved.weight, moved.target_sum, moved.sample_weight, moved.sum_of_squares};
    return {parent.weight - moved.weight, parent.target_sum - moved.target_sum,
            parent.sample_weight - moved.sample_weight,
            parent.sum_of_squares - moved.sum_of_squares};
}

// A warp collective.
__device__ inline void update_maximum(u64* maximum, u64 bits) {
    bits = scan_segments(0, bits, Maximum{});
    if (get_lane_index() == WARP_THREADS - 1 && bits) atomicMax(maximum, bits);
}

// Grid: a block per `rows_per_block` positions.
extern "C" __global__ void find_target_ranges(
    Level level, NextLevel next, i64 rows_per_block, RawTargets targets, const u64* partitioned)
{
    visit_split_nodes(level, rows_per_block, [&](const Node& node, u32 start, u32 stop) {
        for (int branch = 0; branch < 2; ++branch) {
            if (proves_wide_range(get_child_sums(node, next.nodes, branch), node.resolution))
                continue;
            Node& child = next.nodes[node.first_child + branch];
            const u32 child_stop = min(stop, u32(child.stop));
            u64 negated_min_bits = 0, max_bits = 0;
            for (u32 position = max(start, u32(child.start)) + threadIdx.x; position < child_stop;
                 position += BLOCK_THREADS) {
                const double value = targets.values[get_row_index(partitioned[position])];
                negated_min_bits = max(negated_min_bits, to_ordered_bits(-value));
                max_bits = max(max_bits, to_ordered_bits(value));
            }
            update_maximum(&child.negated_min_bits, negated_min_bits);
            update_maximum(&child.max_bits, max_bits);
        }
    });
}

// Return the children's number of rows to search, and how many of them are imprecise.
__device__ inline Pair<i64> complete_children(
    const Node& parent, const NextLevel& next, const RawTargets& targets) {
    Pair<i64> counts{};
    for (int branch = 0; branch < 2; ++branch) {
        const NodeSums sums = get_child_sums(parent, next.nodes, branch);
        Node& child = next.nodes[parent.first_child + branch];
        child.weight = sums.weight;
        child.target_sum = sums.target_sum;
        child.sample_weight = sums.sample_weight;
        child.sum_of_squares = sums.sum_of_squares;
        child.min_gain *=
            Criterion::compute_scale(child.weight) / Criterion::compute_scale(parent.weight);
        const i64 n_rows = count_rows(child), min_sum = min(child.weight, child.sample_weight);
        const bool is_imprecise =
            check_targets(child, targets) || double(min_sum) < child.weight_limit * double(n_rows);
        child.is_searched = !child.is_pure && n_rows >= next.min_split_rows;
        counts = counts + Pair<i64>{n_rows * child.is_searched, is_imprecise};
    }
    Node& smaller = next.nodes[parent.first_child + parent.moved_branch];
    const Node& larger = next.nodes[parent.first_child + 1 - parent.moved_branch];
    smaller.is_built = smaller.is_searched || larger.is_searched;
    smaller.parent_slot = larger.is_searched ? larger.slot : 0;
    return counts;
}

// Grid: one block, which computes the built nodes' offsets in order.
extern "C" __global__ void select_frontier(Level level, NextLevel next, RawTargets targets) {
    Pair<i64> counts{};
    i64 n_built_rows = 0;
    for (int first = 0; first < level.n_nodes; first += BLOCK_THREADS) {
        const int index = first + threadIdx.x;
        const Node& parent = level.nodes[min(index, level.n_nodes - 1)];
        Node* children = nullptr;
        i64 built_size = 0;
        if (index < level.n_nodes && parent.is_split) {
            counts = counts + complete_children(parent, next, targets);
            children = next.nodes + parent.first_child;
            const Node& smaller = children[parent.moved_branch];
            built_size = smaller.is_built * count_rows(smaller);
        }
        const BlockPrefix<i64> prefix = scan_block(built_size);
        if (children) {
            children[0].built_offset = n_built_rows + prefix.exclusive;
            children[1].built_offset = get_built_stop(children[0]);
        }
        n_built_rows += prefix.total;
    }
    counts = scan_block(counts).total;
    if (threadIdx.x > 0) return;
    next.status->n_searched_rows = counts.first;
    next.status->n_imprecise = counts.second;
}
