// The card, its context, streams and events, and the counts that are printed.
#include "driver.h"

#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

Counts counts;
Peaks peaks;
pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
__thread void *current_context;
int poisoned;
static int faults;

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? atol(text) : otherwise;
}

int fault(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("mock: FAULT ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    faults++;
    return code;
}

static void print_counts(const char *label) {
    fprintf(stderr,
            "mock: %s kernels=%llu launches=%llu products=%llu allocations=%llu refusals=%llu waits=%llu uploads=%llu "
            "downloads=%llu moves=%llu moved_mib=%llu\n",
            label, counts.kernels, counts.launches, counts.products, counts.allocations, counts.refusals, counts.waits,
            counts.uploads, counts.downloads, counts.moves, counts.moved / MIB);
    counts = (Counts){0};
}

static void print_peaks(void) {
    fprintf(stderr, "mock: end faults=%d held_mib=%llu pinned_mib=%llu registers=%d stack=%d spills=%d\n", faults,
            ROUND_UP(peaks.held, MIB) / MIB, peaks.pinned / MIB, peaks.registers, peaks.stack, peaks.spills);
    publish_memory(0);
}

long current_step(void) {
    static long step = 1;
    static off_t seen;
    const char *log = getenv("MOCK_STEPS");
    struct stat file;
    if (log && stat(log, &file) == 0 && file.st_size != seen) {
        seen = file.st_size;
        step++;
        print_counts("step");
        if (step - 1 == setting("MOCK_STOP", 0)) {
            print_peaks();
            _exit(0);
        }
    }
    return step;
}

bool is_refused(const char *name, long request, long request_in_step, int tries) {
    long first = setting(name, 0), sweep = setting("MOCK_SWEEP", 0), step = current_step();
    if (!first || (sweep && step == 1)) return false;
    long past = sweep ? request_in_step - first - (step - 2) * sweep : request - first;
    counts.refusals += past == 0;
    return past >= 0 && past < tries;
}

void publish_memory(u64 held) {
    static u64 published;
    const char *path = getenv("MOCK_STATUS");
    if (!path || held / MIB == published) return;
    FILE *file = fopen(path, "w");
    fprintf(file, "%llu\n", published = held / MIB);
    fclose(file);
}

static void report(void) {
    current_step();
    print_counts("rest");
    print_peaks();
}

int cuInit(unsigned flags) {
    LOCK;
    static bool started;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return NO_DEVICE;
    if (!started) atexit(report);
    started = true;
    return OK;
}

int cuDriverGetVersion(int *version) {
    *version = setting("MOCK_DRIVER", 0);
    return OK;
}

// Drivers before 12.2 load all of a library's kernels at once, unless they are told not to.
int cuModuleGetLoadingMode(int *mode) {
    enum { EAGER = 1, LAZY };
    const char *asked = getenv("CUDA_MODULE_LOADING");
    *mode = (asked ? strcmp(asked, "LAZY") == 0 : setting("MOCK_DRIVER", 0) >= 12020) ? LAZY : EAGER;
    return OK;
}

int cuDeviceGetCount(int *cards) {
    *cards = 1;
    return OK;
}

// Each process has a card of its own, unless they are given one serial number.
int cuDeviceGetUuid_v2(char *uuid, int card) {
    long serial[2] = {setting("MOCK_SERIAL", getpid()), card};
    memcpy(uuid, serial, sizeof serial);
    return OK;
}

int cuDeviceGet(int *card, int index) {
    *card = index;
    return index == 0 ? OK : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int size, int card) {
    snprintf(name, size, "%s", getenv("MOCK_NAME"));
    return OK;
}

int cuDeviceGetPCIBusId(char *id, int size, int card) {
    snprintf(id, size, "0000:01:00.0");
    return OK;
}

int cuDeviceGetAttribute(int *value, int name, int card) {
    switch (name) {
    case 1: case 2: case 3: *value = 1024; break;  // A block's threads, in all and along x and y.
    case 4: *value = 64; break;                    // Along z.
    case 5: *value = INT32_MAX; break;             // A grid's blocks along x.
    case 6: case 7: *value = 65535; break;         // Along y and z.
    case 8: *value = 48 << 10; break;              // A block's shared memory, unless it asks for more.
    case 10: *value = 32; break;                   // A warp's threads.
    case 16: *value = setting("MOCK_PROCESSORS", 0); break;
    case 39: *value = setting("MOCK_THREADS", 0); break;
    case 75: *value = setting("MOCK_ARCHITECTURE", 0) / 10; break;
    case 76: *value = setting("MOCK_ARCHITECTURE", 0) % 10; break;
    case 97: *value = setting("MOCK_SHARED", 0); break;
    default: return fault(INVALID_VALUE, "attribute %d is not in the stand-in", name);
    }
    return OK;
}

int cuDevicePrimaryCtxRetain(void **context, int card) {
    *context = &mutex;
    return OK;
}

int cuCtxSetCurrent(void *context) {
    current_context = context;
    return OK;
}

int cuCtxGetCurrent(void **context) {
    *context = current_context;
    return OK;
}

static int create(void **handle) {
    ENTER;
    *handle = malloc(1);
    return OK;
}

static int destroy(void *handle) {
    free(handle);
    return OK;
}

static int wait_for_card(void) {
    LOCK;
    counts.waits++;
    return poisoned;
}

int cuStreamCreate(void **stream, unsigned flags) { return create(stream); }
int cuStreamDestroy_v2(void *stream) { return destroy(stream); }
int cuStreamSynchronize(void *stream) { return wait_for_card(); }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return OK; }
int cuEventCreate(void **event, unsigned flags) { return create(event); }
int cuEventDestroy_v2(void *event) { return destroy(event); }
int cuEventRecord(void *event, void *stream) { return OK; }
int cuEventSynchronize(void *event) { return wait_for_card(); }

int cuGetErrorString(int code, const char **text) {
    *text = code == OUT_OF_MEMORY ? "out of memory" : "an error";
    return OK;
}

int cuGetErrorName(int code, const char **text) { return cuGetErrorString(code, text); }
