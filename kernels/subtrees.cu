// Grows the whole subtree of each small node in one block, with a thread per row.
//
// The subtree's sorted columns are never partitioned. A warp reads a column in order, and the lanes
// whose rows are in the same node continue that node's prefix sums:
//
//   keys     1  2  2  5  7  8
//   node     a  b  a  a  b  a
//   n_left   0  0  1  2  1  3
//
// local row  the index of the thread that holds a row. It replaces the row index in the entries.
// owner      the thread whose index is a node's `start` minus the root's
// round      a search of up to MAX_SLOTS of the pending nodes, and their splits
// slot       a node's index within a round
#include "block.cuh"
#include "tree_node.cuh"

constexpr int MAX_SLOTS = 56;  // which keeps a block within 32 KiB of shared memory
constexpr int NO_SLOT = MAX_SLOTS;

static_assert(BLOCK_THREADS <= 256, "a local row is stored in a u8");

struct Candidate {
    u64 gain;      // as ordered bits, or 0 if there is no candidate
    u64 location;  // feature index << 32 | choice; the lowest wins a tie

    __device__ bool operator<(const Candidate& other) const {
        return gain < other.gain || (gain == other.gain && location > other.location);
    }
};

// A node's entries in the earlier tiles of a pass.
struct PassPrefix {
    Pair<i64> sums;
    u32 last_key;
    u16 n_rows;
    u16 n_missing;
};

struct Slot {
    NodeContext context;
    i64 sums[2];
    NodeLimits limits;
    FeatureSample sample;
    u32 n_rows;
};

struct SubtreeState {
    Slot slots[MAX_SLOTS];
    PassPrefix prefixes[BLOCK_WARPS][MAX_SLOTS];
    Candidate candidates[BLOCK_WARPS][MAX_SLOTS];  // `assign_branches` leaves the best in row 0
    ThresholdSplit splits[MAX_SLOTS];
    TreeNode* children[MAX_SLOTS];  // null if the node was not split

    // By local row.
    Pair<i64> row_sums[BLOCK_THREADS];
    u8 row_slot[BLOCK_THREADS];
    u8 row_branch[BLOCK_THREADS];

    u8 owner_slot[BLOCK_THREADS];
    int pending[BLOCK_THREADS];  // by owner: the node's index among the descendants, or -1
};

// The root's segment of every sorted column.
struct SubtreeColumns {
    u64* entries;  // the root's first entry in column 0
    u32 n_rows;

    __device__ u64* get_column(const GrowthConfig& config, int feature_index) const {
        return entries + config.features[feature_index] * config.n_entries;
    }
};

__device__ inline int get_block_warp() { return threadIdx.x / WARP_THREADS; }

// Replace each entry's row index by its local row, and return the thread's entry as it was.
__device__ inline u64 number_rows(const GrowthConfig& config, const SubtreeColumns& columns) {
    const bool has_row = threadIdx.x < columns.n_rows;
    const u64 own_entry = has_row ? columns.entries[threadIdx.x] : 0;
    u8* local_rows = config.row_branch;  // these rows are in no later partition
    if (has_row) local_rows[get_row_index(own_entry)] = threadIdx.x;
    __syncthreads();
    for (int index = 0; has_row && index < config.n_features; ++index) {
        u64& entry = columns.get_column(config, index)[threadIdx.x];
        entry = entry >> 32 << 32 | u32(local_rows[get_row_index(entry)]) << 1;
    }
    return own_entry;
}

__device__ inline void init_slot(
    const GrowthConfig& config, const TreeNode& node, Xlog2xTable xlog2x_table, Slot& slot) {
    slot.sums[0] = get_node_sums(node).first;
    slot.sums[1] = get_node_sums(node).second;
    slot.context = create_node_context(slot.sums, 2, node.weight, xlog2x_table);
    slot.limits = config.limits[node.origin];
    slot.sample =
        draw_features(node.seed, config.feature_hashes, config.n_features, node.n_sampled);
    slot.n_rows = count_rows(node);
}

// Return the gain as ordered bits, or 0 if a side is too light or it cannot reach `best_gain`.
__device__ inline u64 evaluate_split(
    const Slot& slot, Pair<i64> left, u64 best_gain, Xlog2xTable xlog2x_table) {
    const NodeContext& context = slot.context;
    if (get_min_side_weight(context, get_pair_weight(left)) < slot.limits.min_weight) return 0;
    const Pair<i64> sums{slot.sums[0], slot.sums[1]};
    const double* l2_regularization = &slot.limits.l2_regularization;
    const ParentSums<i64> parent{sums, float(context.weight), float(*l2_regularization)};
    const double upper_bound = double(compute_split_bounds(left, parent).upper) * context.scale;
    if (to_ordered_bits(upper_bound) < best_gain) return 0;
    const GainInputs inputs{nullptr, nullptr, l2_regularization, xlog2x_table, 0};
    return to_ordered_bits(compute_pair_gain(inputs, 0, context, left, sums - left));
}

// Update the warp's candidates with one pass, as `split_common.cuh` defines it. A warp collective.
__device__ inline void search_pass(
    const GrowthConfig& config, const SegmentView& view, int feature_index, int n_slots,
    Xlog2xTable xlog2x_table, SubtreeState& state) {
    const int lane = get_lane_index();
    PassPrefix* prefixes = state.prefixes[get_block_warp()];
    Candidate* candidates = state.candidates[get_block_warp()];
    for (int slot = lane; slot < n_slots; slot += WARP_THREADS) prefixes[slot] = {};
    const u32 feature_hash = config.feature_hashes[feature_index];
    for (u32 offset = lane; offset - lane < view.size; offset += WARP_THREADS) {
        const u64 entry = view.get_entry(min(offset, view.size - 1));
        const u32 key = get_key(entry), row = get_row_index(entry);
        const int slot = offset < view.size ? state.row_slot[row] : NO_SLOT;
        const bool is_active = slot != NO_SLOT && state.slots[slot].sample.contains(feature_hash);
        if (!ballot(is_active)) continue;
        __syncwarp();  // the previous tile's stores are visible
        const u32 peer_mask = match_any(is_active ? slot : NO_SLOT + lane);
        const u32 earlier_peers = peer_mask & lanemask_lt(lane);
        const PassPrefix prefix = is_active ? prefixes[slot] : PassPrefix{};
        const u64 best_gain = is_active ? candidates[slot].gain : 0;
        const Pair<i64> inclusive =
            prefix.sums + scan_peers(peer_mask, state.row_sums[row], Plus{});
        const u32 peer_key = shuffle(key, max(find_last_lane(earlier_peers), 0));
        const u32 n_left = prefix.n_rows + __popc(earlier_peers);
        const u32 n_missing =
            prefix.n_missing + __popc(ballot(key == MISSING_KEY) & peer_mask & lanemask_le(lane));

        const u32 choice = 2 * (n_left - n_missing) + (view.rotation != 0);
        Candidate candidate{0, u64(feature_index) << 32 | choice};
        if (is_active && key != MISSING_KEY &&
            key != (earlier_peers ? peer_key : prefix.last_key) &&
            min(n_left, state.slots[slot].n_rows - n_left) >= config.min_leaf_rows) {
            const Pair<i64> left = inclusive - state.row_sums[row];
            candidate.gain = evaluate_split(state.slots[slot], left, best_gain, xlog2x_table);
        }
        if (ballot(candidate.gain != 0)) candidate = scan_peers(peer_mask, candidate, Maximum{});
        __syncwarp();  // this tile's loads are complete
        if (!is_active || lane != find_last_lane(peer_mask)) continue;
        prefixes[slot] = {inclusive, key, u16(n_left + 1), u16(n_missing)};
        if (candidate.gain && candidates[slot] < candidate) candidates[slot] = candidate;
    }
    __syncwarp();
}

// Find each slot's best candidate among this warp's features.
__device__ inline void search_features(
    const GrowthConfig& config, const SubtreeColumns& columns, int n_slots,
    Xlog2xTable xlog2x_table, SubtreeState& state) {
    for (int slot = get_lane_index(); slot < n_slots; slot += WARP_THREADS)
        state.candidates[get_block_warp()][slot] = {};
    for (int index = get_block_warp(); index < config.n_features; index += BLOCK_WARPS) {
        const u64* entries = columns.get_column(config, index);
        const auto is_missing = [&](i64 offset) { return get_key(entries[offset]) == MISSING_KEY; };
        const u32 size = columns.n_rows;
        const u32 n_present =
            u32(find_first_true(is_missing(size - 1) ? 0 : size, size, is_missing));
        const int n_passes = n_present == size ? 1 : n_present == 0 ? 0 : 2;
        for (int pass = 0; pass < n_passes; ++pass) {
            const SegmentView view{entries, size, size, pass * n_present};
            search_pass(config, view, index, n_slots, xlog2x_table, state);
        }
    }
}

// Select the slot's best candidate, complete its split with local rows, and set its rows' branches.
// A warp collective.
__device__ inline void assign_branches(
    const GrowthConfig& config, const SubtreeColumns& columns, int slot, SubtreeState& state) {
    const int lane = get_lane_index();
    Candidate best{};
    for (int warp = 0; warp < BLOCK_WARPS; ++warp)
        best = Maximum{}(best, state.candidates[warp][slot]);
    if (!best.gain) return;
    const int feature_index = int(best.location >> 32);
    const u64* entries = columns.get_column(config, feature_index);
    const u32 choice = u32(best.location), position = choice / 2;
    ThresholdSplit& split = state.splits[slot];
    u32 n_rows = 0, n_missing = 0;
    for (u32 offset = lane; offset - lane < columns.n_rows; offset += WARP_THREADS) {
        const u64 entry = entries[min(offset, columns.n_rows - 1)];
        const u32 row = get_row_index(entry);
        const bool is_member = offset < columns.n_rows && state.row_slot[row] == slot;
        const u32 members = ballot(is_member), rank = n_rows + __popc(members & lanemask_lt(lane));
        n_rows += __popc(members);
        n_missing += __popc(ballot(is_member && get_key(entry) == MISSING_KEY));
        if (!is_member) continue;
        state.row_branch[row] = goes_right(choice, entry, rank);
        if (rank + 1 == max(position, 1u)) split.low_row = row;
        if (rank == position) split.high_row = row;
    }
    __syncwarp();  // every lane has read the candidates
    if (lane > 0) return;
    state.candidates[0][slot] = best;
    split.feature = config.features[feature_index];
    split.choice = choice;
    split.n_missing = n_missing;
}

// Complete the statistics of a round's children. `owned_children` are those of the node that the
// thread owns, and `child` is its row's; either may be null. A block collective.
__device__ inline void sum_children(
    const GrowthConfig& config, TreeNode* owned_children, TreeNode* child, int child_key,
    u64 entry) {
    for (int step = SUM_ROWS; step <= QUANTIZE_TARGETS; ++step) {
        if (step == QUANTIZE_WEIGHTS && !config.raw_weights) continue;
        if (step == QUANTIZE_TARGETS && HAS_CLASSES) continue;
        if (step != SUM_ROWS) {
            for (int branch = 0; owned_children && branch < 2; ++branch)
                prepare_step(config, owned_children[branch], step);
            __syncthreads();
        }
        const bool is_summed = child && (step == SUM_ROWS || child->is_imprecise);
        if (ballot(is_summed)) {
            ChildSums sums{};
            if (is_summed) sums = load_child_sums(config, *child, entry, step);
            const auto store = [&](int, const ChildSums& total) { add_to_child(*child, total); };
            reduce_peers(is_summed ? child_key : -1, sums, Plus{}, store);
        }
        __syncthreads();
    }
}

// Grid:     a block per root.
// Requires: a root has at most BLOCK_THREADS rows, and `descendants` two records for each row.
// Ensures:  the roots' segments of `sorted_entries` are invalid.
extern "C" __global__ void grow_subtrees(
    GrowthConfig config,
    u64* sorted_entries,
    Xlog2xTable xlog2x_table,
    TreeNode* nodes,        // in, out
    const int* root_index,  // in   [n_roots]  into `nodes`
    TreeNode* descendants,  // out  in an order that depends on timing
    FrontierStatus* status)
{
    __shared__ SubtreeState state;
    __shared__ u32 table_rows[BLOCK_THREADS];  // by local row
    const int thread = threadIdx.x;
    TreeNode& root = nodes[root_index[blockIdx.x]];
    const u32 root_start = root.start;
    const SubtreeColumns columns{sorted_entries + root_start, count_rows(root)};
    const u64 entry = number_rows(config, columns);
    const bool has_row = threadIdx.x < columns.n_rows;
    table_rows[thread] = get_row_index(entry);
    state.pending[thread] = -1;
    TreeNode* owned = thread == 0 ? &root : nullptr;  // null unless it is pending
    int row_owner = 0;
    while (true) {
        const BlockPrefix<int> ranks = scan_block(int(owned != nullptr));
        if (ranks.total == 0) return;
        const int n_slots = min(ranks.total, MAX_SLOTS);
        const int owned_slot = owned ? min(ranks.exclusive, NO_SLOT) : NO_SLOT;
        state.owner_slot[thread] = owned_slot;
        if (owned_slot != NO_SLOT) init_slot(config, *owned, xlog2x_table, state.slots[owned_slot]);
        __syncthreads();
        const int row_slot = state.row_slot[thread] =
            has_row ? state.owner_slot[row_owner] : NO_SLOT;
        state.row_sums[thread] =
            row_slot != NO_SLOT ? get_stats_pair(config.stats, entry) : Pair<i64>{};
        __syncthreads();
        search_features(config, columns, n_slots, xlog2x_table, state);
        __syncthreads();
        for (int slot = get_block_warp(); slot < n_slots; slot += BLOCK_WARPS)
            assign_branches(config, columns, slot, state);
        __syncthreads();

        TreeNode* children = nullptr;
        if (owned_slot != NO_SLOT) {
            const u64 gain = state.candidates[0][owned_slot].gain;
            const SearchOutcome outcome = resolve_search(config, *owned, gain);
            if (outcome == SPLIT_NODE) {
                ThresholdSplit split = state.splits[owned_slot];
                split.low_row = table_rows[split.low_row];
                split.high_row = table_rows[split.high_row];
                children = descendants + atomicAdd(&status->n_subtree_nodes, 2u);
                write_children(config, *owned, split, children);
            }
            if (outcome != SEARCH_AGAIN) owned = nullptr;
            state.children[owned_slot] = children;
        }
        __syncthreads();
        TreeNode* child = row_slot != NO_SLOT ? state.children[row_slot] : nullptr;
        if (child) {
            child += state.row_branch[thread];
            row_owner = child->start - root_start;
        }
        sum_children(config, children, child, row_owner, entry);
        for (int branch = 0; children && branch < 2; ++branch)
            if (select_for_search(config, children[branch]))
                state.pending[children[branch].start - root_start] =
                    int(children + branch - descendants);
        __syncthreads();
        if (state.pending[thread] >= 0) owned = descendants + state.pending[thread];
        state.pending[thread] = -1;
    }
}
