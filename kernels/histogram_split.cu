// Split evaluation from histograms. The kernels run in this order, without the host:
//
//   score_edges    a thread per (node, bin)  the best edge or subset initializes the best gain
//   select_bins    a thread per (node, bin)  lists those whose upper bound reaches it
//   scan_bins      a block per listed bin    scores every candidate split inside
//   select_splits  a thread per (node, bin)  applies the tie rule
//   report_splits  two blocks per node       finds the rows on either side of the split
#include "gain.cuh"
#include "histogram_subsets.cuh"
#include "monotonic.cuh"

constexpr int ENTRIES_PER_THREAD = 4;  // one 32-byte sector
constexpr int ENTRIES_PER_BLOCK = BLOCK_THREADS * ENTRIES_PER_THREAD;

// A split of one feature. `choice` is 2 * position + missing_left, so the lowest wins a tie.
struct alignas(16) BinCandidate {
    u64 gain;  // as ordered bits, or 0 if there is no valid split
    u64 choice;
};

struct Search {
    Level level;
    const bool* is_categorical;  // [n_features]  null to search only thresholds
    const int* direction;        // [n_features]  null without monotonic constraints
    BinCandidate* candidates;    // [n_nodes, n_bins]  the best at the bin's edge or inside it
    u32* selected;               // [n_nodes * n_bins]  the items to scan, in any order
    u32* n_selected;             // [1]
    int min_rows;
};

// The fields of a `Node` that scoring reads.
struct SearchNode {
    i64 weight;
    i64 target_sum;
    i64 min_weight;
    i64 pivot;
    double l2_regularization;
    int n_rows;
};

struct BetterCandidate {
    __device__ BinCandidate operator()(BinCandidate a, BinCandidate b) const {
        return a.gain > b.gain || (a.gain == b.gain && a.choice < b.choice) ? a : b;
    }
};

// Scores the splits of one node and feature, given the sums of the present values on the left.
struct FeatureScorer {
    SearchNode node;
    NodeContext parent;
    BinSums missing;
    const Node* constrained_node;  // or null
    int direction;
    int min_rows;

    __device__ static Pair<i64> to_pair(i64 weight, i64 target_sum) {
        return {HAS_CLASSES ? weight - target_sum : weight, target_sum};
    }

    __device__ int count_missing_sides() const { return 1 + (missing.row_count > 0); }

    __device__ double compute_gain(i64 left_weight, i64 left_sum) const {
        const Pair<i64> left = to_pair(left_weight, left_sum);
        const GainInputs inputs{nullptr, nullptr, &node.l2_regularization, Xlog2xTable{}, 0};
        const Pair<i64> right = to_pair(node.weight, node.target_sum) - left;
        return compute_pair_gain(inputs, 0, parent, left, right);
    }

    // Return the gain as ordered bits, or 0 if the split is not valid.
    __device__ u64 compute_valid_gain(BinSums left, bool has_threshold) const {
        if (min(left.row_count, node.n_rows - left.row_count) < min_rows ||
            get_min_side_weight(parent, left.weight) < node.min_weight)
            return 0;
        if (constrained_node) {
            const MonotonicConstraints bounds{
                nullptr, &constrained_node->min_value, &constrained_node->max_value};
            const Pair<i64> sums{left.weight, left.target_sum};
            const Pair<i64> right = Pair<i64>{node.weight, node.target_sum} - sums;
            if (!satisfies_constraints(
                    bounds, 0, direction * has_threshold, sums, right, node.l2_regularization))
                return 0;
        }
        return to_ordered_bits(compute_gain(left.weight, left.target_sum));
    }

    __device__ BinCandidate score_split(BinSums present) const {
        BinCandidate best{};
        for (int missing_left = 0; missing_left < count_missing_sides(); ++missing_left) {
            const BinSums left = missing_left ? present + missing : present;
            const u64 gain = compute_valid_gain(left, present.row_count > 0);
            best = BetterCandidate{}(best, {gain, u64(2 * present.row_count + missing_left)});
        }
        return best;
    }

    // Score the prefix that ends with the bin `last`. The choice orders it, and names that bin.
    __device__ BinCandidate score_subset(Categories categories, int last) const {
        if (!categories.get_sums(last).row_count) return {};
        BinSums left{};
        u64 n_left_bins = 0;
        for (int bin = 0; bin < categories.n_bins; ++bin) {
            if (categories.find_branch(bin, last) != 0) continue;
            left = left + categories.get_sums(bin);
            ++n_left_bins;
        }
        return {compute_valid_gain(left, false), n_left_bins * MAX_CATEGORY_BINS + last};
    }

    // Return whether a corner of the polygon between two splits reaches `best_gain`, within far
    // more than the rounding error. `backends/gain_bounds.py` derives both.
    __device__ bool may_improve(BinSums start, BinSums stop, u64 best_gain) const {
        if (min(stop.row_count, node.n_rows - start.row_count) <= min_rows) return false;
        const double sum = double(node.target_sum), weight = double(node.weight);
        const double tolerance = HAS_CLASSES
                                     ? 0x1p-28 * weight * parent.scale + 8 * sqrt(parent.scale)
                                     : 0x1p-44 * sum * sum / (weight + node.l2_regularization);
        const auto reaches_best = [&](i64 left_weight, i64 left_sum) {
            const bool is_split = get_min_side_weight(parent, left_weight) > 0;
            const double gain = is_split ? compute_gain(left_weight, left_sum) : 0.0;
            return to_ordered_bits(gain + fabs(gain) * 0x1p-43 + tolerance) >= best_gain;
        };
        if (HAS_CLASSES) {
            const i64 second_weight = stop.target_sum - start.target_sum;
            return reaches_best(stop.weight - second_weight, start.target_sum) ||
                   reaches_best(start.weight + second_weight, stop.target_sum);
        }
        const i64 positive_sum = stop.positive_sum - start.positive_sum, pivot = node.pivot;
        const i64 min_sum = stop.target_sum - pivot * stop.weight - positive_sum;
        const i64 max_sum = start.target_sum - pivot * start.weight + positive_sum;
        const i64 low = max(start.weight, node.min_weight);
        const i64 high = min(stop.weight, node.weight - node.min_weight);
        const auto reaches_best_at = [&](i64 left_weight) {
            return reaches_best(left_weight, pivot * left_weight + min_sum) ||
                   reaches_best(left_weight, pivot * left_weight + max_sum);
        };
        return low <= high && (reaches_best_at(low) || reaches_best_at(high));
    }
};

// One bin of one node. An item is `node * n_bins + bin`.
struct NodeBin {
    i64 node;
    Bin bin;
    bool is_enabled;
    FeatureScorer scorer;
    BinSums start, stop;  // of the present values, before and after the bin; equal if it is skipped

    __device__ i64 count_rows() const { return stop.row_count - start.row_count; }
};

__device__ inline NodeBin load_node_bin(const Search& search, i64 item) {
    const Level& level = search.level;
    const i64 index = item % level.features.n_bins;
    NodeBin result{item / level.features.n_bins, level.features.bins[index], false, {}, {}, {}};
    const Node& node = level.nodes[result.node];
    const int feature = result.bin.feature, missing_bin = level.features.first_bin[feature];
    result.is_enabled = node.is_searched && is_feature_enabled(level, result.node, feature);
    if (!result.is_enabled) return result;
    const BinSums* histogram = get_histogram(level, node.slot);
    const Pair<i64> sums = FeatureScorer::to_pair(node.weight, node.target_sum);
    const double scale = Criterion::compute_scale(node.weight);
    const i64 term_sum = Criterion::compute_term(sums.first, scale, Xlog2xTable{}) +
                         Criterion::compute_term(sums.second, scale, Xlog2xTable{});
    const BinSums missing = histogram[missing_bin];
    result.scorer = {
        {node.weight, node.target_sum, node.min_weight, node.pivot, node.l2_regularization,
         int(count_rows(node))},
        {node.weight, node.weight, term_sum, scale},
        missing,
        search.direction ? &node : nullptr,
        search.direction ? search.direction[feature] : 0,
        search.min_rows};
    if (index == missing_bin) return result;
    result.start = histogram[index - 1] - missing;
    result.stop = histogram[index] - missing;
    return result;
}

__device__ inline i64 count_items(const Search& search) {
    return i64(search.level.n_nodes) * search.level.features.n_bins;
}

__device__ inline bool is_categorical(const Search& search, i64 feature) {
    return search.is_categorical && search.is_categorical[feature];
}

// Grid: a thread per item.
extern "C" __global__ void score_edges(Search search) {
    if (get_thread_index() == 0) *search.n_selected = 0;
    const i64 item = min(get_thread_index(), count_items(search) - 1);
    const NodeBin bin = load_node_bin(search, item);
    const BinnedFeatures& features = search.level.features;
    Node& node = search.level.nodes[bin.node];
    BinCandidate edge{};
    if (bin.is_enabled && is_categorical(search, bin.bin.feature)) {
        const int last = int(item % features.n_bins) - features.first_bin[bin.bin.feature];
        edge = bin.scorer.score_subset(get_categories(search.level, node, bin.bin.feature), last);
    } else if (bin.count_rows()) {
        edge = bin.scorer.score_split(bin.start);
    }
    if (item == get_thread_index()) search.candidates[item] = edge;
    const i64 previous_node = shuffle(bin.node, get_lane_index() + WARP_THREADS - 1);
    update_best_gain(&node.best_gain, ballot(bin.node != previous_node), edge.gain);
}

// Grid: a thread per item.
extern "C" __global__ void select_bins(Search search) {
    if (get_thread_index() >= count_items(search)) return;
    const NodeBin bin = load_node_bin(search, get_thread_index());
    if (bin.count_rows() < 2 || bin.bin.is_constant) return;
    const FeatureScorer& scorer = bin.scorer;
    const u64 best_gain = search.level.nodes[bin.node].best_gain;
    for (int missing_left = 0; missing_left < scorer.count_missing_sides(); ++missing_left) {
        const BinSums offset = missing_left ? scorer.missing : BinSums{};
        if (scorer.may_improve(bin.start + offset, bin.stop + offset, best_gain)) {
            search.selected[atomicAdd(search.n_selected, 1u)] = u32(get_thread_index());
            return;
        }
    }
}

// A thread's consecutive entries of a bin, then one more. Those past the bin repeat its last.
struct ThreadEntries {
    u64 entries[ENTRIES_PER_THREAD + 1];  // with the row indices of the node's tree
    u32 member_bits;     // the entries whose rows are in the node
    bool continues_run;  // the first entry has the key of the previous thread's last
};

__device__ inline ThreadEntries load_entries(
    const Level& level, Bin bin, const Node& node, u32 first) {
    const int slot = int(node.slot);
    const u64* column = level.features.sorted_entries + bin.feature * level.features.n_rows;
    const u32 start = first + threadIdx.x * ENTRIES_PER_THREAD;
    ThreadEntries result{};
#pragma unroll
    for (int i = 0; i <= ENTRIES_PER_THREAD; ++i)
        result.entries[i] = column[min(start + i, bin.stop - 1)] + 2 * node.row_offset;
    const u64 previous = column[min(max(start, bin.start + 1), bin.stop) - 1];
    result.continues_run = get_key(previous) == get_key(result.entries[0]);
#pragma unroll
    for (int i = 0; i < ENTRIES_PER_THREAD; ++i) {
        const bool has_slot = level.row_slot[get_row_index(result.entries[i])] == slot;
        result.member_bits |= u32(has_slot & (start + i < bin.stop)) << i;
    }
    return result;
}

// A block collective. Return the best split inside `bin` among this thread's entries.
__device__ inline BinCandidate scan_bin(const Level& level, const NodeBin& bin) {
    BinCandidate best{};
    BinSums carry = bin.start;
    for (u32 first = bin.bin.start; first < bin.bin.stop; first += ENTRIES_PER_BLOCK) {
        const ThreadEntries own = load_entries(level, bin.bin, level.nodes[bin.node], first);
        BinSums rows[ENTRIES_PER_THREAD], thread_sums{};
#pragma unroll
        for (int i = 0; i < ENTRIES_PER_THREAD; ++i) {
            const bool is_member = own.member_bits >> i & 1;
            rows[i] = is_member ? get_row_sums(level.stats, own.entries[i]) : BinSums{};
            thread_sums = thread_sums + rows[i];
        }
        const BlockPrefix<BinSums> prefix = scan_block(thread_sums);
        BinSums left = carry + prefix.exclusive;
        carry = carry + prefix.total;

        // A run's end is a candidate. It repeats the previous one unless the run has a member.
        bool is_new = own.continues_run;
#pragma unroll
        for (int i = 0; i < ENTRIES_PER_THREAD; ++i) {
            left = left + rows[i];
            is_new |= own.member_bits >> i & 1;
            if (get_key(own.entries[i]) == get_key(own.entries[i + 1])) continue;
            if (is_new && left.row_count < bin.stop.row_count)
                best = BetterCandidate{}(best, bin.scorer.score_split(left));
            is_new = false;
        }
        if (carry.row_count == bin.stop.row_count) break;
    }
    return best;
}

// Grid: any number of blocks, which take the selected items in turn.
extern "C" __global__ void scan_bins(Search search) {
    __shared__ BinCandidate warp_best[BLOCK_WARPS];
    for (u32 index = blockIdx.x; index < *search.n_selected; index += gridDim.x) {
        const u32 item = search.selected[index];
        const NodeBin bin = load_node_bin(search, item);
        BinCandidate best = scan_segments(0, scan_bin(search.level, bin), BetterCandidate{});
        if (get_lane_index() == WARP_THREADS - 1) warp_best[threadIdx.x / WARP_THREADS] = best;
        __syncthreads();  // `scan_bin` has the barrier before the next write
        if (threadIdx.x > 0) continue;
        best = search.candidates[item];
        for (const BinCandidate& candidate : warp_best) best = BetterCandidate{}(best, candidate);
        search.candidates[item] = best;
        atomicMax(&search.level.nodes[bin.node].best_gain, best.gain);
    }
}

// Grid: a thread per item.
extern "C" __global__ void select_splits(Search search) {
    const i64 item = get_thread_index(), n_bins = search.level.features.n_bins;
    if (item >= count_items(search)) return;
    const BinCandidate candidate = search.candidates[item];
    Node& node = search.level.nodes[item / n_bins];
    if (candidate.gain == 0 || candidate.gain != node.best_gain) return;
    const u64 feature = search.level.features.bins[item % n_bins].feature;
    atomicMax(&node.inverted_location, ~(feature << 32 | candidate.choice));
}

// Grid: (a block per node, 2): the first row of blocks finds `low_row`, and the second `high_row`.
extern "C" __global__ void report_splits(Search search) {
    const Level& level = search.level;
    Node& node = level.nodes[blockIdx.x];
    if (node.best_gain == 0) return;
    const i64 feature = ~node.inverted_location >> 32, choice = u32(~node.inverted_location);
    const int* first_bin = level.features.first_bin + feature;
    const BinSums* histogram = get_histogram(level, node.slot);
    const i64 n_missing = histogram[first_bin[0]].row_count;
    if (threadIdx.x == 0 && blockIdx.y == 0) {
        node.gain = from_ordered_bits(node.best_gain);
        node.feature = feature;
        node.choice = choice;
        node.n_missing = n_missing;
    }
    if (is_categorical(search, feature)) return;
    const i64 n_before = n_missing + max(choice / 2 + i64(blockIdx.y) - 1, 0ll);
    const auto ends_later = [&](i64 bin) { return histogram[bin].row_count > n_before; };
    const i64 bin_index = find_first_true(first_bin[0] + 1, first_bin[1], ends_later);
    const Bin bin = level.features.bins[bin_index];
    i64& row = blockIdx.y ? node.high_row : node.low_row;
    if (bin.is_constant) {
        if (threadIdx.x == 0) row = bin.first_row;
        return;
    }
    int n_to_skip = int(n_before - histogram[bin_index - 1].row_count);
    for (u32 first = bin.start; first < bin.stop && n_to_skip >= 0; first += ENTRIES_PER_BLOCK) {
        const ThreadEntries own = load_entries(level, bin, node, first);
        const BlockPrefix<int> prefix = scan_block(__popc(own.member_bits));
        int rank = prefix.exclusive;
#pragma unroll
        for (int i = 0; i < ENTRIES_PER_THREAD; ++i)
            if (own.member_bits >> i & 1 && rank++ == n_to_skip)
                row = get_row_index(own.entries[i]) - node.row_offset;
        n_to_skip -= prefix.total;
    }
}
