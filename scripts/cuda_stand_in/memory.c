// Allocations and copies. There is no pool: a program that asks for one fails to find the call.
#include "driver.h"

#include <sys/mman.h>

#define PAGE 4096ull

typedef struct {
    u64 start, size;
} Block;

static Block blocks[1 << 16];
static int live;
static u64 held, pinned;

// Large allocations take whole pages of 2 MiB.
static u64 cost(u64 size) { return size < MIB ? size : ROUND_UP(size, 2 * MIB); }

static u64 room(void) { return (setting("MOCK_MEMORY", 0) - setting("MOCK_TAKEN", 0)) * MIB - held; }

static Block *find(u64 address, u64 size) {
    for (Block *block = blocks; block < blocks + live; block++)
        if (address >= block->start && address + size <= block->start + block->size) return block;
    return NULL;
}

bool is_allocated(u64 address, u64 size) { return find(address, size) != NULL; }

static bool refuses(u64 size) {
    static long requests, requests_in_step, step;
    if (step != current_step()) requests_in_step = 0;
    step = current_step();
    // CubeCL asks twice before it gives up.
    bool chosen = is_refused("MOCK_REFUSE", ++requests, ++requests_in_step, 2);
    return chosen || cost(size) > room() || size > setting("MOCK_LARGEST", 1 << 20) * MIB;
}

// A block ends at a page that cannot be touched, and starts as NaN.
int cuMemAlloc_v2(u64 *address, size_t bytes) {
    ENTER;
    u64 size = ROUND_UP(bytes, 512), pages = ROUND_UP(size, PAGE);
    if (!size) return INVALID_VALUE;
    if (refuses(size)) return OUT_OF_MEMORY;
    char *map = mmap(NULL, pages + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(map + PAGE, pages, PROT_READ | PROT_WRITE);
    *address = (u64)map + PAGE + pages - size;
    if (setting("MOCK_COMPUTE", 1)) memset((void *)*address, 0xff, size);
    blocks[live++] = (Block){*address, size};
    counts.allocations++;
    held += cost(size);
    peaks.held = MAX(peaks.held, held);
    publish_memory(held);
    return OK;
}

int cuMemFree_v2(u64 address) {
    ENTER;
    Block *block = find(address, 1);
    if (!block || block->start != address) return fault(INVALID_VALUE, "%llx was freed, and is no allocation", address);
    u64 pages = ROUND_UP(block->size, PAGE);
    munmap((void *)(address + block->size - pages - PAGE), pages + 2 * PAGE);
    held -= cost(block->size);
    *block = blocks[--live];
    publish_memory(held);
    return OK;
}

int cuDeviceTotalMem_v2(size_t *bytes, int card) {
    *bytes = setting("MOCK_MEMORY", 0) * MIB;
    return OK;
}

int cuMemGetInfo_v2(size_t *left, size_t *all) {
    ENTER;
    *left = room();
    return cuDeviceTotalMem_v2(all, 0);
}

// Pinned memory is resident from the start. The page before it holds its size.
int cuMemAllocHost_v2(void **start, size_t size) {
    ENTER;
    u64 *map = mmap(NULL, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    *map = size;
    *start = (char *)map + PAGE;
    pinned += size;
    peaks.pinned = MAX(peaks.pinned, pinned);
    return OK;
}

int cuMemFreeHost(char *start) {
    LOCK;
    u64 size = *(u64 *)(start - PAGE);
    pinned -= size;
    return munmap(start - PAGE, size + PAGE);
}

static int overrun(u64 size) { return fault(INVALID_VALUE, "a copy of %llu bytes leaves its allocation", size); }

int cuMemcpyHtoDAsync_v2(u64 to, const void *from, size_t size, void *stream) {
    ENTER;
    current_step();
    counts.uploads++;
    if (!find(to, size)) return overrun(size);
    if (setting("MOCK_COMPUTE", 1) || (computes() && size < PAGE)) memcpy((void *)to, from, size);
    return OK;
}

int cuMemcpyDtoHAsync_v2(void *to, u64 from, size_t size, void *stream) {
    ENTER;
    counts.downloads++;
    if (!find(from, size)) return overrun(size);
    if (computes()) memcpy(to, (void *)from, size);
    else memset(to, 0, size);
    return OK;
}

int cuMemcpyDtoDAsync_v2(u64 to, u64 from, size_t size, void *stream) {
    ENTER;
    counts.moves++;
    counts.moved += size;
    if (!find(to, size) || !find(from, size)) return overrun(size);
    if (to < from + size && from < to + size) return fault(INVALID_VALUE, "a copy of %zu bytes overlaps itself", size);
    if (computes()) memcpy((void *)to, (void *)from, size);
    return OK;
}

// CUDA_MEMCPY2D, and one of its halves.
typedef struct {
    size_t x, y;
    enum { ON_HOST = 1, ON_CARD } place;
    char *host;
    u64 device, array;
    size_t pitch;
} Side;

typedef struct {
    Side from, to;
    size_t width, height;
} Rows;

int cuMemcpy2DAsync_v2(const Rows *rows, void *stream) {
    const Side *from = &rows->from, *to = &rows->to;
    if (rows->width > from->pitch || rows->width > to->pitch) return fault(INVALID_VALUE, "a row passes its pitch");
    int error = OK;
    for (u64 y = 0; y < rows->height && !error; y++)
        error = to->place == ON_CARD
                    ? cuMemcpyHtoDAsync_v2(to->device + y * to->pitch, from->host + y * from->pitch, rows->width, stream)
                    : cuMemcpyDtoHAsync_v2(to->host + y * to->pitch, from->device + y * from->pitch, rows->width, stream);
    return error;
}
