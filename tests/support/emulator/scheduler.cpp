// Runs a kernel with a fiber per thread. Blocks run sequentially. A lane runs until the next warp
// collective, and a warp until the next block barrier. All three orders are shuffled.
#define EMULATOR_SCHEDULER
#include "device.h"

#include <stdlib.h>

using namespace emulator;

#if defined(__x86_64__) && defined(__ELF__) && !defined(PORTABLE_FIBERS)

// swapcontext makes a system call for the signal mask, which is about 30 times slower than this.
struct Context {
    void* stack_pointer;
};

extern "C" void switch_context(Context* from, Context* to);
asm(R"(
    .text
    .hidden switch_context
    .globl switch_context
switch_context:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

static void make_context(Context* context, char* stack, size_t size, void (*start)()) {
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr;  // `start` is entered as if called, and never returns
    top[-2] = reinterpret_cast<void*>(start);
    context->stack_pointer = top - 8;
}

#else

#include <ucontext.h>

using Context = ucontext_t;

static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void make_context(Context* context, char* stack, size_t size, void (*start)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = size;
    context->uc_link = nullptr;
    makecontext(context, start, 0);
}

#endif

constexpr int WARP_THREADS = 32, MAX_BLOCK_THREADS = 1024, FINISHED = -1;
constexpr size_t STACK_SIZE = (64 << 10) + 320;  // padded, so stacks map to different cache sets

struct Fiber {
    Context context;
    int sync_point;  // line * 8 + SyncKind, or FINISHED
    uint64_t value;
    bool is_started;
};

static Fiber fibers[MAX_BLOCK_THREADS];
alignas(64) static char stacks[MAX_BLOCK_THREADS][STACK_SIZE];
static uint64_t lane_values[WARP_THREADS];
static Context scheduler;
static ThreadContext thread;
static const KernelEntry* kernel;
static void** arguments;
static const char* error;
static uint64_t random_state;

// The running warp. Its lanes switch directly to one another, without the scheduler.
static int warp_start, lane_xor_mask, n_lanes_run;

static unsigned draw_random(unsigned bound) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % bound;
}

static void shuffle(unsigned* items, unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
        const unsigned other = draw_random(i + 1);
        items[i] = items[other];
        items[other] = i;
    }
}

static void run_fiber();

static Context* get_next_context() {
    if (n_lanes_run == WARP_THREADS) return &scheduler;
    const int index = thread.thread.x = warp_start + (n_lanes_run++ ^ lane_xor_mask);
    Fiber& fiber = fibers[index];
    if (!fiber.is_started) make_context(&fiber.context, stacks[index], STACK_SIZE, run_fiber);
    fiber.is_started = true;
    return &fiber.context;
}

static void yield_at(int sync_point) {
    Fiber& fiber = fibers[thread.thread.x];
    fiber.sync_point = sync_point;
    switch_context(&fiber.context, get_next_context());
}

// When a finished fiber is resumed, it runs the same thread index of the next block.
static void run_fiber() {
    for (;;) {
        kernel->run(&thread, arguments);
        yield_at(FINISHED);
    }
}

static const uint64_t* synchronize(SyncKind kind, int line, unsigned mask, uint64_t value) {
    if (mask != ~0u) error = "only the full mask is supported";
    fibers[thread.thread.x].value = value;
    yield_at(line * 8 + kind);
    return lane_values;
}

// Run a warp until it finishes or reaches a block barrier, and return that sync point.
static int run_warp(int first_thread) {
    const Fiber* lanes = fibers + first_thread;
    while (!error) {
        warp_start = first_thread, lane_xor_mask = draw_random(WARP_THREADS), n_lanes_run = 0;
        switch_context(&scheduler, get_next_context());
        const int sync_point = lanes[0].sync_point;
        thread.ballot = 0;
        for (int lane = 0; lane < WARP_THREADS; ++lane) {
            if (lanes[lane].sync_point != sync_point)
                error = "the lanes of a warp diverged at a collective";
            lane_values[lane] = lanes[lane].value;
            thread.ballot |= unsigned(lanes[lane].value != 0) << lane;
        }
        if (sync_point == FINISHED || sync_point % 8 == BLOCK_BARRIER) return sync_point;
    }
    return FINISHED;
}

static void run_block() {
    const unsigned n_warps = thread.block_size.x / WARP_THREADS;
    unsigned order[MAX_BLOCK_THREADS / WARP_THREADS] = {};
    for (int sync_point = 0; sync_point != FINISHED && !error;) {
        shuffle(order, n_warps);
        sync_point = run_warp(order[0] * WARP_THREADS);
        for (unsigned i = 1; i < n_warps && !error; ++i)
            if (run_warp(order[i] * WARP_THREADS) != sync_point && !error)
                error = "the warps of a block diverged at a barrier";
    }
}

// Return an error message, or null on success. Not reentrant.
extern "C" __attribute__((visibility("default"))) const char* launch(
    const KernelEntry* entry, void** values, unsigned grid_x, unsigned grid_y, unsigned block_x,
    unsigned shared_bytes, uint64_t seed) {
    kernel = entry, arguments = values, random_state = seed, error = nullptr;
    thread = {{}, {}, {block_x, 1, 1}, {grid_x, grid_y, 1}, synchronize, 0, malloc(shared_bytes)};
    const unsigned n_blocks = grid_x * grid_y;
    unsigned* order = static_cast<unsigned*>(calloc(n_blocks, sizeof(unsigned)));
    shuffle(order, n_blocks);
    for (unsigned i = 0; i < n_blocks && !error; ++i) {
        thread.block = {order[i] % grid_x, order[i] / grid_x, 0};
        memset(thread.shared, 0x7B, shared_bytes);  // a kernel must not rely on its contents
        run_block();
    }
    free(thread.shared);
    free(order);
    if (error)
        for (Fiber& fiber : fibers) fiber.is_started = false;
    return error;
}
