// Lane masks and warp collectives. All 32 lanes of a warp must call a collective together.
// `head_flags` is the mask of the lanes that begin a segment:
//   head_flags  0  0  1  0  0  1  1  0
//   segment     a  a  b  b  b  c  d  d
#pragma once
#include "common.cuh"

constexpr int WARP_THREADS = 32;
constexpr u32 FULL_MASK = 0xFFFFFFFFu;

__device__ inline int get_lane_index() { return threadIdx.x % WARP_THREADS; }

__device__ inline i64 get_warp_index() {
    return i64(blockIdx.x) * (BLOCK_THREADS / WARP_THREADS) + threadIdx.x / WARP_THREADS;
}

// The masks of the lanes below `lane`, and at or below it, as in PTX's %lanemask_lt and _le.
__device__ inline u32 lanemask_lt(int lane) { return (1u << lane) - 1; }
__device__ inline u32 lanemask_le(int lane) { return (2u << lane) - 1; }

// Both return -1 if `mask` is 0.
__device__ inline int find_first_lane(u32 mask) { return __ffs(mask) - 1; }
__device__ inline int find_last_lane(u32 mask) { return 31 - __clz(mask); }

// Return the first lane of the segment that contains `lane`.
__device__ inline int find_head_lane(u32 head_flags, int lane) {
    return find_last_lane((head_flags | 1) & lanemask_le(lane));
}

// Return the lanes of the segment that contains `lane`.
__device__ inline u32 get_segment_mask(u32 head_flags, int lane) {
    const u32 later_heads = head_flags & ~lanemask_le(lane);
    const u32 before_next = later_heads ? lanemask_lt(find_first_lane(later_heads)) : FULL_MASK;
    return before_next & ~lanemask_lt(find_head_lane(head_flags, lane));
}

__device__ inline u32 ballot(bool predicate) { return __ballot_sync(FULL_MASK, predicate); }
__device__ inline u32 match_any(u32 key) { return __match_any_sync(FULL_MASK, key); }

// Return the `value` of lane `source_lane % 32`.
template <class Value>
__device__ Value shuffle(Value value, int source_lane) {
    u32 words[sizeof(Value) / 4];
    static_assert(sizeof(words) == sizeof(Value), "sizeof(Value) must be a multiple of 4");
    memcpy(words, &value, sizeof(Value));
    for (u32& word : words) word = __shfl_sync(FULL_MASK, word, source_lane % WARP_THREADS);
    memcpy(&value, words, sizeof(Value));
    return value;
}

struct Plus {
    template <class Value>
    __device__ Value operator()(Value a, Value b) const { return a + b; }
};

struct Maximum {
    template <class Value>
    __device__ Value operator()(Value a, Value b) const { return a < b ? b : a; }
};

// Inclusive scan within each segment.   value  3  1 | 4  1  5     Plus  3  4 | 4  5 10
template <class Value, class ScanOp>
__device__ Value scan_segments(u32 head_flags, Value value, ScanOp scan_op) {
    const int lane = get_lane_index(), distance_to_head = lane - find_head_lane(head_flags, lane);
#pragma unroll
    for (int stride = 1; stride < WARP_THREADS; stride *= 2) {
        const Value preceding = shuffle(value, lane + WARP_THREADS - stride);
        if (stride <= distance_to_head) value = scan_op(preceding, value);
    }
    return value;
}

// Inclusive scan over the lanes of `peer_mask`, which need not be adjacent, by pointer jumping.
//   key  a  b  a  a  b     value  3  1  4  1  5     Plus  3  1  7  8  6
template <class Value, class ScanOp>
__device__ Value scan_peers(u32 peer_mask, Value value, ScanOp scan_op) {
    const int lane = get_lane_index();
    int predecessor = find_last_lane(peer_mask & lanemask_lt(lane));
    while (ballot(predecessor >= 0)) {
        const int source_lane = predecessor >= 0 ? predecessor : lane;
        const Value preceding = shuffle(value, source_lane);
        if (predecessor >= 0) value = scan_op(preceding, value);
        predecessor = shuffle(predecessor, source_lane);
    }
    return value;
}
