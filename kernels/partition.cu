// Stable partition and compaction: gather each entry's flag, compute the prefix sum of the flag
// counts (in CuPy), and scatter the entries. A flag is set where the row's `row_branch` is not 0.
//   row_branch   0 1 1 0 | 1 0 0 1      | ends a tile
//   masks        0110    | 1001
//   prefix_sums  0       | 2            the flags set in all earlier tiles and columns
// `prefix_sums` wraps around at 2^32. Only its differences are used, and those remain exact.
#include "segments.cuh"

struct TileFlags {
    const u32* masks;        // [n_columns, n_tiles]  the lanes whose flag is set
    const u32* prefix_sums;  // [n_columns * n_tiles + 1]
};

struct SortedColumns {
    const u64* entries;  // [n_columns, n_entries]
    i64 n_entries;
    int n_columns;
};

// Pack the flags into a bitmask. Every entry reads one at random, and a bitmask stays in cache.
// Grid: a thread per row.
extern "C" __global__ void pack_flags(
    const u8* row_branch,  // in   [n_rows]
    i64 n_rows,
    u32* bitmask)          // out  [ceil(n_rows / 32)]
{
    const i64 row = get_thread_index();
    const u32 mask = ballot(row < n_rows && row_branch[row] != 0);
    if (row < n_rows && get_lane_index() == 0) bitmask[row / WARP_THREADS] = mask;
}

struct EntryBatch {
    u64 entries[BATCH_SIZE];
};

// All loads are issued before any is used, to hide memory latency.
__device__ inline EntryBatch load_batch(
    const SortedColumns& columns, const LanePosition& position) {
    EntryBatch batch;
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i) {
        const i64 column = get_batch_member(i, columns.n_columns);
        batch.entries[i] = columns.entries[column * columns.n_entries + position.get_entry_index()];
    }
    return batch;
}

// Store each tile's flags as a lane mask, so that no entry's flag is gathered twice.
// Grid: (a warp per tile, a row of blocks per BATCH_SIZE columns).
extern "C" __global__ void gather_flags(
    SegmentLayout layout,
    SortedColumns columns,
    const u32* bitmask,  // in   from `pack_flags`
    u32* masks,          // out  [n_columns, n_tiles]
    u32* counts)         // out  [n_columns * n_tiles + 1]  each tile's count, at its index + 1
{
    const i64 tile = get_warp_index();
    if (tile >= layout.n_tiles) return;
    const LanePosition position = locate_lane(layout, tile, get_lane_index());
    const EntryBatch batch = load_batch(columns, position);
    u32 words[BATCH_SIZE];
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i)
        words[i] = bitmask[get_row_index(batch.entries[i]) / WARP_THREADS];
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i) {
        const bool is_flagged = words[i] >> get_row_index(batch.entries[i]) % WARP_THREADS & 1;
        const u32 mask = ballot(position.is_in_bounds() && is_flagged);
        const i64 index = get_batch_member(i, columns.n_columns) * layout.n_tiles + tile;
        if (get_lane_index() != 0) continue;
        masks[index] = mask;
        counts[index + 1] = __popc(mask);
    }
}

// Count the flagged entries before each segment. All columns have the same rows in a segment, so
// only the first column is read.
// Grid: a thread per segment, plus one for the sentinel.
extern "C" __global__ void compute_segment_prefixes(
    SegmentLayout layout,
    TileFlags flags,
    u32* segment_prefixes)  // out  [n_segments + 1]
{
    const i64 segment = get_thread_index();
    if (segment > layout.n_segments) return;
    const i64 tile = layout.segments[segment].first_item / WARP_THREADS;
    const int lane = layout.segments[segment].first_item % WARP_THREADS;
    const u32 within_tile = lane ? __popc(flags.masks[tile] & lanemask_lt(lane)) : 0;
    segment_prefixes[segment] = flags.prefix_sums[tile] + within_tile;
}

// Call `scatter(column, entry, is_flagged, prefix)` for a batch of columns. `prefix` is the number
// of flagged entries before this one in its column.
template <class Scatter>
__device__ void scatter_batch(
    const SegmentLayout& layout, const SortedColumns& columns, const TileFlags& flags,
    const LanePosition& position, Scatter scatter) {
    const EntryBatch batch = load_batch(columns, position);
    u32 masks[BATCH_SIZE], tile_prefixes[BATCH_SIZE];
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i) {
        const i64 first = get_batch_member(i, columns.n_columns) * layout.n_tiles;
        masks[i] = flags.masks[first + get_warp_index()];
        tile_prefixes[i] = flags.prefix_sums[first + get_warp_index()] - flags.prefix_sums[first];
    }
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i) {
        if (!is_in_batch(i, columns.n_columns)) return;
        const u32 prefix = tile_prefixes[i] + __popc(masks[i] & lanemask_lt(get_lane_index()));
        const bool is_flagged = masks[i] >> get_lane_index() & 1;
        scatter(get_batch_member(i, columns.n_columns), batch.entries[i], is_flagged, prefix);
    }
}

// Within each segment, write the unflagged entries before the flagged ones.
// Grid:    (a warp per tile, a row of blocks per BATCH_SIZE columns).
// Ensures: both parts keep their order; nothing outside the segments is written.
extern "C" __global__ void partition(
    SegmentLayout layout,
    SortedColumns columns,
    TileFlags flags,
    const u32* segment_prefixes,  // in   [n_segments + 1]
    u64* output)                  // out  [n_columns, n_entries]  must not alias `columns`
{
    if (get_thread_index() >= layout.n_items) return;
    const LanePosition position = locate_lane(layout, get_warp_index(), get_lane_index());
    const u32 start_prefix = segment_prefixes[position.segment];
    const u32 stop_prefix = segment_prefixes[position.segment + 1];
    const auto scatter = [&](i64 column, u64 entry, bool is_flagged, u32 prefix) {
        const i64 offset = is_flagged ? position.segment_size - (stop_prefix - prefix)
                                      : position.offset - (prefix - start_prefix);
        output[column * columns.n_entries + position.segment_start + offset] = entry;
    };
    scatter_batch(layout, columns, flags, position, scatter);
}

// Copy the flagged entries, in order.
// Grid: (a warp per tile, a row of blocks per BATCH_SIZE columns).
extern "C" __global__ void compact(
    SegmentLayout layout,
    SortedColumns columns,
    TileFlags flags,
    i64 n_selected,
    u64* output)  // out  [n_columns, n_selected]
{
    if (get_thread_index() >= layout.n_items) return;
    const LanePosition position = locate_lane(layout, get_warp_index(), get_lane_index());
    const auto scatter = [&](i64 column, u64 entry, bool is_flagged, u32 prefix) {
        if (is_flagged) output[column * n_selected + prefix] = entry;
    };
    scatter_batch(layout, columns, flags, position, scatter);
}
