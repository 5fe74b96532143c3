// The first and last steps of split evaluation, which do not depend on the criterion.
#include "left_side.cuh"
#include "split_common.cuh"

// Count the non-missing values in each segment of each evaluated feature.
// Grid: a thread per (feature, node). Most threads read only their segment's last entry.
extern "C" __global__ void count_present(
    SegmentLayout layout,
    SplitParams params,
    const i64* column_offsets,  // in   [n_features]           each sorted column's first entry
    u32* n_present,             // out  [n_features, n_nodes]  the array of `params.n_present`
    bool* has_missing)          // out  [n_features]           zeroed, or null
{
    if (get_thread_index() >= params.n_features * layout.n_segments) return;
    const int feature_index = int(get_thread_index() / layout.n_segments);
    const i64 node = get_thread_index() - feature_index * layout.n_segments;
    const u64* entries =
        params.sorted_entries + column_offsets[feature_index] + layout.segments[node].start;
    const auto is_missing = [&](i64 offset) { return get_key(entries[offset]) == MISSING_KEY; };
    i64 count = get_segment_size(layout, node);
    if (is_feature_enabled(params, node, feature_index) && is_missing(count - 1)) {
        count = find_first_true(0, count, is_missing);
        if (has_missing) has_missing[feature_index] = true;
    }
    n_present[get_thread_index()] = u32(count);
}

// Among the candidates with the best gain, select the one with the lowest packed split:
// feature index (32 bits), position (31), missing left (1).
// Grid:     (a thread per tile segment, a row of blocks per pass).
// Requires: pass groups run in descending feature order, so that a split whose gain a later group
//           exceeds also has the higher feature index.
extern "C" __global__ void break_ties(
    SegmentLayout layout,
    SplitParams params,
    PassGroup group,
    u64* packed_splits)  // in, out  [n_results]  initially all ones
{
    const i64 n_candidates = layout.n_tiles + layout.n_segments;
    if (get_thread_index() >= n_candidates) return;
    const SplitCandidate candidate =
        group.candidates[blockIdx.y * n_candidates + get_thread_index()];
    if (candidate.gain == 0) return;
    const FeaturePass pass = group.passes[blockIdx.y];
    const int node = candidate.node;
    const i64 result_index = get_result_index(params, node, pass.feature_index);
    if (candidate.gain != params.best_gains[result_index]) return;
    const bool missing_left = pass.missing_order == MISSING_FIRST;
    const u32 n_present = get_present_count(layout, params, node, pass.feature_index);
    const i64 n_missing = get_segment_size(layout, node) - n_present;
    const u64 position = missing_left ? candidate.offset - n_missing : candidate.offset;
    atomicMin(
        &packed_splits[result_index], u64(pass.feature_index) << 32 | position << 1 | missing_left);
}

struct BestSplit {
    u64 gain;  // as ordered bits, or 0 if there is no valid split
    int feature;
    u32 position;
    u32 n_present;
    bool missing_left;
};

// Return the first of the `count` results from `first` on that has their highest gain.
__device__ inline i64 find_best_result(const SplitParams& params, i64 first, i64 count) {
    i64 best = first;
    for (i64 index = first + 1; index < first + count; ++index)
        if (params.best_gains[index] > params.best_gains[best]) best = index;
    return best;
}

// Gather each result into one record, so that one copy transfers all of them to the host.
// Grid: a thread per result.
extern "C" __global__ void gather_best_splits(
    SegmentLayout layout,
    SplitParams params,
    const u64* packed_splits,   // in   [n_results]
    const i64* column_offsets,  // in   [n_features]
    i64 n_entries,              //      per sorted column
    BestSplit* splits,          // out  [n_results]  zeroed
    LeftSide* left_sides)       // out  [n_nodes]    zeroed, or null; of each node's best result
{
    const i64 index = get_thread_index();
    const i64 results_per_node = params.per_feature ? params.n_features : 1;
    if (index >= layout.n_segments * results_per_node) return;
    const i64 node = index / results_per_node;
    const auto read_split = [&](i64 result) {
        const u64 packed = packed_splits[result];
        const int feature_index = int(packed >> 32);
        return BestSplit{
            params.best_gains[result], int(column_offsets[feature_index] / n_entries),
            u32(packed) >> 1, get_present_count(layout, params, node, feature_index),
            bool(packed & 1)};
    };
    if (params.best_gains[index] != 0) splits[index] = read_split(index);
    if (!left_sides || index != node * results_per_node) return;
    const i64 best = find_best_result(params, index, results_per_node);
    if (params.best_gains[best] == 0) return;
    const BestSplit split = read_split(best);
    const u32 n_missing = u32(get_segment_size(layout, node)) - split.n_present;
    left_sides[node] = {
        split.feature * n_entries, split.position, split.missing_left ? n_missing : 0};
}
