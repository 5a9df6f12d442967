// Stands in front of the real NVRTC, under its name. It keeps each kernel's source, PTX and log in MOCK_KERNELS, so that
// a kernel is compiled once. The image that it hands on is a line that tells the driver which kernel it is.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((int (*)())dlsym(real_library(), #name))

typedef struct {
    char *source, *log, key[64];
    int architecture, has_cubin;
} Program;

static void *real_library(void) {
    dlopen(getenv("MOCK_NVRTC_BUILTINS"), RTLD_NOW);
    return dlopen(getenv("MOCK_NVRTC"), RTLD_NOW);
}

int nvrtcVersion(int *major, int *minor) { return REAL(nvrtcVersion)(major, minor); }
int nvrtcGetNumSupportedArchs(int *count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
int nvrtcGetSupportedArchs(int *architectures) { return REAL(nvrtcGetSupportedArchs)(architectures); }

// As cuDriverGetVersion spells it.
static int version(void) {
    int major, minor;
    nvrtcVersion(&major, &minor);
    return 1000 * major + 10 * minor;
}

// FNV-1a.
static unsigned long long hash(unsigned long long state, const char *text) {
    while (*text) state = (state ^ *text++) * 0x100000001b3;
    return state;
}

static char *path_of(const char *key, const char *ending) {
    char *path;
    asprintf(&path, "%s/%s.%s", getenv("MOCK_KERNELS"), key, ending);
    return path;
}

static void save(const char *key, const char *ending, const char *text) {
    char *path = path_of(key, ending), *draft;
    asprintf(&draft, "%s.%d", path, getpid());
    FILE *file = fopen(draft, "w");
    fputs(text, file);
    fclose(file);
    rename(draft, path);
}

static char *result(void *program, int (*get_size)(), int (*get)()) {
    size_t size = 0;
    get_size(program, &size);
    char *text = calloc(size + 1, 1);
    get(program, text);
    return text;
}

static int compile(Program *program, int count, const char **given) {
    const char *options[count + 2];
    memcpy(options, given, count * sizeof *options);
    options[count++] = "--ptxas-options=-v";
    // From 12.9 on, NVRTC would ask the driver for its cache, through tables that are not documented.
    if (version() >= 12090) options[count++] = "--no-cache";
    void *real;
    REAL(nvrtcCreateProgram)(&real, program->source, NULL, 0, NULL, NULL);
    int error = REAL(nvrtcCompileProgram)(real, count, options);
    program->log = result(real, REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog));
    if (error) {
        fprintf(stderr, "mock: FAULT NVRTC refused %s: %.300s\n", program->key, program->log);
    } else {
        save(program->key, "log", program->log);
        save(program->key, "ptx", result(real, REAL(nvrtcGetPTXSize), REAL(nvrtcGetPTX)));
    }
    REAL(nvrtcDestroyProgram)(&real);
    return error;
}

int nvrtcCompileProgram(Program *program, int count, const char **options) {
    unsigned long long of_options = version();
    for (int index = 0; index < count; index++) {
        of_options = hash(of_options, options[index]);
        program->has_cubin |= sscanf(options[index], "--gpu-architecture=sm_%d", &program->architecture) == 1;
        sscanf(options[index], "--gpu-architecture=compute_%d", &program->architecture);
    }
    int length = sprintf(program->key, "%016llx", hash(0xcbf29ce484222325, program->source));
    if (access(path_of(program->key, "cu"), R_OK) != 0) save(program->key, "cu", program->source);
    sprintf(program->key + length, "-%016llx", of_options);
    if (getenv("MOCK_TRACE")) fprintf(stderr, "mock: compile %s\n", program->key);
    return access(path_of(program->key, "ptx"), R_OK) == 0 ? 0 : compile(program, count, options);
}

int nvrtcCreateProgram(Program **program, const char *source) {
    *program = calloc(1, sizeof **program);
    (*program)->source = strdup(source);
    (*program)->log = "";
    return 0;
}

int nvrtcDestroyProgram(Program **program) {
    free((*program)->source);
    free(*program);
    return 0;
}

enum { IMAGE_SIZE = 96 };

static int write_image(const Program *program, const char *kind, char *image) {
    snprintf(memset(image, 0, IMAGE_SIZE), IMAGE_SIZE, "mock %s %s %d %d", program->key, kind, program->architecture,
             version());
    return 0;
}

static int give_size(size_t *size, size_t value) {
    *size = value;
    return 0;
}

int nvrtcGetCUBINSize(Program *program, size_t *size) { return give_size(size, program->has_cubin ? IMAGE_SIZE : 0); }
int nvrtcGetCUBIN(Program *program, char *image) { return program->has_cubin && write_image(program, "cubin", image); }
int nvrtcGetPTXSize(Program *program, size_t *size) { return give_size(size, IMAGE_SIZE); }
int nvrtcGetPTX(Program *program, char *image) { return write_image(program, "ptx", image); }
int nvrtcGetProgramLogSize(Program *program, size_t *size) { return give_size(size, strlen(program->log) + 1); }
int nvrtcGetProgramLog(Program *program, char *log) { return !strcpy(log, program->log); }
