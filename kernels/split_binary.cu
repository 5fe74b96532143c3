// Split evaluation for two classes without weights. Each entry contains its class, so two ballots
// describe a tile completely, and the entries are read once.
#include "gain.cuh"
#include "split_prefix.cuh"

using Sum = int;

//   keys         1 1 4 7 7 9      classes     0 1 1 0 0 1
//   split_flags  0 0 1 1 0 1      class_bits  0 1 1 0 0 1
struct alignas(8) TileSummary {
    u32 split_flags;
    u32 class_bits;
};

struct TileSums {
    const TileSummary* summaries;  // [n_passes, n_tiles]
    const u32* prefix_sums;        // [n_passes * n_tiles + 1]  of the counts of class 1
};

// Grid: (a warp per tile, a row of blocks per BATCH_SIZE passes).
extern "C" __global__ void summarize_tiles(
    SegmentLayout layout,
    SplitParams params,
    PassGroup group,
    RowStats stats,          //      unused; the signature matches that in `split_pairs.cu`
    TileSummary* summaries,  // out  [n_passes, n_tiles]
    u32* carry_outs)         // out  [n_passes * n_tiles + 1]
{
    const auto summarize = [&](i64 index, u32 head_flags, const LoadedEntry& loaded) {
        const u32 split_flags = ballot(loaded.is_split_point());
        const u32 class_bits = ballot(loaded.is_active && get_class_bit(loaded.entry));
        if (get_lane_index() != 0) return;
        summaries[index] = {split_flags, class_bits};
        carry_outs[index + 1] = __popc(class_bits >> find_head_lane(head_flags, WARP_THREADS - 1));
    };
    summarize_batch(layout, params, group, summarize);
}

__device__ inline Pair<Sum> count_classes(const TileSummary& summary, u32 mask) {
    return {__popc(mask & ~summary.class_bits), __popc(mask & summary.class_bits)};
}

__device__ inline Pair<Sum> get_sums_before_tile(
    const SegmentLayout& layout, const TileSums& sums, const LanePosition& position) {
    const Sum n_class_1 = Sum(get_tile_prefix(layout, sums.prefix_sums, position));
    return {Sum(count_items_before_tile(layout, position)) - n_class_1, n_class_1};
}

__device__ inline BoundingBox<Sum> get_bounding_box(
    const SegmentLayout& layout, const TileSums& sums, const LanePosition& position,
    const TileSummary& summary) {
    const Pair<Sum> left = get_sums_before_tile(layout, sums, position);
    return {left + count_classes(summary, lanemask_lt(find_first_lane(summary.split_flags))),
            left + count_classes(summary, lanemask_lt(find_last_lane(summary.split_flags)))};
}

__device__ inline Pair<Sum> compute_sums_within_tile(
    const SegmentLayout&, const SplitParams&, const PassGroup&, const RowStats&,
    const LanePosition& position, const TileSummary& summary) {
    const int lane = get_lane_index();
    return count_classes(
        summary, lanemask_lt(lane) & ~lanemask_lt(find_head_lane(position.head_flags, lane)));
}

#include "split_evaluate.cuh"
