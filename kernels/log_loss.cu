// The log loss and its derivatives. They must have the same bits as in `backends/elementary.py` and
// `backends/log_loss.py`, so keep the order of every operation.
#include "score_math.cuh"

constexpr double LN2 = 0.6931471805599453;
constexpr double LN2_HIGH = 0.693145751953125, LN2_LOW = 1.4286068203094173e-06;

// Apply Horner's rule to the terms of the exponential series from `power` on, without x^power.
template <int power, i64 factorial>
__device__ double sum_exp_series(double x) {
    if constexpr (power == 12) return 1.0 / factorial;
    else return sum_exp_series<power + 1, factorial * (power + 1)>(x) * x + 1.0 / factorial;
}

__device__ inline double compute_exp(double x) {
    x = fmin(fmax(x, -700.0), 700.0);
    const double exponent = rint(x * (1 / LN2));
    const double remainder = x - exponent * LN2_HIGH - exponent * LN2_LOW;
    return sum_exp_series<0, 1>(remainder) * __longlong_as_double((i64(exponent) + 1023) << 52);
}

// Grid: a thread per row.
extern "C" __global__ void compute_log_loss(
    const double* raw_predictions,  // in   [n_rows, n_outputs]
    const u16* labels,              // in   [n_rows]
    i64 n_rows,
    int n_outputs,
    double* losses,                 // out  [n_rows]
    double* negative_gradients,     // out  [n_outputs, n_rows]
    double* hessians)               // out  [n_outputs, n_rows]
{
    const i64 row = get_thread_index();
    if (row >= n_rows) return;
    const double* raw = raw_predictions + row * n_outputs;
    const int label = labels[row];
    const auto write_derivatives = [&](int output, bool is_label, double probability) {
        negative_gradients[output * n_rows + row] = double(is_label) - probability;
        hessians[output * n_rows + row] = fmax(probability * (1 - probability), 0x1p-20);
    };
    double label_probability;
    if (n_outputs == 1) {
        const double odds = compute_exp(raw[0]), first = 1 / (1 + odds), second = odds * first;
        label_probability = label ? second : first;
        write_derivatives(0, label == 1, second);
    } else {
        double maximum = raw[0], total = 0;
        for (int k = 1; k < n_outputs; ++k) maximum = fmax(maximum, raw[k]);
        for (int k = 0; k < n_outputs; ++k) total += compute_exp(raw[k] - maximum);
        label_probability = compute_exp(raw[min(label, n_outputs - 1)] - maximum) / total;
        for (int k = 0; k < n_outputs; ++k)
            write_derivatives(k, label == k, compute_exp(raw[k] - maximum) / total);
    }
    losses[row] = -(score_math::log2(fmax(label_probability, 1e-300)) * LN2);
}
