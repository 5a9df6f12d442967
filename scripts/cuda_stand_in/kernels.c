// Loads the images that came through nvrtc.c, checks each launch, and runs the kernel's source on the host.
#include "driver.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

// What a thread's stack may take before the driver enlarges the context, which lowburn's plans do not allow for.
#define LARGEST_STACK 1024

typedef struct {
    // `stem` is the path of its files without their endings. `parameters` has a `p` for each one that is a pointer.
    char name[256], stem[1024], parameters[256];
    int registers, stack, spills, threads, shared;
    void (*run)(const unsigned *geometry, void **arguments);
} Kernel;

static Kernel *running;
static long launches;

bool computes(void) { return launches < 2 || setting("MOCK_COMPUTE", 1); }

int count_launch(const char *name) {
    static long requests, requests_in_step, step;
    if (step != current_step()) requests_in_step = 0;
    step = current_step();
    if (is_refused("MOCK_REFUSE_LAUNCH", ++requests, ++requests_in_step, 1)) return OUT_OF_MEMORY;
    counts.launches++;
    if (setting("MOCK_TRACE", 0)) fprintf(stderr, "mock: launch %s\n", name);
    return OK;
}

// The file of `kernel` with this ending, which kernel.py makes if it does not exist yet.
static const char *made(const Kernel *kernel, const char *ending) {
    static char path[1100];
    char command[4096];
    snprintf(path, sizeof path, "%s.%s", kernel->stem, ending);
    snprintf(command, sizeof command, "python3 -S \"$MOCK_HOME/kernel.py\" \"$MOCK_KERNELS/%s\"", strrchr(path, '/') + 1);
    if (access(path, R_OK) != 0 && system(command) != 0) fault(NOT_SUPPORTED, "kernel.py could not make %s", path);
    return path;
}

// Machine code runs on its own generation of cards, under its own major version or a later one.
static int check_target(const char *kind, int architecture, int version) {
    int card = setting("MOCK_ARCHITECTURE", 0), driver = setting("MOCK_DRIVER", 0);
    bool is_ptx = strcmp(kind, "ptx") == 0;
    if (architecture > card || (!is_ptx && architecture / 10 != card / 10))
        return fault(NO_BINARY_FOR_GPU, "%s for sm_%d on a card of sm_%d", kind, architecture, card);
    if (is_ptx ? version > driver : version / 1000 > driver / 1000)
        return fault(is_ptx ? UNSUPPORTED_PTX : INVALID_IMAGE, "%s of CUDA %d on a driver of %d", kind, version, driver);
    return OK;
}

int cuModuleLoadData(Kernel **module, const char *image) {
    ENTER;
    char key[64], kind[8];
    int architecture, version;
    if (sscanf(image, "mock %63s %7s %d %d", key, kind, &architecture, &version) != 4)
        return fault(INVALID_IMAGE, "an image that did not come through nvrtc.c");
    int error = check_target(kind, architecture, version);
    if (error) return error;
    Kernel *kernel = *module = calloc(1, sizeof *kernel);
    snprintf(kernel->stem, sizeof kernel->stem, "%s/%s", getenv("MOCK_KERNELS"), key);
    FILE *facts = fopen(made(kernel, "facts"), "r");
    if (!facts || fscanf(facts, "%255s %255s %d %d %d %d", kernel->name, kernel->parameters, &kernel->registers,
                         &kernel->stack, &kernel->spills, &kernel->threads) != 6)
        return INVALID_IMAGE;
    fclose(facts);
    if (kernel->stack > LARGEST_STACK) fault(OK, "%s needs a stack of %d bytes", kernel->name, kernel->stack);
    kernel->shared = 48 << 10;
    counts.kernels++;
    peaks.registers = MAX(peaks.registers, kernel->registers);
    peaks.stack = MAX(peaks.stack, kernel->stack);
    peaks.spills = MAX(peaks.spills, kernel->spills);
    // From here on the files are named by the source alone, so that all cards share what is built for the host.
    *strrchr(kernel->stem, '-') = '\0';
    return OK;
}

int cuModuleGetFunction(Kernel **function, Kernel *module, const char *name) {
    *function = module;
    return strcmp(name, module->name) == 0 ? OK : NOT_FOUND;
}

int cuFuncSetAttribute(Kernel *kernel, int name, int value) {
    enum { MAX_DYNAMIC_SHARED_SIZE = 8 };
    if (name != MAX_DYNAMIC_SHARED_SIZE) return OK;
    if (value > setting("MOCK_SHARED", 0)) return fault(INVALID_VALUE, "%s wants %d shared bytes", kernel->name, value);
    kernel->shared = value;
    return OK;
}

static void crashed(int signal, siginfo_t *info, void *unused) {
    const char *what = signal == SIGSEGV ? "illegal address" : "misaligned address or trap";
    fault(ILLEGAL_ADDRESS, "%s %p in %s (%s.cu)", what, info->si_addr, running->name, running->stem);
    _exit(99);
}

static int execute(Kernel *kernel, const unsigned *geometry, void **arguments) {
    if (!kernel->run) {
        void *library = dlopen(made(kernel, "so"), RTLD_NOW);
        if (!library) return fault(NOT_SUPPORTED, "host.h cannot run %s: %s", kernel->name, dlerror());
        kernel->run = dlsym(library, "mock_run");
    }
    struct sigaction action = {.sa_sigaction = crashed, .sa_flags = SA_SIGINFO}, on_segv, on_ill;
    running = kernel;
    sigaction(SIGSEGV, &action, &on_segv);
    sigaction(SIGILL, &action, &on_ill);
    kernel->run(geometry, arguments);
    sigaction(SIGSEGV, &on_segv, NULL);
    sigaction(SIGILL, &on_ill, NULL);
    return OK;
}

int cuLaunchKernel(Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y, unsigned z,
                   unsigned shared, void *stream, void **arguments, void **extra) {
    ENTER;
    const char *name = kernel->name;
    u64 threads = (u64)x * y * z;
    if (!grid_x || !grid_y || !grid_z || grid_x > INT32_MAX || grid_y > 65535 || grid_z > 65535)
        return fault(INVALID_VALUE, "%s: a grid of %u x %u x %u", name, grid_x, grid_y, grid_z);
    if (!threads || threads > kernel->threads || z > 64)
        return fault(INVALID_VALUE, "%s: a block of %u x %u x %u", name, x, y, z);
    if (shared > kernel->shared) return fault(INVALID_VALUE, "%s: %u bytes of shared memory", name, shared);
    if (ROUND_UP(threads, 32) * ROUND_UP(kernel->registers, 8) > 65536)
        return fault(OUT_OF_RESOURCES, "%s: too many registers", name);
    for (int index = 0; kernel->parameters[index]; index++) {
        u64 address = kernel->parameters[index] == 'p' ? *(u64 *)arguments[index] : 0;
        if (address && !is_allocated(address, 0))
            return poisoned = fault(ILLEGAL_ADDRESS, "%s: argument %d is in no allocation", name, index);
    }
    if (count_launch(name) != OK) return OUT_OF_MEMORY;
    launches++;
    return computes() ? execute(kernel, (unsigned[]){grid_x, grid_y, grid_z, x, y, z, shared}, arguments) : OK;
}
