// What the parts of the stand-in driver share. Device memory is host memory, and every stream runs at once, in order.
// Only the calls that lowburn should make exist, and CUDA 11.7 has them all. run.py lists the settings.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    UNSUPPORTED_PTX = 222,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    OUT_OF_RESOURCES = 701,
    NOT_SUPPORTED = 801,
};

typedef unsigned long long u64;
#define MIB (1ull << 20)
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// What has happened since the last step of the run ended.
typedef struct {
    u64 kernels, launches, products, allocations, refusals, waits, uploads, downloads, moves, moved;
} Counts;

// The most that the process has needed.
typedef struct {
    u64 held, pinned;
    int registers, stack, spills;
} Peaks;

extern Counts counts;
extern Peaks peaks;
extern pthread_mutex_t mutex;
extern __thread void *current_context;
// As on a card, a fault inside a kernel fails every later call.
extern int poisoned;

long setting(const char *name, long otherwise);
// Prints what a card would refuse, counts it, and returns `code`.
int fault(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Prints the counts if the run has ended a step, and returns the number of the step that is under way.
long current_step(void);
// Whether the setting called `name` refuses this request, which it does to `tries` in a row.
bool is_refused(const char *name, long request, long request_in_step, int tries);
// Whether `size` bytes from `address` lie in one allocation.
bool is_allocated(u64 address, u64 size);
// Whether values are computed. Even without MOCK_COMPUTE they are until the second launch, for the tests of the card.
bool computes(void);
// Counts a launch. Returns OUT_OF_MEMORY if it is the one to refuse.
int count_launch(const char *name);
// Tells nvidia_smi.py.
void publish_memory(u64 held);

static inline void unlock(int *unused) { pthread_mutex_unlock(&mutex); }
#define LOCK __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
#define ENTER                      \
    LOCK;                          \
    if (poisoned) return poisoned; \
    if (!current_context) return fault(INVALID_CONTEXT, "%s without a context", __func__)
