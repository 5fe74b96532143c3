// Segmented reductions, and the other kernels that read each entry of a layout once.
#include "left_side.cuh"
#include "score_math.cuh"
#include "split_prefix.cuh"

// Find each tile's first segment and head flags. This runs once for each layout, before its use.
// Grid: a thread per tile.
extern "C" __global__ void init_warp_tiles(
    SegmentLayout layout,
    WarpTile* tiles)  // out  [n_tiles]  the array of `layout.tiles`
{
    const i64 tile = get_thread_index(), first_item = tile * WARP_THREADS;
    if (tile >= layout.n_tiles) return;
    const auto get_lane = [&](i64 index) { return layout.segments[index].first_item - first_item; };
    const auto is_after_lane_0 = [&](i64 index) { return get_lane(index) > 0; };
    const i64 segment = find_first_true(0, layout.n_segments, is_after_lane_0) - 1;
    u32 head_flags = get_lane(segment) == 0;
    for (i64 next = segment + 1; next < layout.n_segments && get_lane(next) < WARP_THREADS; ++next)
        head_flags |= 1u << get_lane(next);
    tiles[tile] = {int(segment), head_flags};
}

// Assign each row the branch of its segment.
// Grid:     a warp per tile.
// Requires: no row is in two segments.
extern "C" __global__ void assign_branches(
    SegmentLayout layout,
    const u64* entries,
    const u8* branch,  // in   [n_segments]
    u8* row_branch)    // out  [n_rows]
{
    if (get_warp_index() >= layout.n_tiles) return;
    const LanePosition position = locate_lane(layout, get_warp_index(), get_lane_index());
    if (position.is_in_bounds())
        row_branch[get_row_index(entries[position.get_entry_index()])] = branch[position.segment];
}

__device__ inline bool is_run_head(const u64* entries, const LanePosition& position) {
    const u64* entry = entries + position.get_entry_index();
    return position.is_in_bounds() &&
           (position.offset == 0 || get_key(entry[0]) != get_key(entry[-1]));
}

// Flag the first item of each run of equal keys.
//   keys   1 1 4 | 4 4 7      | ends a segment
//   flags  1 0 1 | 1 0 1
// Grid: a warp per tile.
extern "C" __global__ void flag_run_heads(
    SegmentLayout layout,
    const u64* entries,
    bool* flags)  // out  [n_items]
{
    if (get_thread_index() >= layout.n_items) return;
    flags[get_thread_index()] =
        is_run_head(entries, locate_lane(layout, get_warp_index(), get_lane_index()));
}

struct KeyQuery {
    i64 start;  // of a range of entries that is sorted by key
    i64 stop;
    i64 key;
};

// Find the first entry of each range whose key is at least the query's, or else the range's stop.
// Grid: a thread per query.
extern "C" __global__ void find_lower_bound(
    const u64* entries,
    const KeyQuery* queries,  // in   [n_queries]
    i64 n_queries,
    i64* positions)           // out  [n_queries]
{
    if (get_thread_index() >= n_queries) return;
    const KeyQuery query = queries[get_thread_index()];
    const auto has_key = [&](i64 index) { return i64(get_key(entries[index])) >= query.key; };
    positions[get_thread_index()] = find_first_true(query.start, query.stop, has_key);
}

// Sum the row statistics of each segment or, with `column_offsets`, those of its non-missing
// entries in each of several sorted columns.
// Grid:    (a warp per tile group, a row of blocks per column).
// Ensures: the same bits in any execution order, because the sums are integers.
extern "C" __global__ void sum_segments(
    SegmentLayout layout,
    const u64* entries,
    const i64* column_offsets,   // in   [n_columns]   each sorted column's first entry, or null
    const LeftSide* left_sides,  // in   [n_segments]  the entries to sum, or null for all
    RowStats stats,
    i64* sums)                   // out  [n_columns, n_segments, n_sums]  zeroed
{
    if (column_offsets) entries += column_offsets[blockIdx.y];
    sums += blockIdx.y * layout.n_segments * stats.n_sums;
    const auto is_included = [&](u64 entry) {
        return !column_offsets || get_key(entry) != MISSING_KEY;
    };
    if (!stats.labels) {
        const auto load = [&](const LanePosition& position) {
            const auto [entry, is_selected] = select_entry(entries, left_sides, position);
            return is_selected && is_included(entry) ? get_stats_pair(stats, entry) : Pair<i64>{};
        };
        return reduce_segments(layout, load, Plus{}, [&](i64 segment, Pair<i64> aggregate) {
            atomic_add(&sums[2 * segment], aggregate.first);
            atomic_add(&sums[2 * segment + 1], aggregate.second);
        });
    }
    const i64 tile_group = get_warp_index(), first_tile = tile_group * TILES_PER_WARP;
    for (i64 tile = first_tile; tile < get_stop_tile(layout, tile_group, TILES_PER_WARP); ++tile) {
        const LanePosition position = locate_lane(layout, tile, get_lane_index());
        const auto [entry, is_selected] = select_entry(entries, left_sides, position);
        const bool is_active = position.is_in_bounds() && is_selected && is_included(entry);
        const ClassPrefix prefix = scan_class_weights(stats, position.head_flags, entry, is_active);
        if (prefix.is_last)
            atomic_add(
                &sums[i64(position.segment) * stats.n_sums + prefix.label], prefix.inclusive_sum);
    }
}

__device__ inline i64 load_weight(
    const u64* entries, const RowWeights& weights, const LanePosition& position) {
    return position.is_in_bounds() ? get_weight(weights, entries[position.get_entry_index()]) : 0;
}

// Write each tile's carry-out of the weights, for `count_thresholds`; see `split_prefix.cuh`.
// Grid: a warp per tile.
extern "C" __global__ void sum_tile_weights(
    SegmentLayout layout,
    const u64* entries,
    RowWeights weights,
    u64* carry_outs)  // out  [n_tiles + 1]
{
    if (get_warp_index() >= layout.n_tiles) return;
    const LanePosition position = locate_lane(layout, get_warp_index(), get_lane_index());
    const i64 inclusive_sum =
        scan_segments(position.head_flags, load_weight(entries, weights, position), Plus{});
    if (get_lane_index() == WARP_THREADS - 1) carry_outs[position.tile + 1] = inclusive_sum;
}

// Count each segment's candidate thresholds that leave at least `min_weight` on both sides.
// Grid: a warp per tile group.
extern "C" __global__ void count_thresholds(
    SegmentLayout layout,
    const u64* entries,
    RowWeights weights,
    const u64* prefix_sums,  // in   [n_tiles + 1]    of the carry-outs
    const i64* sums,         // in   [n_segments, 2]  weight by class bit
    const i64* min_weight,   // in   [n_segments]     at least 1, which excludes a segment's start
    i64* counts)             // out  [n_segments]     zeroed
{
    const auto load = [&](const LanePosition& position) {
        const i64 weight = load_weight(entries, weights, position), segment = position.segment;
        const i64 left = i64(get_tile_prefix(layout, prefix_sums, position)) +
                         scan_segments(position.head_flags, weight, Plus{}) - weight;
        const i64 right = sums[2 * segment] + sums[2 * segment + 1] - left;
        return i64(is_run_head(entries, position) && min(left, right) >= min_weight[segment]);
    };
    reduce_segments(layout, load, Plus{}, [&](i64 segment, i64 count) {
        atomic_add(&counts[segment], count);
    });
}

// Find each segment's minimum and maximum value.
// Grid: a warp per tile group.
extern "C" __global__ void compute_min_max(
    SegmentLayout layout,
    const u64* row_indices,
    const double* values,  // in   [n_rows]
    u64* maxima)           // out  [2, n_segments]  zeroed; of -value and value, as ordered bits
{
    const auto load = [&](const LanePosition& position) {
        const double value = values[get_row_index(row_indices[position.get_entry_index()])];
        return Pair<u64>{to_ordered_bits(-value), to_ordered_bits(value)};
    };
    const auto compute_maxima = [](Pair<u64> a, Pair<u64> b) {
        return Pair<u64>{max(a.first, b.first), max(a.second, b.second)};
    };
    reduce_segments(layout, load, compute_maxima, [&](i64 segment, Pair<u64> aggregate) {
        atomicMax(&maxima[segment], aggregate.first);
        atomicMax(&maxima[layout.n_segments + segment], aggregate.second);
    });
}

struct Quantizer {
    double center;
    double unit;
    double resolution;
};

__device__ inline double standardize_value(double value, const Quantizer& quantizer) {
    return (value - quantizer.center) / quantizer.unit;
}

// Convert each row's weight to fixed point with its node's quantizer.
// Grid: a warp per tile.
extern "C" __global__ void quantize_weights(
    SegmentLayout layout,
    const u64* row_indices,
    const double* values,         // in   [n_rows]
    const Quantizer* quantizers,  // in   [n_segments]
    i64* weights)                 // out  [n_rows]  at least 1
{
    if (get_thread_index() >= layout.n_items) return;
    const LanePosition position = locate_lane(layout, get_warp_index(), get_lane_index());
    const u32 row = get_row_index(row_indices[position.get_entry_index()]);
    const Quantizer quantizer = quantizers[position.segment];
    const double z = standardize_value(values[row], quantizer);
    weights[row] = i64(fmax(rint(z * quantizer.resolution), 1.0));
}

// Convert each row's target to fixed point with its node's quantizer, and apply its weight. Sum
// each segment's hessians, weighted targets, weights, and squared targets converted likewise.
// Grid: a warp per tile group.
extern "C" __global__ void quantize_targets(
    SegmentLayout layout,
    const u64* entries,
    const LeftSide* left_sides,   // in   [n_segments]     the entries to sum, or null for all
    const double* values,         // in   [n_rows]
    const Quantizer* quantizers,  // in   [n_segments]
    RowWeights weights,
    bool has_integer_weights,
    const i64* hessians,          // in   [n_rows]         null if they are the weights
    i64* weighted_targets,        // out  [n_rows]         or null
    i64* sums)                    // out  [n_segments, 4]  zeroed
{
    using Sums = Pair<Pair<i64>>;
    const auto load = [&](const LanePosition& position) {
        const auto [entry, is_selected] = select_entry(entries, left_sides, position);
        if (!is_selected) return Sums{};
        const u32 row = get_row_index(entry);
        const Quantizer quantizer = quantizers[position.segment];
        const double z = standardize_value(values[row], quantizer);
        const i64 weight = get_weight(weights, entry);
        const auto quantize = [&](double value) {
            const double scaled = value * quantizer.resolution;
            return score_math::apply_weight(scaled, weight, has_integer_weights);
        };
        const i64 target = quantize(z);
        if (weighted_targets && position.is_in_bounds()) weighted_targets[row] = target;
        return Sums{{hessians ? hessians[row] : weight, target}, {weight, quantize(z * z)}};
    };
    reduce_segments(layout, load, Plus{}, [&](i64 segment, Sums sum) {
        atomic_add(&sums[4 * segment], sum.first.first);
        atomic_add(&sums[4 * segment + 1], sum.first.second);
        atomic_add(&sums[4 * segment + 2], sum.second.first);
        atomic_add(&sums[4 * segment + 3], sum.second.second);
    });
}
