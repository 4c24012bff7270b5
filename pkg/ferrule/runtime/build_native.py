"""Writes the C source of `ferrule.runtime._native` to the path given. The build runs this.

Parsing the declarations now means that loading a model needs no C parser.
"""

import sys

import cffi

DECLARATIONS = """
typedef void ferrule_task(const void *, int64_t, int64_t, int64_t);
typedef struct { uint8_t *data; int64_t bytes; } ferrule_block;
typedef struct ferrule_context {
    void (*parallel_for)(const struct ferrule_context *, ferrule_task *, const void *, int64_t);
    int64_t workers;
    const void *weights;
    ...;
} ferrule_context;

#define FERRULE_POOL_MAX_WORKERS ...
void ferrule_pool_parallel_for(const ferrule_context *, ferrule_task *, const void *, int64_t);

#define FERRULE_MISALIGNED ...
#define FERRULE_STOPPED ...
extern unsigned long ferrule_main_thread;
extern "Python" bool ferrule_poll(void *);
typedef struct {
    int (*run)(const ferrule_context *, void *, const int64_t *, void *const *);
    ferrule_context context;
    const int64_t *dims;
    int64_t inputs;
    const uint8_t *alignments;
} ferrule_binding;
typedef struct { int64_t calls, nanoseconds, flops, bytes; } ferrule_tally;
typedef struct { uint64_t seed, runs; } ferrule_generator;
typedef struct {
    void *arena;
    ferrule_block *blocks;
    int64_t *capacities, block_count, heap_used, heap_held;
    void **states;
    ferrule_tally *tallies;
    ferrule_generator *generator;
    bool (*poll)(void *);
    void *cancel;
} ferrule_workspace;
int ferrule_call(const ferrule_binding *, ferrule_workspace *, void *const *);
void *ferrule_arena_new(size_t);
void ferrule_arena_free(void *, size_t);
bool ferrule_cpu_has(const char *);

#define RTLD_NOW ...
void *dlopen(const char *, int);
void *dlsym(void *, const char *);
int dlclose(void *);
char *dlerror(void);
"""

INCLUDES = """
#include <dlfcn.h>
#include "host.h"
#include "shared_pool.h"
"""

if __name__ == "__main__":
    builder = cffi.FFI()
    builder.cdef(DECLARATIONS)
    builder.set_source("ferrule.runtime._native", INCLUDES)
    builder.emit_c_code(sys.argv[1])
