// Segmented prefix sums across tiles, in which no block waits for another. Each tile writes its
// carry-out, the sum of its last tile segment, at index tile + 1, and CuPy computes one prefix sum
// of them all. A segment's sum over earlier tiles is then a difference of two prefix sums:
//
//   values       3 1 || 4 1 | 5 9 2 6 | 5 || 3 5 8      | ends a tile, || ends a segment
//   carry_outs          5   |    22   |      16
//   prefix_sums  0          | 5       | 27              segment 1 has 27 - 0 before tile 2
//
// The prefix sums are unsigned and may wrap around. Their differences remain exact.
#pragma once
#include "split_common.cuh"

// Return the index of `tile` in an array of shape [n_passes, n_tiles], for this block's pass.
__device__ inline i64 get_pass_tile_index(const SegmentLayout& layout, i64 tile) {
    return blockIdx.y * layout.n_tiles + tile;
}

// Return the number of items of the lane's segment that lie in earlier tiles.
__device__ inline i64 count_items_before_tile(
    const SegmentLayout& layout, const LanePosition& position) {
    return max(position.tile * WARP_THREADS - layout.segments[position.segment].first_item, 0ll);
}

// Return the sum over those items.
template <class Unsigned>
__device__ Unsigned get_tile_prefix(
    const SegmentLayout& layout, const Unsigned* prefix_sums, const LanePosition& position) {
    const i64 first_tile = layout.segments[position.segment].first_item / WARP_THREADS;
    return prefix_sums[get_pass_tile_index(layout, position.tile)] -
           prefix_sums[get_pass_tile_index(layout, first_tile)];
}

// Only this step of split evaluation reads every entry, so its loads are issued together.
template <class GetView>
__device__ void load_pass_batch(
    const SplitParams& params, const PassGroup& group, const LanePosition& position,
    GetView get_view, LoadedEntry (&loaded)[BATCH_SIZE]) {
    SegmentView views[BATCH_SIZE];
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i)
        views[i] = get_view(group.passes[get_batch_member(i, group.n_passes)]);
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i) loaded[i] = load_entry(params, views[i], position);
}

// On all lanes, call `summarize(pass * n_tiles + tile, head_flags, loaded)` for a batch of passes.
// Grid: (a warp per tile, a row of blocks per BATCH_SIZE passes).
template <class Summarize>
__device__ void summarize_batch(
    const SegmentLayout& layout, const SplitParams& params, const PassGroup& group,
    Summarize summarize) {
    const i64 tile = get_warp_index();
    if (tile >= layout.n_tiles) return;
    const LanePosition position = locate_lane(layout, tile, get_lane_index());
    const auto get_dense = [&](FeaturePass pass) { return get_dense_view(params, pass, position); };
    const auto get_general = [&](FeaturePass pass) {
        return get_segment_view(layout, params, pass, position);
    };
    LoadedEntry loaded[BATCH_SIZE];
    // Dense passes differ only in `column_offset`, so the compiler computes their indices once.
    if (group.is_dense) load_pass_batch(params, group, position, get_dense, loaded);
    else load_pass_batch(params, group, position, get_general, loaded);
#pragma unroll
    for (int i = 0; i < BATCH_SIZE; ++i) {
        const i64 index = get_batch_member(i, group.n_passes) * layout.n_tiles + tile;
        summarize(index, position.head_flags, loaded[i]);
    }
}
