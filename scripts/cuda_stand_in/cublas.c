// A plain stand-in for the few calls of cuBLAS that lowburn makes, with the checks that the real one documents.
#include "driver.h"

enum { ALLOC_FAILED = 3, BAD_VALUE = 7, TF32_MATH = 3 };

typedef struct {
    void *stream;
    u64 workspace;
    int math;
} Handle;

int cublasCreate_v2(Handle **handle) {
    ENTER;
    *handle = calloc(1, sizeof **handle);
    return OK;
}

int cublasSetStream_v2(Handle *handle, void *stream) {
    handle->stream = stream;
    handle->workspace = 0;
    return OK;
}

int cublasSetWorkspace_v2(Handle *handle, u64 workspace, size_t size) {
    LOCK;
    if (workspace % 256 || !is_allocated(workspace, size)) return fault(BAD_VALUE, "cuBLAS's workspace is not valid");
    handle->workspace = workspace;
    return OK;
}

int cublasSetMathMode(Handle *handle, int math) {
    handle->math = math;
    return OK;
}

// Whether a column-major matrix lies inside an allocation, with columns that do not overlap.
static bool is_matrix(const float *start, u64 rows, u64 columns, u64 pitch) {
    return rows && columns && pitch >= rows && is_allocated((u64)start, sizeof *start * ((columns - 1) * pitch + rows));
}

// A copy without gaps or transposition. With TF32 its elements keep ten bits of their fractions.
static float *packed(const float *matrix, bool transposed, u64 rows, u64 columns, u64 pitch, bool tf32) {
    union { float value; uint32_t bits; } element;
    float *copy = malloc(sizeof *copy * rows * columns);
    for (u64 column = 0; column < columns; column++)
        for (u64 row = 0; row < rows; row++) {
            element.value = transposed ? matrix[row * pitch + column] : matrix[column * pitch + row];
            if (tf32 && element.value == element.value) element.bits = (element.bits + 0x1000) & ~0x1fffu;
            copy[column * rows + row] = element.value;
        }
    return copy;
}

int cublasSgemm_v2(Handle *handle, int transposes_a, int transposes_b, int m, int n, int k, const float *alpha,
                   const float *a, int pitch_a, const float *b, int pitch_b, const float *beta, float *c, int pitch_c) {
    ENTER;
    if (!handle->stream || !handle->workspace) return fault(BAD_VALUE, "cuBLAS lacks the stream or a workspace");
    if (!(transposes_a ? is_matrix(a, k, m, pitch_a) : is_matrix(a, m, k, pitch_a)) ||
        !(transposes_b ? is_matrix(b, n, k, pitch_b) : is_matrix(b, k, n, pitch_b)) || !is_matrix(c, m, n, pitch_c))
        return fault(BAD_VALUE, "a matrix of a product of %d x %d x %d is not valid", m, k, n);
    if (count_launch("cublasSgemm") != OK) return ALLOC_FAILED;
    counts.products++;
    if (!computes()) return OK;
    bool tf32 = handle->math == TF32_MATH && setting("MOCK_ARCHITECTURE", 0) >= 80;
    float *left = packed(a, transposes_a, m, k, pitch_a, tf32), *right = packed(b, transposes_b, k, n, pitch_b, tf32);
    for (u64 column = 0; column < n; column++) {
        float *restrict sums = c + column * pitch_c;
        for (u64 row = 0; row < m; row++) sums[row] = *beta == 0 ? 0 : *beta * sums[row];
        for (u64 term = 0; term < k; term++) {
            float factor = *alpha * right[column * k + term];
            for (u64 row = 0; row < m; row++) sums[row] += left[term * m + row] * factor;
        }
    }
    free(left);
    free(right);
    return OK;
}
