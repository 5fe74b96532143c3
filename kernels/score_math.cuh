// The arithmetic that the criteria share. It must give the same bits as `backends/score_math.py`,
// so keep the order of every operation. `compiler.py` disables fused multiply-add.
#pragma once
#include "common.cuh"

namespace score_math {

struct FrexpResult {
    double mantissa;
    int exponent;
};

// `x` must be positive and normal, as every weight is.
__device__ inline FrexpResult frexp(double x) {
    const i64 bits = __double_as_longlong(x), fraction = bits & ((1ll << 52) - 1);
    return {__longlong_as_double(fraction | 1022ll << 52), int(bits >> 52) - 1022};
}

__device__ inline double log2(double x) {
    const FrexpResult parts = frexp(x);
    const bool is_low = parts.mantissa < 0.7071067811865476;
    const double mantissa = is_low ? parts.mantissa + parts.mantissa : parts.mantissa;
    const double z = (mantissa - 1.0) / (mantissa + 1.0), q = z * z;
    double series = (((q * (1.0 / 17) + 1.0 / 15) * q + 1.0 / 13) * q + 1.0 / 11) * q + 1.0 / 9;
    series = (((series * q + 1.0 / 7) * q + 1.0 / 5) * q + 1.0 / 3) * q + 1.0;
    const double fraction = z * series * 2.8853900817779268;
    return (fraction + 384.0) - 384.0 + double(parts.exponent - is_low);
}

__device__ inline double xlog2x(i64 weight) {
    return double(weight) * log2(double(weight + (weight == 0)));
}

__device__ inline double next_power_of_two(i64 weight) {
    return double(weight) / frexp(double(weight)).mantissa;
}

__device__ inline double add_ratios(
    double left, double left_weight, double right, double right_weight) {
    return (left * right_weight + right * left_weight) / (left_weight * right_weight);
}

__device__ inline i64 apply_weight(double value, i64 weight, bool has_integer_weights) {
    return has_integer_weights ? i64(rint(value)) * weight : i64(rint(value * double(weight)));
}

}  // namespace score_math

// A lookup table of `score_math::xlog2x` for the weights below `size`.
struct Xlog2xTable {
    const double* values;
    i64 size;
};

__device__ inline double xlog2x(Xlog2xTable table, i64 weight) {
    return weight < table.size ? table.values[weight] : score_math::xlog2x(weight);
}
