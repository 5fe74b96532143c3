// The split criteria, one struct each, named as their classes in `backends/criteria.py`, which
// derives the formulas. Both must give the same bits, so keep the order of every operation in all
// functions but `compute_gain_bounds`.
#pragma once
#include "gain_bounds.cuh"
#include "score_math.cuh"

// The values that all splits of a segment share.
struct alignas(16) NodeContext {
    i64 weight;
    i64 node_weight;  // `weight` plus that of any ignored missing values
    i64 term_sum;     // of `compute_term` over the classes
    double scale;     // the factor by which a computed gain exceeds the mathematical one
};

// The sums of one side of a split.
struct SideSums {
    i64 weight;
    i64 term_sum;  // of the class terms or weighted targets; for a joint term, one class's weight
};

// The defaults, which a criterion may override.
struct BaseCriterion {
    // Return a power of two that keeps a node's terms, and their sums, below 2^62.
    __device__ static double compute_scale(i64 node_weight) { return 1.0; }

    __device__ static i64 compute_term(i64 weight, double scale, Xlog2xTable table) { return 0; }

    // Bound the gain of a node with two sums, so that few splits need an exact evaluation. Override
    // this only if the gain is convex in `left`. With the default, every split is evaluated.
    template <class Number>
    __device__ static GainBounds compute_gain_bounds(
        Pair<Number> left, Pair<Number> right, ParentSums<Number> parent) {
        const float infinity = __uint_as_float(0x7F800000u);  // NVRTC has no INFINITY
        return {-infinity, infinity};
    }
};

// A criterion derives from one of the next three structs, and defines the functions listed.

// compute_term for one class, and compute_gain(left, right, parent, table) from the term sums.
struct SeparableCriterion : BaseCriterion {};

// compute_joint_term(left, right) for one class, and compute_gain from the sum of those terms.
struct JointCriterion : BaseCriterion {};

// compute_gain(left, right, l2_regularization) from the weights and the weighted targets.
struct RegressionCriterion : BaseCriterion {};

struct Gini : SeparableCriterion {
    __device__ static double compute_scale(i64 node_weight) {
        const double bound = score_math::next_power_of_two(node_weight);
        return 0x1p62 / (bound * bound);
    }

    __device__ static i64 compute_term(i64 weight, double scale, Xlog2xTable) {
        return i64(double(weight) * double(weight) * scale);
    }

    __device__ static double compute_gain(
        SideSums left, SideSums right, const NodeContext& parent, Xlog2xTable) {
        const double children_score = score_math::add_ratios(
            double(left.term_sum), double(left.weight),
            double(right.term_sum), double(right.weight));
        return children_score - double(parent.term_sum) / double(left.weight + right.weight);
    }

    template <class Number>
    __device__ static GainBounds compute_gain_bounds(
        Pair<Number> left, Pair<Number> right, ParentSums<Number> parent) {
        const ClassImbalance imbalance = compute_class_imbalance(left, right);
        const float gain = 2.0f * __fdividef(imbalance.squared_deviation, imbalance.weight);
        return add_error_margin(gain, gain, parent.get_truncation_error());
    }
};

struct Entropy : SeparableCriterion {
    __device__ static double compute_scale(i64 node_weight) {
        return 0x1p56 / score_math::next_power_of_two(node_weight);
    }

    __device__ static i64 compute_term(i64 weight, double scale, Xlog2xTable table) {
        return i64(xlog2x(table, weight) * scale);
    }

    __device__ static double compute_gain(
        SideSums left, SideSums right, const NodeContext& parent, Xlog2xTable table) {
        const auto compute_weighted_entropy = [&](SideSums side) {
            return compute_term(side.weight, parent.scale, table) - side.term_sum;
        };
        const i64 left_entropy = compute_weighted_entropy(left);
        const i64 right_entropy = compute_weighted_entropy(right);
        const i64 parent_entropy = compute_weighted_entropy({parent.weight, parent.term_sum});
        return double(parent_entropy - left_entropy - right_entropy);
    }

    // The four counts differ from their expected values by a relative `deviation` at most. The gain
    // in nats then differs from half of Pearson's chi-square by that relative amount at most.
    template <class Number>
    __device__ static GainBounds compute_gain_bounds(
        Pair<Number> left, Pair<Number> right, ParentSums<Number> parent) {
        const ClassImbalance imbalance = compute_class_imbalance(left, right);
        const float truncation_error = parent.get_truncation_error();
        const float a = float(parent.sums.first), b = float(parent.sums.second);
        const float deviation = __fdividef(
            fabsf(imbalance.determinant), fmaxf(imbalance.min_side_weight * fminf(a, b), 1.0f));
        if (deviation < 0x1p-6f) {  // above this, the logarithms give the tighter bounds
            const float chi_square =
                __fdividef(imbalance.squared_deviation, fmaxf(a * b, 1.0f)) * imbalance.weight;
            const float gain = chi_square * 0.72134752f;
            return add_error_margin(gain, gain, gain * deviation + truncation_error);
        }
        const float children = estimate_weighted_entropy(left) + estimate_weighted_entropy(right);
        const float gain = estimate_weighted_entropy(parent.sums) - children;
        return add_error_margin(gain, imbalance.weight, truncation_error);
    }

    template <class Number>
    __device__ static float estimate_weighted_entropy(Pair<Number> side) {
        const float a = float(side.first), b = float(side.second);
        const float reciprocal = __fdividef(1.0f, fmaxf(a + b, 1.0f));
        return -a * __log2f(fmaxf(a, 1.0f) * reciprocal) - b * __log2f(fmaxf(b, 1.0f) * reciprocal);
    }
};

struct Twoing : JointCriterion {
    __device__ static i64 compute_joint_term(SideSums left, SideSums right) {
        const double difference = double(left.term_sum) * double(right.weight) -
                                  double(right.term_sum) * double(left.weight);
        return i64(fabs(difference) / (double(left.weight) * double(right.weight)) * 0x1p60);
    }

    __device__ static double compute_gain(i64 term_sum, i64 left_weight, i64 right_weight) {
        const double distance = double(term_sum) * 0x1p-60;
        const double weight_product = double(left_weight) * double(right_weight);
        return weight_product / double(left_weight + right_weight) * (distance * distance) * 0.5;
    }

    // With two classes, twoing equals Gini.
    template <class Number>
    __device__ static GainBounds compute_gain_bounds(
        Pair<Number> left, Pair<Number> right, ParentSums<Number> parent) {
        return Gini::compute_gain_bounds(left, right, parent);
    }
};

struct SquaredError : RegressionCriterion {
    __device__ static double compute_gain(SideSums left, SideSums right, double l2_regularization) {
        const double a = double(left.term_sum), b = double(right.term_sum);
        const double sum = double(left.term_sum + right.term_sum);
        const double children_score = score_math::add_ratios(
            a * a, double(left.weight) + l2_regularization,
            b * b, double(right.weight) + l2_regularization);
        const double weight = double(left.weight + right.weight);
        return children_score - sum * sum / (weight + l2_regularization);
    }

    template <class Number>
    __device__ static GainBounds compute_gain_bounds(
        Pair<Number> left, Pair<Number> right, ParentSums<Number> parent) {
        const auto estimate_score = [&](Pair<Number> side) {
            const float sum = float(side.second);
            return sum * __fdividef(sum, float(side.first) + parent.l2_regularization);
        };
        const float children_score = estimate_score(left) + estimate_score(right);
        const float parent_score = estimate_score(parent.sums);
        // __fdividef returns 0 if l2_regularization exceeds 2^126; the error is then below 1.
        return add_error_margin(children_score - parent_score, children_score + parent_score, 1.0f);
    }
};

struct Agreement : RegressionCriterion {
    __device__ static double compute_gain(SideSums left, SideSums right, double) {
        const i64 a = left.term_sum, b = right.term_sum;
        const i64 difference = a < b ? b - a : a - b;
        return double(left.weight + right.weight + difference) * 0.5;
    }

    template <class Number>
    __device__ static GainBounds compute_gain_bounds(
        Pair<Number> left, Pair<Number> right, ParentSums<Number> parent) {
        const float difference = fabsf(float(left.second - right.second));
        const float gain = (float(parent.sums.first) + difference) * 0.5f;
        return add_error_margin(gain, gain);
    }
};
