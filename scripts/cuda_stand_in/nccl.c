// A plain stand-in for the few calls of NCCL that lowburn makes, between the processes of one machine. They meet in
// shared memory, and each call ends before it returns. Calls that differ between processes, which would hang real
// cards, are faults.
#include "driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, FLOAT32 = 7, SUM = 0 };
enum { MOST_RANKS = 8, MOST_FLOATS = 1 << 22 };

typedef struct { char name[128]; } UniqueId;
typedef struct { bool sums; int root; size_t count; } Call;

typedef struct {
    _Atomic u64 arrivals;
    char cards[MOST_RANKS][16];
    Call calls[MOST_RANKS];
    float values[MOST_RANKS][MOST_FLOATS];
} Board;

typedef struct {
    Board *board;
    int rank, size;
    u64 rounds;
} Communicator;

int cuDeviceGetUuid_v2(char *uuid, int card);
static u64 sums, spreads;

static void wait_for_all(Communicator *group) {
    group->board->arrivals++;
    group->rounds++;
    while (group->board->arrivals < group->rounds * group->size) usleep(200);
}

static void report(void) { fprintf(stderr, "mock: nccl sums=%llu spreads=%llu\n", sums, spreads); }

const char *ncclGetErrorString(int status) { return status == INVALID_USAGE ? "invalid usage" : "invalid argument"; }

int ncclGetUniqueId(UniqueId *id) {
    snprintf(id->name, sizeof id->name, "/mock-nccl-%d-%ld", getpid(), (long)time(NULL));
    return OK;
}

int ncclCommInitRank(Communicator **made, int size, UniqueId id, int rank) {
    ENTER;
    if (size > MOST_RANKS || rank < 0 || rank >= size) return fault(INVALID_ARGUMENT, "rank %d of %d", rank, size);
    int file = shm_open(id.name, O_CREAT | O_RDWR, 0600);
    if (file < 0 || ftruncate(file, sizeof(Board))) return SYSTEM_ERROR;
    Communicator *group = *made = malloc(sizeof *group);
    *group = (Communicator){mmap(NULL, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), rank, size};
    close(file);
    cuDeviceGetUuid_v2(group->board->cards[rank], 0);
    wait_for_all(group);
    shm_unlink(id.name);
    for (int other = 0; other < size; other++)
        if (other != rank && !memcmp(group->board->cards[other], group->board->cards[rank], 16))
            return fault(INVALID_USAGE, "ranks %d and %d have the same card", rank, other);
    atexit(report);
    return OK;
}

static int run(Call call, const float *sent, float *received, int type, Communicator *group, void *stream) {
    ENTER;
    size_t bytes = call.count * sizeof *sent;
    if (!stream || type != FLOAT32 || call.root < 0 || call.root >= group->size || call.count > MOST_FLOATS)
        return fault(INVALID_ARGUMENT, "a call of NCCL has a wrong stream, type, root or count");
    if (!is_allocated((u64)sent, bytes) || !is_allocated((u64)received, bytes))
        return fault(INVALID_ARGUMENT, "a buffer of %zu bytes for NCCL is not valid", bytes);
    Board *board = group->board;
    board->calls[group->rank] = call;
    memcpy(board->values[group->rank], sent, bytes);
    wait_for_all(group);
    Call first = board->calls[0];
    int status = first.sums == call.sums && first.root == call.root && first.count == call.count
                     ? OK
                     : fault(INVALID_USAGE, "rank %d makes another call of NCCL than rank 0", group->rank);
    if (!call.sums || group->rank == call.root) memcpy(received, board->values[call.root], bytes);
    for (int other = 0; other < group->size; other++)
        if (call.sums && group->rank == call.root && other != call.root)
            for (size_t at = 0; at < call.count; at++) received[at] += board->values[other][at];
    wait_for_all(group);
    *(call.sums ? &sums : &spreads) += 1;
    return status;
}

int ncclReduce(const float *sent, float *received, size_t count, int type, int op, int root, Communicator *group,
               void *stream) {
    if (op != SUM) return fault(INVALID_ARGUMENT, "NCCL is asked for op %d", op);
    return run((Call){true, root, count}, sent, received, type, group, stream);
}

int ncclBroadcast(const float *sent, float *received, size_t count, int type, int root, Communicator *group,
                  void *stream) {
    return run((Call){false, root, count}, sent, received, type, group, stream);
}
