// Integer types and accessors for entries. `exactree.backends.base` defines the terms.
// `compiler.py` defines the macros BLOCK_THREADS, BATCH_SIZE, TILES_PER_WARP and GROUP_SIZE.
#pragma once

// NVRTC has no <cstdint>.
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 MISSING_KEY = 0xFFFFFFFFu;
constexpr u64 SIGN_BIT = 1ull << 63;

__device__ inline u32 get_key(u64 entry) { return u32(entry >> 32); }
__device__ inline u32 get_row_index(u64 entry) { return u32(entry) >> 1; }
__device__ inline u32 get_class_bit(u64 entry) { return u32(entry) & 1; }

__device__ inline i64 get_thread_index() { return i64(blockIdx.x) * BLOCK_THREADS + threadIdx.x; }

// Map x to an integer with the same order, for atomicMax. No number maps to 0.
__device__ inline u64 to_ordered_bits(double x) {
    const u64 bits = __double_as_longlong(x);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

__device__ inline double from_ordered_bits(u64 bits) {
    return __longlong_as_double(bits & SIGN_BIT ? bits ^ SIGN_BIT : ~bits);
}

__device__ inline void atomic_add(i64* sum, i64 addend) {
    if (addend != 0) atomicAdd(reinterpret_cast<u64*>(sum), u64(addend));
}

// Return the first index in [low, high) where `predicate` is true, or `high` if there is none.
// `predicate` must be false below that index and true from it on.
template <class Predicate>
__device__ i64 find_first_true(i64 low, i64 high, Predicate predicate) {
    while (low < high) {
        const i64 middle = low + (high - low) / 2;
        if (predicate(middle)) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Two sums: the weights of (class 0, class 1), or (weight, weighted target).
template <class Number>
struct Pair {
    Number first, second;

    __device__ Pair operator+(Pair other) const {
        return {first + other.first, second + other.second};
    }
    __device__ Pair operator-(Pair other) const {
        return {first - other.first, second - other.second};
    }
};
