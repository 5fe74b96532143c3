// Block collectives. All threads of a block of BLOCK_THREADS must call one together.
#pragma once
#include "warp.cuh"

constexpr int BLOCK_WARPS = BLOCK_THREADS / WARP_THREADS;

template <class Value>
struct BlockPrefix {
    Value exclusive;  // the sum over the lower threads
    Value total;
};

template <class Value>
__device__ BlockPrefix<Value> scan_block(Value value) {
    __shared__ Value warp_totals[BLOCK_WARPS];
    const int warp = threadIdx.x / WARP_THREADS;
    const Value inclusive = scan_segments(0, value, Plus{});
    __syncthreads();  // the previous call's reads are complete
    if (get_lane_index() == WARP_THREADS - 1) warp_totals[warp] = inclusive;
    __syncthreads();
    BlockPrefix<Value> prefix{inclusive - value, Value{}};
    for (int other = 0; other < BLOCK_WARPS; ++other) {
        if (other == warp) prefix.exclusive = prefix.exclusive + prefix.total;
        prefix.total = prefix.total + warp_totals[other];
    }
    return prefix;
}
