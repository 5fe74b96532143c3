// Converts feature values to entries, which CuPy sorts.
#include "matrix.cuh"

constexpr u64 WIDE_MISSING_KEY = ~0ull;

// The bit layout of a numeric type.
struct ValueFormat {
    u64 sign_bit;       // 0 for unsigned integers
    u64 infinity_bits;  // of +inf; 0 for integers
};

__device__ inline bool is_nan(u64 bits, ValueFormat format) {
    return format.infinity_bits && (bits & ~format.sign_bit) > format.infinity_bits;
}

// Floats are converted from sign and magnitude, so -0.0 and 0.0 get the same key.
__device__ inline u64 compute_order_key(u64 bits, ValueFormat format) {
    if (!format.infinity_bits) return bits ^ format.sign_bit;
    return bits & format.sign_bit ? format.sign_bit - (bits ^ format.sign_bit)
                                  : format.sign_bit + bits;
}

__device__ inline u64 make_entry(u64 key, i64 row, const u16* class_bits) {
    return key << 32 | u64(row) << 1 | (class_bits ? class_bits[row] : 0);
}

// Write each value's entry or, if `is_wide`, only its 64-bit key, which `write_ranks` replaces.
// Grid:    (a thread per row, a row of blocks per `columns_per_thread` columns). A thread reads
//          along its row, so a row-major matrix is loaded from memory once.
// Ensures: `has_collision` is set if a value's key equals MISSING_KEY, as that of the maximum int32
//          does. That column must then be written again with `is_wide`.
extern "C" __global__ void write_keys(
    Matrix matrix,
    ValueFormat format,
    int columns_per_thread,
    i64 first_row,          //      the index in the table of the matrix's row 0
    const bool* missing,    // in   [n_entries]  or null
    const u16* class_bits,  // in   [n_entries]  or null
    bool is_wide,
    i64 n_entries,
    u64* entries,           // out  [n_columns, n_entries]
    bool* has_collision)    // out  [n_columns]  zeroed
{
    if (get_thread_index() >= matrix.n_rows) return;
    const i64 row = first_row + get_thread_index();
    const bool is_masked = missing && missing[row];
    const u64 payload = make_entry(0, row, class_bits);
    const int first = blockIdx.y * columns_per_thread;
    for (int column = first; column < min(first + columns_per_thread, matrix.n_columns); ++column) {
        const u64 bits = load_bits(matrix, get_thread_index(), column);
        const u64 key =
            is_masked || is_nan(bits, format) ? WIDE_MISSING_KEY : compute_order_key(bits, format);
        if (!is_wide && key == MISSING_KEY) has_collision[column] = true;
        entries[column * n_entries + row] = is_wide ? key : key << 32 | payload;
    }
}

// Flag each key that differs from its predecessor. The prefix sum of the flags is the dense rank.
// Grid: a thread per entry.
extern "C" __global__ void flag_discontinuities(
    const u64* keys,  // in   [n_entries]  sorted
    i64 n_entries,
    u32* flags)       // out  [n_entries]
{
    const i64 index = get_thread_index();
    if (index < n_entries) flags[index] = index > 0 && keys[index] != keys[index - 1];
}

// Write the entries of a column with 64-bit keys, using each key's rank as its 32-bit key.
// Grid:    a thread per entry.
// Ensures: `entries` is sorted, unless `missing` is set and an integer's key is WIDE_MISSING_KEY.
extern "C" __global__ void write_ranks(
    const u64* keys,        // in   [n_entries]  sorted
    const i64* rows,        // in   [n_entries]  the row of each key
    const u32* ranks,       // in   [n_entries]
    ValueFormat format,
    const bool* missing,    // in   [n_entries]  by row, or null
    const u16* class_bits,  // in   [n_entries]  by row, or null
    i64 n_entries,
    u64* entries)           // out  [n_entries]
{
    const i64 index = get_thread_index();
    if (index >= n_entries) return;
    const i64 row = rows[index];
    const bool is_missing =
        keys[index] == WIDE_MISSING_KEY && (format.infinity_bits || (missing && missing[row]));
    entries[index] = make_entry(is_missing ? MISSING_KEY : ranks[index], row, class_bits);
}
