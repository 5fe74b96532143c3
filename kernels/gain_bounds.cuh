// Helpers for a criterion's fast float32 gain bounds, where a node has two sums. Bounds only
// select the splits to evaluate exactly, so they must be conservative but need not be reproducible.
#pragma once
#include "common.cuh"

// An estimate's error comes from conversions, sums and products (2^-24 each), __fdividef (2^-22)
// and __log2f (2^-22 absolute near 1, and relative elsewhere). It stays below 2^-18 of the
// `magnitude` that is passed to `add_error_margin`.
constexpr float RELATIVE_TOLERANCE = 0x1p-17f;

// The exact classification formulas truncate their terms, by less than 2^-28 of the node's weight.
constexpr float TRUNCATION_TOLERANCE = 0x1p-27f;

// The exact gain, divided by the node's scale, lies in [lower, upper].
struct GainBounds {
    float lower, upper;
};

// The values of the parent node that the bounds read.
template <class Number>
struct ParentSums {
    Pair<Number> sums;
    float node_weight;
    float l2_regularization;

    __device__ float get_truncation_error() const { return node_weight * TRUNCATION_TOLERANCE; }
};

__device__ inline GainBounds add_error_margin(
    float gain, float magnitude, float absolute_error = 0.0f) {
    const float margin = magnitude * RELATIVE_TOLERANCE + absolute_error;
    return {gain - margin, gain + margin};
}

// The determinant of the 2 x 2 contingency table, which is 0 if both sides have the same class
// proportions. The subtraction precedes the rounding to float32, to avoid cancellation error.
__device__ inline float compute_determinant(Pair<int> left, Pair<int> right) {
    return float(i64(left.first) * right.second - i64(left.second) * right.first);
}

__device__ inline float compute_determinant(Pair<i64> left, Pair<i64> right) {
    return float(
        double(left.first) * double(right.second) - double(left.second) * double(right.first));
}

// How a split divides two classes. An uninformative feature gains about 1 at any node size, so
// pruning its splits needs estimates whose error is proportional to the gain, as these are.
struct ClassImbalance {
    float weight;  // of both sides
    float min_side_weight;
    float determinant;
    float squared_deviation;  // determinant^2 / (left weight * right weight)
};

template <class Number>
__device__ ClassImbalance compute_class_imbalance(Pair<Number> left, Pair<Number> right) {
    const float left_weight = float(left.first + left.second);
    const float right_weight = float(right.first + right.second);
    const float determinant = compute_determinant(left, right);
    const float squared_deviation =
        determinant * __fdividef(determinant, fmaxf(left_weight * right_weight, 1.0f));
    return {fmaxf(left_weight + right_weight, 1.0f), fminf(left_weight, right_weight), determinant,
            squared_deviation};
}
