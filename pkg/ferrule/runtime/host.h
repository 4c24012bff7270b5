/* The native half of the Python runtime. build_native.py declares the same things to cffi. */
#ifndef FERRULE_HOST_H
#define FERRULE_HOST_H

#include <stdbool.h>

#include "ferrule.h"

/* A result of ferrule_call that no generated library returns. */
#define FERRULE_MISALIGNED (-1)

/* All that stays the same between runs on inputs of the same shapes. */
typedef struct {
    int (*run)(const ferrule_context *, void *, const int64_t *, void *const *);
    ferrule_context context;
    const int64_t *dims;
    int64_t inputs;
    const uint8_t *alignments; /* one for each input */
} ferrule_binding;

/* The totals of one of the manifest's steps. */
typedef struct {
    int64_t calls, nanoseconds, flops, bytes;
} ferrule_tally;

/* A sequence of runs that draw random numbers. Runs that overlap in time may share one. */
typedef struct {
    uint64_t seed, runs;
} ferrule_generator;

/* What a run has to itself. */
typedef struct {
    void *arena;
    ferrule_block *blocks;
    void **states;
    ferrule_tally *tallies; /* NULL unless the run is profiled */
    ferrule_generator *generator; /* NULL unless the model draws random numbers */
} ferrule_workspace;

/* Runs the model, unless an input is misaligned: that is far cheaper to see here than in Python. */
int ferrule_call(const ferrule_binding *binding, const ferrule_workspace *workspace,
                 void *const *tensors);

/* Private memory, in huge pages if it is large, or NULL. */
void *ferrule_arena_new(size_t bytes);
void ferrule_arena_free(void *arena, size_t bytes);

/* Whether the CPU and the kernel both support a target's feature. An unknown one is absent. */
bool ferrule_cpu_has(const char *feature);

#endif
