// A node's seed and its sample of features. `backends/random_numbers.py` defines the hashes.
#pragma once
#include "common.cuh"

constexpr u64 INCREMENT = 0x9E3779B97F4A7C15ull;
constexpr u64 MULTIPLIER_1 = 0xBF58476D1CE4E5B9ull;
constexpr u64 MULTIPLIER_2 = 0x94D049BB133111EBull;

__device__ inline u64 compute_splitmix64(u64 state, u64 counter) {
    u64 bits = counter * INCREMENT + INCREMENT + state;
    bits = (bits ^ bits >> 30) * MULTIPLIER_1;
    bits = (bits ^ bits >> 27) * MULTIPLIER_2;
    return bits ^ bits >> 31;
}

__device__ inline u64 derive_child_seed(u64 parent_seed, int branch) {
    return (parent_seed + INCREMENT) * MULTIPLIER_1 + branch;
}

// The features whose keys are at most `max_key`.
struct FeatureSample {
    u32 xor_mask;
    u32 multiplier;
    u32 max_key;

    __device__ bool contains(u32 feature_hash) const {
        return (feature_hash ^ xor_mask) * multiplier <= max_key;
    }
};

// Return the `count` features with the lowest keys. The keys are distinct, so bisection ends.
__device__ inline FeatureSample draw_features(
    u64 seed, const u32* feature_hashes, int n_features, int count) {
    const u64 bits = compute_splitmix64(INCREMENT, seed);
    FeatureSample sample{u32(bits >> 32), u32(bits | 1), 0xFFFFFFFFu};
    u32 low = 0, high = sample.max_key;
    for (int n_contained = n_features; n_contained != count;) {
        if (n_contained < count) low = sample.max_key + 1;
        else high = sample.max_key;
        sample.max_key = low + (high - low) / 2;
        n_contained = 0;
        for (int index = 0; index < n_features; ++index)
            n_contained += sample.contains(feature_hashes[index]);
    }
    return sample;
}
