// A strided matrix of any numeric type. Elements are loaded as bits, because CuPy compiles with
// flush-to-zero, under which float32 instructions treat a subnormal as 0.
#pragma once
#include "common.cuh"

struct Matrix {
    const void* data;
    i64 n_rows;
    i64 row_stride;     // in bytes
    i64 column_stride;  // in bytes
    int n_columns;
    int itemsize;
};

__device__ inline u64 load_bits(const Matrix& matrix, i64 row, i64 column) {
    const void* item = static_cast<const u8*>(matrix.data) + row * matrix.row_stride +
                       column * matrix.column_stride;
    if (matrix.itemsize == 4) return *static_cast<const u32*>(item);
    if (matrix.itemsize == 8) return *static_cast<const u64*>(item);
    return matrix.itemsize == 2 ? *static_cast<const u16*>(item) : *static_cast<const u8*>(item);
}
