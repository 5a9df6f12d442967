// A plain stand-in for the few calls of cuBLAS that lowburn makes, with the checks that the real one documents.
#include "driver.h"

enum { ALLOC_FAILED = 3, BAD_VALUE = 7, TF32_MATH = 3, FLOATS = 0, FAST_FP16 = 74, FAST_BF16 = 75 };

typedef enum { FP32, TF32, FP16, BF16 } Rounding;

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

static float rounded(float value, Rounding rounding) {
    union { float value; uint32_t bits; } element = {value};
    if (value != value) return value;
    if (rounding == FP16) return (_Float16)value;
    if (rounding == TF32) element.bits = (element.bits + 0x1000) & ~0x1fffu;
    if (rounding == BF16) element.bits = (element.bits + 0x7fff + (element.bits >> 16 & 1)) & ~0xffffu;
    return element.value;
}

// A rounded copy without gaps or transposition.
static float *packed(const float *matrix, bool transposed, u64 rows, u64 columns, u64 pitch, Rounding rounding) {
    float *copy = malloc(sizeof *copy * rows * columns);
    for (u64 column = 0; column < columns; column++)
        for (u64 row = 0; row < rows; row++)
            copy[column * rows + row] = rounded(matrix[transposed ? row * pitch + column : column * pitch + row], rounding);
    return copy;
}

static int multiply(Handle *handle, int transposes_a, int transposes_b, int m, int n, int k, const float *alpha,
                    const float *a, int pitch_a, const float *b, int pitch_b, const float *beta, float *c, int pitch_c,
                    Rounding rounding) {
    ENTER;
    if (!handle->stream || !handle->workspace) return fault(BAD_VALUE, "cuBLAS lacks the stream or a workspace");
    if (!(transposes_a ? is_matrix(a, k, m, pitch_a) : is_matrix(a, m, k, pitch_a)) ||
        !(transposes_b ? is_matrix(b, n, k, pitch_b) : is_matrix(b, k, n, pitch_b)) || !is_matrix(c, m, n, pitch_c))
        return fault(BAD_VALUE, "a matrix of a product of %d x %d x %d is not valid", m, k, n);
    if (count_launch("cublasSgemm") != OK) return ALLOC_FAILED;
    counts.products++;
    if (!computes()) return OK;
    float *left = packed(a, transposes_a, m, k, pitch_a, rounding);
    float *right = packed(b, transposes_b, k, n, pitch_b, rounding);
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

int cublasSgemm_v2(Handle *handle, int transposes_a, int transposes_b, int m, int n, int k, const float *alpha,
                   const float *a, int pitch_a, const float *b, int pitch_b, const float *beta, float *c, int pitch_c) {
    Rounding rounding = handle->math == TF32_MATH && setting("MOCK_ARCHITECTURE", 0) >= 80 ? TF32 : FP32;
    return multiply(handle, transposes_a, transposes_b, m, n, k, alpha, a, pitch_a, b, pitch_b, beta, c, pitch_c, rounding);
}

// The stand-in's only card before Ampere is the GTX 1650, on which the path of tensor cores is several times slower.
int cublasGemmEx(Handle *handle, int transposes_a, int transposes_b, int m, int n, int k, const float *alpha,
                 const float *a, int type_a, int pitch_a, const float *b, int type_b, int pitch_b, const float *beta,
                 float *c, int type_c, int pitch_c, int arithmetic, int algorithm) {
    if (type_a != FLOATS || type_b != FLOATS || type_c != FLOATS || algorithm != -1 ||
        (arithmetic != FAST_FP16 && arithmetic != FAST_BF16))
        return fault(BAD_VALUE, "cublasGemmEx has types that the stand-in does not know");
    if (setting("MOCK_ARCHITECTURE", 0) < 80) return fault(BAD_VALUE, "this card has no tensor cores");
    Rounding rounding = arithmetic == FAST_FP16 ? FP16 : BF16;
    return multiply(handle, transposes_a, transposes_b, m, n, k, alpha, a, pitch_a, b, pitch_b, beta, c, pitch_c, rounding);
}
