// Kernels that assign cells to bins, and build histograms from them.
#include "histogram_common.cuh"

// Write each entry's key to its row.
// Grid: a thread per entry.
extern "C" __global__ void compute_row_keys(
    const u64* sorted_entries,  // in   [n_features, n_rows]
    i64 n_rows,
    i64 n_cells,
    u32* row_keys)              // out  [n_features, n_rows]
{
    const i64 cell = get_thread_index();
    if (cell >= n_cells) return;
    const u64 entry = sorted_entries[cell];
    row_keys[cell - cell % n_rows + get_row_index(entry)] = get_key(entry);
}

// Write each entry's bin to its row.
// Grid: a thread per entry.
extern "C" __global__ void compute_row_bins(
    BinnedFeatures features,
    u16* row_bins)  // out  the array of `features.row_bins`
{
    const i64 cell = get_thread_index(), position = cell % features.n_rows;
    if (cell >= features.n_features * features.n_rows) return;
    const int feature = int(cell / features.n_rows), missing_bin = features.first_bin[feature];
    const u64 entry = features.sorted_entries[cell];
    const auto ends_later = [&](i64 bin) { return features.bins[bin].stop > position; };
    i64 bin = missing_bin;
    if (get_key(entry) != MISSING_KEY)
        bin = find_first_true(missing_bin + 1, features.first_bin[feature + 1], ends_later);
    row_bins[get_row_bin_index(features, feature, get_row_index(entry))] =
        u16(bin - get_group_first_bin(features, feature));
}

// Consecutive bins of one group, which fit in shared memory.
struct BinWindow {
    int group;
    int first_bin;
    int n_bins;
};

// The planes of a window in shared memory. A 64-bit sum is two planes, because only 32-bit atomic
// additions are native there. A centered target adds its magnitude to the sum of its sign, which
// gives the target sum and the positive sum for the cost of one.
enum Plane { ROW_COUNT = 0, WEIGHT = 1, POSITIVE_SUM = 3, NEGATIVE_SUM = 5, N_PLANES = 7 };

__device__ inline void add_split_words(u32* low_word, int plane_size, u64 addend) {
    const u32 low = u32(addend);
    const u32 high = u32(addend >> 32) + (low && atomicAdd(low_word, low) > ~low);
    if (high) atomicAdd(low_word + plane_size, high);
}

// Grid: a block per (node, feature).
extern "C" __global__ void clear_histograms(Level level) {
    const BinnedFeatures& features = level.features;
    const int index = blockIdx.x / features.n_features, feature = blockIdx.x % features.n_features;
    if (!level.nodes[index].is_built || !is_feature_enabled(level, index, feature)) return;
    BinSums* histogram = get_histogram(level, level.nodes[index].slot);
    const int start = features.first_bin[feature], stop = features.first_bin[feature + 1];
    for (int bin = start + threadIdx.x; bin < stop; bin += BLOCK_THREADS) histogram[bin] = {};
}

constexpr int ROWS_PER_STEP = 4;  // that a thread loads before it adds any, to overlap the gathers

__device__ inline bool has_weights(const RowStats& stats) {
    return stats.weights.as_int64 || stats.weights.as_uint8;
}

// A block collective. Add the rows at positions [start, stop) to `planes`.
__device__ inline void add_rows(
    const Level& level, BinWindow window, u32 enabled_bits, const Node& node, u32 start, u32 stop,
    u32* planes) {
    const i64 pivot = node.pivot;
    const u32 row_offset = u32(node.row_offset);
    const int first_feature = window.group * GROUP_SIZE, plane_size = window.n_bins;
    const u32 window_offset = window.first_bin - level.features.first_bin[first_feature];
    const u64* group_bins = reinterpret_cast<const u64*>(
        level.features.row_bins + get_row_bin_index(level.features, first_feature, 0));
    for (u32 first = start + threadIdx.x; first < stop; first += ROWS_PER_STEP * blockDim.x) {
        u64 packed_bins[ROWS_PER_STEP];
        BinSums rows[ROWS_PER_STEP];
#pragma unroll
        for (int step = 0; step < ROWS_PER_STEP; ++step) {
            const u64 entry = level.row_indices[min(first + step * blockDim.x, stop - 1)];
            packed_bins[step] = group_bins[get_row_index(entry) - row_offset];
            rows[step] = get_row_sums(level.stats, entry);
        }
#pragma unroll
        for (int step = 0; step < ROWS_PER_STEP; ++step) {
            if (first + step * blockDim.x >= stop) break;
            const i64 weight = rows[step].weight, centered = rows[step].target_sum - pivot * weight;
            u32* signed_plane = planes + (centered < 0 ? NEGATIVE_SUM : POSITIVE_SUM) * plane_size;
#pragma unroll
            for (int i = 0; i < GROUP_SIZE; ++i) {
                const u32 bin = u16(packed_bins[step] >> 16 * i) - window_offset;
                if (!(enabled_bits >> i & 1) || bin >= u32(plane_size)) continue;
                atomicAdd(&planes[ROW_COUNT * plane_size + bin], 1u);
                if (has_weights(level.stats))
                    add_split_words(&planes[WEIGHT * plane_size + bin], plane_size, weight);
                add_split_words(&signed_plane[bin], plane_size, max(centered, -centered));
            }
        }
    }
}

// A block collective. Add `planes` to the node's histogram.
__device__ inline void flush_planes(
    const Level& level, BinWindow window, const Node& node, const u32* planes) {
    BinSums* histogram = get_histogram(level, node.slot) + window.first_bin;
    for (int bin = threadIdx.x; bin < window.n_bins; bin += blockDim.x) {
        const auto load_sum = [&](Plane plane) {
            const u32* low_word = &planes[plane * window.n_bins + bin];
            return i64(u64(low_word[window.n_bins]) << 32 | *low_word);
        };
        const i64 row_count = planes[ROW_COUNT * window.n_bins + bin];
        const i64 weight = has_weights(level.stats) ? load_sum(WEIGHT) : row_count;
        const i64 positive_sum = load_sum(POSITIVE_SUM);
        BinSums& out = histogram[bin];
        atomic_add(&out.weight, weight);
        atomic_add(&out.target_sum, positive_sum - load_sum(NEGATIVE_SUM) + node.pivot * weight);
        atomic_add(&out.row_count, row_count);
        atomic_add(&out.positive_sum, positive_sum);
    }
}

// Add the built nodes' rows to their sums by bin. The rows are divided into equal parts.
// Grid:    a block of any size per (part, window). Windows vary fastest, so that the blocks that
//          read the same rows run together and share the L2 cache.
// Shared:  N_PLANES words per bin of the largest window.
// Ensures: the same bits in any execution order, because the sums are integers.
extern "C" __global__ void __launch_bounds__(1024) sum_by_bin(
    Level level, const BinWindow* windows, int n_windows, i64 min_part_rows)
{
    extern __shared__ u32 planes[];
    const BinWindow window = windows[blockIdx.x % n_windows];
    const int first_feature = window.group * GROUP_SIZE;
    const i64 n_parts = gridDim.x / n_windows;
    const i64 n_rows = get_built_stop(level.nodes[level.n_nodes - 1]);
    const i64 part_rows = max((n_rows + n_parts - 1) / n_parts, min_part_rows);
    const i64 start = blockIdx.x / n_windows * part_rows, stop = start + part_rows;
    const auto ends_later = [&](i64 index) { return get_built_stop(level.nodes[index]) > start; };
    const i64 first_index = find_first_true(0, level.n_nodes, ends_later);
    for (i64 index = first_index; index < level.n_nodes; ++index) {
        const Node& node = level.nodes[index];
        if (node.built_offset >= stop) break;
        u32 enabled_bits = 0;
        for (int i = 0; i < min(GROUP_SIZE, level.features.n_features - first_feature); ++i)
            enabled_bits |= u32(is_feature_enabled(level, index, first_feature + i)) << i;
        if (!node.is_built || !enabled_bits) continue;

        for (int i = threadIdx.x; i < N_PLANES * window.n_bins; i += blockDim.x) planes[i] = 0;
        __syncthreads();
        const i64 shift = node.start - node.built_offset;
        add_rows(
            level, window, enabled_bits, node, u32(max(start + shift, node.start)),
            u32(min(stop + shift, node.stop)), planes);
        __syncthreads();
        flush_planes(level, window, node, planes);
        __syncthreads();
    }
}

// Accumulate the sums over each feature's bins, and subtract the result from the parent's slot.
// Grid: a block per (node, feature).
extern "C" __global__ void finish_histograms(Level level) {
    const BinnedFeatures& features = level.features;
    const int index = blockIdx.x / features.n_features, feature = blockIdx.x % features.n_features;
    const Node& node = level.nodes[index];
    if (!node.is_built || !is_feature_enabled(level, index, feature)) return;
    BinSums* own = get_histogram(level, node.slot);
    BinSums* parent = get_histogram(level, node.parent_slot);
    const i64 stop = features.first_bin[feature + 1];
    BinSums carry{};
    for (i64 first = features.first_bin[feature]; first < stop; first += BLOCK_THREADS) {
        const i64 bin = first + threadIdx.x;
        const BinSums value = bin < stop ? own[bin] : BinSums{};
        const BlockPrefix<BinSums> prefix = scan_block(value);
        if (bin < stop) {
            const BinSums inclusive = own[bin] = carry + prefix.exclusive + value;
            if (node.parent_slot) parent[bin] = parent[bin] - inclusive;
        }
        carry = carry + prefix.total;
    }
}
