// Partitions the row indices by the rows' own values.
#include "histogram_common.cuh"
#include "score_math.cuh"

constexpr int ROWS_PER_THREAD = 8;

// Applies one node's split, as Python's `PartitionRules` describes it.
struct BranchFinder {
    const u32* keys;
    const u16* bins;
    const u8* branch_table;  // null for a threshold
    i64 first_index;
    u32 row_offset;
    u32 threshold;
    bool missing_branch;

    __device__ bool goes_right(u64 entry) const {
        const u32 row = get_row_index(entry) - row_offset;
        if (branch_table) return branch_table[first_index + bins[i64(row) * GROUP_SIZE]];
        return keys[row] == MISSING_KEY ? missing_branch : keys[row] >= threshold;
    }
};

__device__ inline BranchFinder create_branch_finder(
    const BinnedFeatures& features, const Node& node, const u8* branch_table) {
    const int feature = int(node.feature);
    const u32* keys = features.row_keys + feature * features.n_rows;
    return {
        keys,
        features.row_bins + get_row_bin_index(features, feature, 0),
        node.table_offset < 0 ? nullptr : branch_table,
        node.table_offset - features.first_bin[feature] + get_group_first_bin(features, feature),
        u32(node.row_offset),
        keys[node.high_row],
        node.missing_branch != 0};
}

// (weight, target sum), (sample weight, sum of squares)
using ChildSums = Pair<Pair<i64>>;

__device__ inline ChildSums get_child_sums(
    const RowStats& stats, const RawTargets& targets, const Node& node, u64 entry) {
    const BinSums row = get_row_sums(stats, entry);
    if (!targets.values) return {{row.weight, row.target_sum}, {row.weight, 0}};
    const double z = (targets.values[get_row_index(entry)] - node.center) / node.unit;
    const i64 weight = get_weight(targets.weights, entry);
    const i64 square =
        score_math::apply_weight(z * z * node.resolution, weight, targets.has_integer_weights);
    return {{row.weight, row.target_sum}, {weight, square}};
}

// A warp collective.
__device__ inline void add_to_child(ChildSums sums, Node& child) {
    sums = scan_segments(0, sums, Plus{});
    if (get_lane_index() < WARP_THREADS - 1) return;
    atomic_add(&child.weight, sums.first.first);
    atomic_add(&child.target_sum, sums.first.second);
    atomic_add(&child.sample_weight, sums.second.first);
    atomic_add(&child.sum_of_squares, sums.second.second);
}

__device__ inline u32 reserve_positions(i64* n_placed, u32 count) {
    return u32(atomicAdd(reinterpret_cast<u64*>(n_placed), u64(count)));
}

// Move the split nodes' rows to their children's segments, and update `row_slot`.
// Grid:    a block per `rows_per_block` positions.
// Ensures: each child's rows are contiguous. Their order depends on the order of the blocks.
extern "C" __global__ void partition_by_rules(
    Level level,
    i64 rows_per_block,
    const u8* branch_table,
    RawTargets targets,
    Node* children,    // in, out  may be null; the moved rows are added to their child's sums
    u64* partitioned)  // out      like `row_indices`
{
    __shared__ u32 block_cursors[2];
    visit_split_nodes(level, rows_per_block, [&](Node& node, u32 part_start, u32 stop) {
        const BranchFinder finder = create_branch_finder(level.features, node, branch_table);
        const bool moved_branch = node.moved_branch;
        const u16 new_slot = u16(node.new_slot);
        ChildSums sums{};
        for (u32 first = part_start; first < stop; first += BLOCK_THREADS * ROWS_PER_THREAD) {
            // Consecutive rows go to one thread, so that a child's rows stay in ascending runs.
            const u32 start = min(first + threadIdx.x * ROWS_PER_THREAD, stop);
            const int count = min(int(stop - start), ROWS_PER_THREAD);
            u64 entries[ROWS_PER_THREAD];
            u32 right_bits = 0;
#pragma unroll
            for (int i = 0; i < ROWS_PER_THREAD; ++i) {
                entries[i] = level.row_indices[min(start + i, stop - 1)];
                right_bits |= u32(finder.goes_right(entries[i]) & (i < count)) << i;
            }
            // Before any store, which the compiler would have to order with these loads.
#pragma unroll
            for (int i = 0; i < ROWS_PER_THREAD; ++i)
                if (children && i < count && bool(right_bits >> i & 1) == moved_branch)
                    sums = sums + get_child_sums(level.stats, targets, node, entries[i]);

            const u32 n_right = __popc(right_bits);
            const auto prefix = scan_block(Pair<u32>{count - n_right, n_right});
            if (threadIdx.x == 0) {
                block_cursors[0] = reserve_positions(&node.n_placed_left, prefix.total.first);
                block_cursors[1] = reserve_positions(&node.n_placed_right, prefix.total.second);
            }
            __syncthreads();
            u32 left = u32(node.start) + block_cursors[0] + prefix.exclusive.first;
            u32 right = u32(node.start + node.n_left) + block_cursors[1] + prefix.exclusive.second;
#pragma unroll
            for (int i = 0; i < ROWS_PER_THREAD; ++i) {
                if (i >= count) break;
                const bool is_right = right_bits >> i & 1;
                partitioned[is_right ? right++ : left++] = entries[i];
                if (is_right == moved_branch) level.row_slot[get_row_index(entries[i])] = new_slot;
            }
        }
        if (children) add_to_child(sums, children[node.first_child + moved_branch]);
    });
}
