// The assignment of entries to warps. Each non-empty range of a call is a segment. The segments
// are concatenated into one sequence of items, which is divided into tiles of 32. A warp processes
// a tile whichever segments it contains, so one huge node and a million tiny ones both fill warps.
//
//   entries     . . a a a a a a . b b . . c c c c      (drawn with tiles of 4)
//   items       a a a a | a a b b | c c c c
//   head_flags  1 0 0 0 | 0 0 1 0 | 1 0 0 0
//
// tile segment  the part of one segment that lies in one tile
// tile group    consecutive tiles that one warp processes in order
#pragma once
#include "warp.cuh"

struct alignas(16) Segment {
    i64 start;       // the index of its first entry
    i64 first_item;  // the index of its first item
};

struct alignas(8) WarpTile {
    int first_segment;  // the segment of lane 0
    u32 head_flags;     // the lanes where a segment begins
};

struct SegmentLayout {
    const Segment* segments;  // [n_segments + 1]  the last is a sentinel at item n_items
    const WarpTile* tiles;    // [n_tiles]
    i64 n_segments;
    i64 n_tiles;
    i64 n_items;
};

__device__ inline i64 get_segment_size(const SegmentLayout& layout, i64 segment) {
    return layout.segments[segment + 1].first_item - layout.segments[segment].first_item;
}

// A lane's item. The lanes that pad the last tile are out of bounds of the last segment.
struct LanePosition {
    i64 tile;
    u32 head_flags;
    int segment;
    i64 segment_start;
    i64 segment_size;
    i64 offset;  // within the segment

    __device__ bool is_in_bounds() const { return offset < segment_size; }

    // Valid on padding lanes too, so that a load needs no branch.
    __device__ i64 get_entry_index() const {
        return is_in_bounds() ? segment_start + offset : segment_start;
    }
};

__device__ inline int get_segment_index(WarpTile tile, int lane) {
    return tile.first_segment + __popc(tile.head_flags & lanemask_le(lane) & ~1u);
}

__device__ inline LanePosition locate_lane(const SegmentLayout& layout, i64 tile_index, int lane) {
    const WarpTile tile = layout.tiles[tile_index];
    const int segment_index = get_segment_index(tile, lane);
    const Segment segment = layout.segments[segment_index];
    const i64 size = layout.segments[segment_index + 1].first_item - segment.first_item;
    const i64 offset = tile_index * WARP_THREADS + lane - segment.first_item;
    return {tile_index, tile.head_flags, segment_index, segment.start, size, offset};
}

// Return the index after the last tile of `tile_group`.
__device__ inline i64 get_stop_tile(const SegmentLayout& layout, i64 tile_group, i64 group_size) {
    return min((tile_group + 1) * group_size, layout.n_tiles);
}

// Return the i-th index of the batch that blockIdx.y selects, out of `count` columns or passes.
// A partial last batch repeats its last index.
__device__ inline int get_batch_member(int i, int count) {
    return min(int(blockIdx.y) * BATCH_SIZE + i, count - 1);
}

__device__ inline bool is_in_batch(int i, int count) {
    return int(blockIdx.y) * BATCH_SIZE + i < count;
}

// Pass `store(key, value)` the reduction of the lanes of each key, unless the key is negative.
// A warp collective.
template <class Value, class ReductionOp, class Store>
__device__ void reduce_peers(int key, Value value, ReductionOp reduction_op, Store store) {
    const u32 peer_mask = match_any(key);
    value = scan_peers(peer_mask, value, reduction_op);
    if (key >= 0 && get_lane_index() == find_last_lane(peer_mask)) store(key, value);
}

template <class Value>
struct KeyValue {
    int key;
    Value value;
};

// Reduce the values of `load(position)` by key, and pass the partial results to
// `store(key, value)`, which must be atomic. Negative keys are skipped. A lane accumulates until
// its key changes, so a long run of one key costs one store per tile group. All lanes call `load`
// together, padding included.
// Grid: a warp per group of TILES_PER_WARP tiles.
template <class Load, class ReductionOp, class Store>
__device__ void reduce_by_key(
    const SegmentLayout& layout, Load load, ReductionOp reduction_op, Store store) {
    const i64 tile_group = get_warp_index(), first_tile = tile_group * TILES_PER_WARP;
    if (first_tile >= layout.n_tiles) return;
    decltype(load(LanePosition{})) aggregate{-1, {}};
    for (i64 tile = first_tile; tile < get_stop_tile(layout, tile_group, TILES_PER_WARP); ++tile) {
        const LanePosition position = locate_lane(layout, tile, get_lane_index());
        const auto [key, value] = load(position);
        if (!position.is_in_bounds()) break;
        if (aggregate.key >= 0 && aggregate.key != key) store(aggregate.key, aggregate.value);
        aggregate = {key, aggregate.key == key ? reduction_op(aggregate.value, value) : value};
    }
    reduce_peers(aggregate.key, aggregate.value, reduction_op, store);
}

// `reduce_by_key`, where `load` returns only the value, and the key is the segment.
template <class Load, class ReductionOp, class Store>
__device__ void reduce_segments(
    const SegmentLayout& layout, Load load, ReductionOp reduction_op, Store store) {
    const auto load_with_key = [&](const LanePosition& position) {
        return KeyValue<decltype(load(position))>{position.segment, load(position)};
    };
    reduce_by_key(layout, load_with_key, reduction_op, store);
}
