// The order of a categorical feature's bins by mean target. The best subset is a prefix of it.
// It matches `growth/splitters/categorical.py`, in which the missing values are the last category.
#pragma once
#include "histogram_common.cuh"

constexpr int MAX_CATEGORY_BINS = 64;  // these two are as in `backends/frontier.py`
constexpr u8 ABSENT_CATEGORY = 2;

// One node's histogram of one feature.
struct Categories {
    const BinSums* prefix_sums;
    int n_bins;

    __device__ BinSums get_sums(int bin) const {
        return bin ? prefix_sums[bin] - prefix_sums[bin - 1] : prefix_sums[0];
    }

    __device__ double compute_mean(int bin) const {
        const BinSums sums = get_sums(bin);
        return double(sums.target_sum) / double(sums.weight);
    }

    // Return the branch of `bin`, if the prefix that ends with `last` goes left.
    __device__ u8 find_branch(int bin, int last) const {
        if (!get_sums(bin).row_count) return ABSENT_CATEGORY;
        const double mean = compute_mean(bin), last_mean = compute_mean(last);
        return mean > last_mean || (mean == last_mean && u32(bin - 1) > u32(last - 1));
    }
};

__device__ inline Categories get_categories(const Level& level, const Node& node, i64 feature) {
    const int* first_bin = level.features.first_bin + feature;
    return {get_histogram(level, node.slot) + first_bin[0], first_bin[1] - first_bin[0]};
}
