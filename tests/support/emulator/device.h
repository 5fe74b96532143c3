// The subset of CUDA C++ that the kernels use, for a host compiler. `scheduler.cpp` runs them.
// It includes no C++ library header, to keep builds fast.
#pragma once
#include <stdint.h>
#include <string.h>

namespace emulator {

struct Dim3 {
    unsigned x, y, z;
};

enum SyncKind { BALLOT, SHUFFLE, MATCH, WARP_BARRIER, BLOCK_BARRIER };

// The scheduler state that the running thread can access.
struct ThreadContext {
    Dim3 thread, block, block_size, grid_size;
    // Wait for the rest of the warp or block, and return each lane's `value`.
    const uint64_t* (*synchronize)(SyncKind kind, int line, unsigned mask, uint64_t value);
    unsigned ballot;  // the lanes whose `value` was not 0
    void* shared;     // the block's dynamic shared memory
};

struct KernelEntry {
    void (*run)(ThreadContext* thread, void** arguments);
    int n_parameters;
    int parameter_sizes[32];
};

}  // namespace emulator

#ifndef EMULATOR_SCHEDULER

namespace emulator {

static ThreadContext* current;

template <class Value>
Value load(const void* address) {
    Value value;
    memcpy(&value, address, sizeof value);
    return value;
}

template <auto function>
struct KernelAdapter;

template <class... Parameters, void (*function)(Parameters...)>
struct KernelAdapter<function> {
    template <int... indices>
    static void call(void** arguments) {
        function(load<Parameters>(arguments[indices])...);
    }
    static void run(ThreadContext* thread, void** arguments) {
        current = thread;
        call<__integer_pack(int(sizeof...(Parameters)))...>(arguments);
    }
    static constexpr KernelEntry kernel{run, sizeof...(Parameters), {sizeof(Parameters)...}};
};

// CuPy compiles with -ftz, so float32 conversions and arithmetic treat a subnormal as 0.
inline float flush_to_zero(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0.0f : x; }

// The fast intrinsics are approximate. Add their documented maximum error, with a sign that
// depends on the bits of x, so that a gain bound with too small a margin fails a test.
inline float get_error_sign(float x) { return load<uint32_t>(&x) * 0x9E3779B1u >> 31 ? 1 : -1; }

}  // namespace emulator

#define EMULATE(name)                                      \
    extern "C" const emulator::KernelEntry emulated_##name \
        __attribute__((visibility("default"))) = emulator::KernelAdapter<name>::kernel;

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(n_threads)
#define DYNAMIC_SHARED(type, name) type* const name = static_cast<type*>(emulator::current->shared)
#define threadIdx (emulator::current->thread)
#define blockIdx (emulator::current->block)
#define blockDim (emulator::current->block_size)
#define gridDim (emulator::current->grid_size)

inline void __syncthreads(int line = __builtin_LINE()) {
    emulator::current->synchronize(emulator::BLOCK_BARRIER, line, ~0u, 0);
}

inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) {
    emulator::current->synchronize(emulator::WARP_BARRIER, line, mask, 0);
}

inline unsigned __ballot_sync(unsigned mask, int condition, int line = __builtin_LINE()) {
    emulator::current->synchronize(emulator::BALLOT, line, mask, condition != 0);
    return emulator::current->ballot;
}

inline unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int line = __builtin_LINE()) {
    return emulator::current->synchronize(emulator::SHUFFLE, line, mask, value)[lane & 31];
}

inline unsigned __match_any_sync(unsigned mask, unsigned key, int line = __builtin_LINE()) {
    const uint64_t* keys = emulator::current->synchronize(emulator::MATCH, line, mask, key);
    unsigned peer_mask = 0;
    for (int lane = 0; lane < 32; ++lane) peer_mask |= unsigned(keys[lane] == key) << lane;
    return peer_mask;
}

// One type for both arguments: CUDA's mixed overloads convert signs silently.
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

template <class T> T exchange(T* address, T value) {
    const T old = *address;
    *address = value;
    return old;
}
template <class T> T atomicAdd(T* address, T x) { return exchange(address, T(*address + x)); }
template <class T> T atomicMin(T* address, T x) { return exchange(address, min(*address, x)); }
template <class T> T atomicMax(T* address, T x) { return exchange(address, max(*address, x)); }

// A cached load may be stale. For some threads, return the stalest value, the initial 0.
template <class T> T __ldca(const T* address) {
    return (threadIdx.x + 3 * blockIdx.x + 5 * blockIdx.y) % 13 == 12 ? T() : *address;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

inline long long __double_as_longlong(double x) { return emulator::load<long long>(&x); }
inline double __longlong_as_double(long long x) { return emulator::load<double>(&x); }
inline float __uint_as_float(unsigned x) {
    return emulator::flush_to_zero(emulator::load<float>(&x));
}

extern "C" double fabs(double), rint(double), sqrt(double), fmin(double, double), fmax(double, double);
extern "C" double ldexp(double, int), frexp(double, int*);
extern "C" float fabsf(float), fminf(float, float), fmaxf(float, float);

inline float emulated_divide(float a, float b) {
    if (fabsf(b) > 0x1p126f) return a * 0.0f;
    return emulator::flush_to_zero(a / b * (1 + emulator::get_error_sign(a + b) * 0x1p-22f));
}

inline float emulated_log2(float x) {
    const float exact = __builtin_log2f(x);
    return exact + emulator::get_error_sign(x) * 0x1p-22f * fmaxf(fabsf(exact), 1);
}

#define __fdividef emulated_divide
#define __log2f emulated_log2

#endif
