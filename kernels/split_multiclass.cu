// Split evaluation for three or more classes. Moving a row to the left changes one class's term on
// each side, so the term sums are prefix sums too, and the cost per row does not depend on the
// number of classes. A `JointCriterion` lacks this property, and visits every class at every split.
//
// A row's change depends on the left weight of its class. A warp updates those weights as it
// processes a tile group, starting from class histograms that are summed like the carry-outs in
// `split_prefix.cuh`. The group size grows with the number of classes, so that a histogram stays
// small relative to its group.
#include "gain.cuh"

struct TileGroups {
    int size;  // in tiles
    int count;
};

// The left weight of a class in `node`. It is 0 for any other node, so no reset is needed.
struct alignas(16) ClassCounter {
    i64 weight;
    i64 node;
};

// The sums that determine a split's gain. `right` is relative to the parent's term sum.
struct TermSums {
    i64 left_weight, left, right;

    __device__ TermSums operator+(TermSums other) const {
        return {left_weight + other.left_weight, left + other.left, right + other.right};
    }
};

__device__ inline i64 get_histogram_index(
    const RowStats& stats, const TileGroups& tile_groups, int label, i64 tile_group) {
    return (i64(blockIdx.y) * stats.n_sums + label) * tile_groups.count + tile_group;
}

// Build each tile group's carry-out, the class histogram of its last node, at index + 1.
// Grid: (a warp per tile, a row of blocks per pass).
extern "C" __global__ void build_class_histograms(
    SegmentLayout layout,
    SplitParams params,
    PassGroup group,
    RowStats stats,
    TileGroups tile_groups,
    u64* carry_outs)  // out  [n_passes * n_classes * tile_groups.count + 1]  zeroed
{
    const i64 tile = get_warp_index();
    if (tile >= layout.n_tiles) return;
    const int tile_group = int(tile) / tile_groups.size;
    const i64 last_tile = get_stop_tile(layout, tile_group, tile_groups.size) - 1;
    const int last_node = get_segment_index(layout.tiles[last_tile], WARP_THREADS - 1);
    if (get_segment_index(layout.tiles[tile], WARP_THREADS - 1) != last_node) return;

    const LanePosition position = locate_lane(layout, tile, get_lane_index());
    const SegmentView view = get_segment_view(layout, params, group.passes[blockIdx.y], position);
    const LoadedEntry loaded = load_entry(params, view, position);
    const bool is_active = loaded.is_active && position.segment == last_node;
    const ClassPrefix prefix =
        scan_class_weights(stats, position.head_flags, loaded.entry, is_active);
    if (!prefix.is_last) return;
    const i64 index = get_histogram_index(stats, tile_groups, prefix.label, tile_group);
    atomicAdd(&carry_outs[index + 1], u64(prefix.inclusive_sum));
}

// A lane's node, and its warp's counters.
struct NodeState {
    NodeContext parent;
    const i64* class_weights;
    ClassCounter* counters;
    int node;

    // Return the weight of class `label` in the node's earlier tiles.
    __device__ i64 get_left_weight(int label) const {
        const ClassCounter counter = counters[label];
        return counter.node == node ? counter.weight : 0;
    }
};

__device__ inline NodeState load_node_state(
    const GainInputs& inputs, const RowStats& stats, ClassCounter* counters, int node) {
    const i64 index = get_parent_index(inputs, node);
    return {inputs.parents[index], inputs.node_sums + index * stats.n_sums, counters, node};
}

// Return the change in the sums as the left weight of class `label` goes from `before` to `after`.
__device__ inline TermSums compute_term_delta(
    const GainInputs& inputs, const NodeState& state, int label, i64 before, i64 after) {
    if (before == after) return {};
    const auto compute_term = [&](i64 weight) {
        return Criterion::compute_term(weight, state.parent.scale, inputs.xlog2x_table);
    };
    const i64 class_weight = state.class_weights[label];
    return {after - before, compute_term(after) - compute_term(before),
            compute_term(class_weight - after) - compute_term(class_weight - before)};
}

// Set `counters` to the first node's histogram over earlier tile groups, and return its sums.
// A warp collective.
__device__ inline TermSums init_counters(
    const SegmentLayout& layout, const GainInputs& inputs, const RowStats& stats,
    const TileGroups& tile_groups, const u64* prefix_sums, ClassCounter* counters, i64 tile_group) {
    const int node = layout.tiles[tile_group * tile_groups.size].first_segment;
    const int first_group = int(layout.segments[node].first_item / WARP_THREADS) / tile_groups.size;
    const NodeState state = load_node_state(inputs, stats, counters, node);
    TermSums sums{};
    for (int label = get_lane_index(); label < stats.n_sums; label += WARP_THREADS) {
        const u64* class_sums = prefix_sums + get_histogram_index(stats, tile_groups, label, 0);
        const i64 weight = i64(class_sums[tile_group] - class_sums[first_group]);
        counters[label] = {weight, node};
        sums = sums + compute_term_delta(inputs, state, label, 0, weight);
    }
    __syncwarp();
    return shuffle(scan_segments(0, sums, Plus{}), WARP_THREADS - 1);
}

// Return the gain of each lane's split as ordered bits, or 0 unless `is_valid`. A warp collective.
template <class C = Criterion>
__device__ u64 compute_multiclass_gain(
    const GainInputs& inputs, const RowStats& stats, const NodeState& state, u32 head_flags,
    const ClassPrefix& prefix, const TermSums& sums, bool is_valid) {
    const NodeContext& parent = state.parent;
    if constexpr (__is_base_of(JointCriterion, C)) {
        if (!ballot(is_valid)) return 0;
        const i64 left_weight = sums.left_weight, right_weight = parent.weight - left_weight;
        i64 term_sum = 0;
        for (int label = 0; label < stats.n_sums; ++label) {
            const i64 weight = prefix.label == label ? prefix.weight : 0;
            const i64 within_tile =
                ballot(weight != 0) ? scan_segments(head_flags, weight, Plus{}) - weight : 0;
            const i64 left = state.get_left_weight(label) + within_tile;
            const i64 right = state.class_weights[label] - left;
            if (is_valid)
                term_sum += C::compute_joint_term({left_weight, left}, {right_weight, right});
        }
        return is_valid ? to_ordered_bits(C::compute_gain(term_sum, left_weight, right_weight)) : 0;
    } else {
        if (!is_valid) return 0;
        const SideSums left{sums.left_weight, sums.left};
        const SideSums right{parent.weight - left.weight, parent.term_sum + sums.right};
        return to_ordered_bits(C::compute_gain(left, right, parent, inputs.xlog2x_table));
    }
}

// Compute the exact gain of every split.
// Grid:    (a warp per tile group, a row of blocks per pass).
// Ensures: each best gain is the exact maximum, and each tile segment with it has a candidate.
extern "C" __global__ void evaluate_splits(
    SegmentLayout layout,
    SplitParams params,
    PassGroup group,
    GainInputs inputs,
    RowStats stats,
    TileGroups tile_groups,
    const u64* prefix_sums,  // in       of the carry-outs
    ClassCounter* counters)  // scratch  [n_passes, tile_groups.count, n_classes]
{
    const i64 tile_group = get_warp_index();
    if (tile_group >= tile_groups.count) return;
    const int lane = get_lane_index();
    const FeaturePass pass = group.passes[blockIdx.y];
    counters += (i64(blockIdx.y) * tile_groups.count + tile_group) * stats.n_sums;
    TermSums carry =
        init_counters(layout, inputs, stats, tile_groups, prefix_sums, counters, tile_group);

    const i64 stop_tile = get_stop_tile(layout, tile_group, tile_groups.size);
    for (i64 tile = tile_group * tile_groups.size; tile < stop_tile; ++tile) {
        const LanePosition position = locate_lane(layout, tile, lane);
        const LoadedEntry loaded =
            load_entry(params, get_segment_view(layout, params, pass, position), position);
        if (!ballot(loaded.is_active)) continue;  // these nodes' later rows are inactive too
        const NodeState state = load_node_state(inputs, stats, counters, position.segment);
        const ClassPrefix prefix =
            scan_class_weights(stats, position.head_flags, loaded.entry, loaded.is_active);
        const i64 after = state.get_left_weight(prefix.label) + prefix.inclusive_sum;

        TermSums delta =
            compute_term_delta(inputs, state, prefix.label, after - prefix.weight, after);
        if (lane == 0 && position.offset > 0) delta = delta + carry;
        const TermSums inclusive = scan_segments(position.head_flags, delta, Plus{});
        const TermSums previous = shuffle(inclusive, lane + WARP_THREADS - 1);
        // Incorrect on a head lane, which is never a split point.
        const TermSums exclusive = lane == 0 ? carry : previous;
        carry = shuffle(inclusive, WARP_THREADS - 1);

        const bool is_valid = loaded.is_split_point() &&
                              get_min_side_weight(state.parent, exclusive.left_weight) >=
                                  get_min_weight(params, position.segment, pass.feature_index);
        const u64 gain = compute_multiclass_gain(
            inputs, stats, state, position.head_flags, prefix, exclusive, is_valid);
        update_best(layout, params, group, position, gain);

        __syncwarp();
        if (prefix.is_last && lane >= find_head_lane(position.head_flags, WARP_THREADS - 1))
            counters[prefix.label] = {after, position.segment};
        __syncwarp();
    }
}
