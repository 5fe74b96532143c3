// Split evaluation for two weighted classes, or for (weight, weighted target) pairs. The main cost
// is the random gather of row statistics, so it is repeated only for the tiles that are not pruned.
#include "gain.cuh"
#include "split_prefix.cuh"

using Sum = i64;

struct alignas(16) TileSummary {
    i64 negative_sum;  // of the negative weighted targets in the last tile segment
    u64 split_flags;   // 64 bits, because compute-sanitizer reports loads of uninitialized padding
};

struct TileSums {
    const TileSummary* summaries;  // [n_passes, n_tiles]
    const u64* prefix_sums;        // [2 * n_passes * n_tiles + 1]  of `first`, then of `second`
};

struct CarryOut {
    Pair<i64> sums;
    i64 negative_sum;

    __device__ CarryOut operator+(CarryOut other) const {
        return {sums + other.sums, negative_sum + other.negative_sum};
    }
};

__device__ inline Pair<i64> get_active_pair(const RowStats& stats, const LoadedEntry& loaded) {
    return loaded.is_active ? get_stats_pair(stats, loaded.entry) : Pair<i64>{};
}

// Grid: (a warp per tile, a row of blocks per BATCH_SIZE passes).
extern "C" __global__ void summarize_tiles(
    SegmentLayout layout,
    SplitParams params,
    PassGroup group,
    RowStats stats,
    TileSummary* summaries,  // out  [n_passes, n_tiles]
    u64* carry_outs)         // out  [2 * n_passes * n_tiles + 1]
{
    const auto summarize = [&](i64 index, u32 head_flags, const LoadedEntry& loaded) {
        const Pair<i64> pair = get_active_pair(stats, loaded);
        const u32 split_flags = ballot(loaded.is_split_point());
        const CarryOut carry_out =
            scan_segments(head_flags, CarryOut{pair, min(pair.second, 0ll)}, Plus{});
        if (get_lane_index() != WARP_THREADS - 1) return;
        summaries[index] = {HAS_CLASSES ? 0 : carry_out.negative_sum, split_flags};
        carry_outs[index + 1] = carry_out.sums.first;
        carry_outs[index + 1 + group.n_passes * layout.n_tiles] = carry_out.sums.second;
    };
    summarize_batch(layout, params, group, summarize);
}

__device__ inline Pair<Sum> get_sums_before_tile(
    const SegmentLayout& layout, const TileSums& sums, const LanePosition& position) {
    const u64* second_prefix_sums = sums.prefix_sums + gridDim.y * layout.n_tiles;
    return {i64(get_tile_prefix(layout, sums.prefix_sums, position)),
            i64(get_tile_prefix(layout, second_prefix_sums, position))};
}

// The left target sum is lowest if all negative targets come first, and highest if they come last.
__device__ inline BoundingBox<Sum> get_bounding_box(
    const SegmentLayout& layout, const TileSums& sums, const LanePosition& position,
    const TileSummary& summary) {
    const Pair<Sum> negative_sum{0, summary.negative_sum};
    LanePosition next_position = position;
    ++next_position.tile;
    return {get_sums_before_tile(layout, sums, position) + negative_sum,
            get_sums_before_tile(layout, sums, next_position) - negative_sum};
}

__device__ inline Pair<Sum> compute_sums_within_tile(
    const SegmentLayout& layout, const SplitParams& params, const PassGroup& group,
    const RowStats& stats, const LanePosition& position, const TileSummary&) {
    const SegmentView view = get_segment_view(layout, params, group.passes[blockIdx.y], position);
    const Pair<i64> pair = get_active_pair(stats, load_entry(params, view, position));
    return scan_segments(position.head_flags, pair, Plus{}) - pair;
}

#include "split_evaluate.cuh"
