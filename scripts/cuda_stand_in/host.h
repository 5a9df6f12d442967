// Enough of CUDA C++ to run CubeCL's kernels on one x86-64 core. A block's threads are fibers that switch at barriers.
// Of inline PTX there is only the atomic sum. There are no tensor cores and no 16-bit types.
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <utility>

#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __align__(bytes) alignas(bytes)
#define __global__ __attribute__((visibility("hidden")))

struct dim3 {
    unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;

namespace mock {
enum State { READY, AT_WARP, AT_BLOCK, DONE };
struct Fiber {
    void* stack;
    State state;
    dim3 index;
};
alignas(1024) static char shared[232448];
// The odd size spreads the stacks over the cache's sets.
alignas(16) static char stacks[1024][32768 + 1088];
static Fiber fibers[1024];
// The thread that is running, and the lanes of its warp that met last.
static unsigned unit, active;
static void *scheduler, **arguments;

__attribute__((naked, noinline, noipa)) static void swap(void** from, void* to) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax");
}

static inline void pause(State state) {
    fibers[unit].state = state;
    swap(&fibers[unit].stack, scheduler);
}

template <class... Arguments, size_t... Index>
static inline void call(void (*kernel)(Arguments...), std::index_sequence<Index...>) {
    kernel(*(Arguments*)arguments[Index]...);
}

template <class... Arguments> static inline void call(void (*kernel)(Arguments...)) {
    call(kernel, std::index_sequence_for<Arguments...>());
}

template <auto kernel> static void start() {
    call(kernel);
    pause(DONE);
}

// Readies the threads of `first..end` that are in `state`, and returns their lanes.
static inline unsigned wake(unsigned first, unsigned end, State state) {
    unsigned lanes = 0;
    for (unsigned thread = first; thread < end; thread++)
        if (fibers[thread].state == state) {
            fibers[thread].state = READY;
            lanes |= 1u << thread % 32;
        }
    return lanes;
}

static inline void run_warp(unsigned first, unsigned end) {
    do {
        for (unit = first; unit < end; unit++)
            if (fibers[unit].state == READY) {
                threadIdx = fibers[unit].index;
                swap(&scheduler, fibers[unit].stack);
            }
    } while ((active = wake(first, end, AT_WARP)));
}

// Each warp runs on to the block's next barrier before the next warp starts, so a missing barrier shows.
static inline void run_block(unsigned threads) {
    do {
        for (unsigned first = 0; first < threads; first += 32) run_warp(first, first + 32 < threads ? first + 32 : threads);
    } while (wake(0, threads, AT_BLOCK));
}

#define EACH(at, size) \
    for (at.z = 0; at.z < size.z; at.z++) for (at.y = 0; at.y < size.y; at.y++) for (at.x = 0; at.x < size.x; at.x++)

// `geometry` is the grid, the block and the bytes of shared memory. Threads that never meet need no fibers.
template <auto kernel, bool meets> static void run(const unsigned* geometry, void** given) {
    gridDim = {geometry[0], geometry[1], geometry[2]};
    blockDim = {geometry[3], geometry[4], geometry[5]};
    arguments = given;
    EACH(blockIdx, gridDim) {
        memset(shared, 0xff, geometry[6]);
        unsigned threads = 0;
        EACH(threadIdx, blockDim) {
            if constexpr (meets) {
                // As `swap` would have left it: six registers, and where to go on.
                void** top = (void**)stacks[threads + 1] - 8;
                top[6] = (void*)start<kernel>;
                fibers[threads++] = {top, READY, threadIdx};
            } else {
                call(kernel);
            }
        }
        if constexpr (meets) run_block(threads);
    }
}

template <class T> static T from_lane(T value, unsigned lane) {
    static T slots[32];
    slots[unit % 32] = value;
    pause(AT_WARP);
    T found = lane < 32 && active >> lane & 1 ? slots[lane] : value;
    pause(AT_WARP);
    return found;
}

template <class To, class From> static inline To bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
}  // namespace mock

static inline void __syncthreads() { mock::pause(mock::AT_BLOCK); }
static inline void __syncwarp() { mock::pause(mock::AT_WARP); }
static inline void __threadfence() {}
static inline unsigned __activemask() { return ~0u; }
template <class T> static T __shfl_sync(unsigned, T x, unsigned lane) { return mock::from_lane(x, lane % 32); }
template <class T> static T __shfl_xor_sync(unsigned, T x, unsigned by) { return mock::from_lane(x, mock::unit % 32 ^ by); }
template <class T> static T __shfl_up_sync(unsigned, T x, unsigned by) { return mock::from_lane(x, mock::unit % 32 - by); }
template <class T> static T __shfl_down_sync(unsigned, T x, unsigned by) { return mock::from_lane(x, mock::unit % 32 + by); }

static inline unsigned __ballot_sync(unsigned, bool vote) {
    static bool votes[32];
    unsigned all = 0;
    votes[mock::unit % 32] = vote;
    __syncwarp();
    for (unsigned lane = 0; lane < 32; lane++) all |= unsigned(votes[lane]) << lane & mock::active;
    __syncwarp();
    return all;
}
static inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
static inline bool __all_sync(unsigned mask, bool vote) { return !__ballot_sync(mask, !vote); }

template <class T> static inline T atomicAdd(const T* at, T value) {
    T old = *at;
    *(volatile T*)at = old + value;
    return old;
}
template <class T> static inline T min(T a, T b) { return a < b || b != b ? a : b; }
template <class T> static inline T max(T a, T b) { return a > b || b != b ? a : b; }
static inline float rsqrt(float x) { return 1 / sqrtf(x); }
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }
static inline float __frcp_rn(float x) { return 1 / x; }
static inline float __fdividef(float a, float b) { return a / b; }
static inline float __uint_as_float(unsigned x) { return mock::bits<float>(x); }
static inline float __int_as_float(int x) { return mock::bits<float>(x); }
static inline unsigned __float_as_uint(float x) { return mock::bits<unsigned>(x); }
static inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
static inline int __popc(unsigned x) { return __builtin_popcount(x); }
static inline int __ffs(int x) { return __builtin_ffs(x); }
static inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
