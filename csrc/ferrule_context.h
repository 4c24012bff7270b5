/* What generated code is given to reach threads, weights, the heap and outside C. C99. */
#ifndef FERRULE_CONTEXT_H
#define FERRULE_CONTEXT_H

#include <stddef.h>
#include <stdint.h>

#define FERRULE_ARENA_ALIGN 64

/* Does items [begin, end) of a parallel loop. No two calls that overlap in time have the same
 * `worker`, so it can index scratch memory. A task starts no parallel loop of its own. */
typedef void ferrule_task(const void *closure, int64_t begin, int64_t end, int64_t worker);

/* Memory for a tensor whose size depends on data. It starts as zeros, and is kept between runs. */
typedef struct ferrule_block {
    uint8_t *data; /* aligned to FERRULE_ARENA_ALIGN */
    int64_t bytes;
} ferrule_block;

/* Runs that overlap in time must not share `blocks` or `states`. */
typedef struct ferrule_context {
    /* Covers [0, count) exactly once with non-empty ranges, and returns when all are done. */
    void (*parallel_for)(const struct ferrule_context *context, ferrule_task *task,
                         const void *closure, int64_t count);
    int64_t workers;     /* every `worker` handed to a task is below this */
    const void *weights; /* the mapped weight file's data, or NULL when weights are linked */
    ferrule_block *blocks;
    /* Makes a block longer than `bytes`, keeping its contents, or else gives 0. */
    int (*grow)(const struct ferrule_context *context, ferrule_block *block, int64_t bytes);
    void **states; /* what each outside C file has set up */
    /* If not NULL, is called after each kernel with its place in the manifest's steps. */
    void (*trace)(const struct ferrule_context *context, int64_t step, int64_t flops,
                  int64_t bytes);
    void *user; /* for the functions above */
    /* Read only by a model that draws random numbers, which these two decide. For fresh numbers,
     * give each run another `run`. */
    uint64_t seed, run;
} ferrule_context;

#define FERRULE_GROW(block, size) \
    (context->blocks[block].bytes > (size) || context->grow(context, context->blocks + block, size))
#define FERRULE_TRACE(step, flops, bytes) \
    if (context->trace) context->trace(context, step, flops, bytes)

#endif
