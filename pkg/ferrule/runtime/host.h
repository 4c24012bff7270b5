/* The native half of the Python runtime. build_native.py declares the same things to cffi. */
#ifndef FERRULE_HOST_H
#define FERRULE_HOST_H

#include <stdbool.h>

#include "ferrule.h"

/* Results of ferrule_call that no generated library returns. */
#define FERRULE_MISALIGNED (-1)
#define FERRULE_STOPPED (-2)

/* The thread on which Python handles signals, as a pthread_t. */
extern unsigned long ferrule_main_thread;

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
    /* A run starts with no block's `bytes`, and raises them within the memory that each has, so
     * that afterwards they say how much it used. */
    ferrule_block *blocks;
    int64_t *capacities, block_count;
    int64_t heap_used, heap_held; /* the sums of those two, after a run */
    void **states;
    ferrule_tally *tallies; /* NULL unless the run is profiled */
    ferrule_generator *generator; /* NULL unless the model draws random numbers */
    /* Is asked, between the kernels of a long run, whether to stop it. That happens only on the main
     * thread, or if there is a `cancel`. */
    bool (*poll)(void *cancel);
    void *cancel;
} ferrule_workspace;

/* Runs the model, unless an input is misaligned: that is far cheaper to see here than in Python. */
int ferrule_call(const ferrule_binding *binding, ferrule_workspace *workspace,
                 void *const *tensors);

/* Private memory, in huge pages if it is large, or NULL. */
void *ferrule_arena_new(size_t bytes);
void ferrule_arena_free(void *arena, size_t bytes);

/* Whether the CPU and the kernel both support a target's feature. An unknown one is absent. */
bool ferrule_cpu_has(const char *feature);

#endif
