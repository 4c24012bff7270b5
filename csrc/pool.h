/* A thread pool, in memory that its user owns. Its threads start on first use. */
#ifndef FERRULE_POOL_H
#define FERRULE_POOL_H

#include "ferrule_context.h"

#define FERRULE_POOL_MAX_WORKERS 256
#define FERRULE_POOL_BYTES(workers) (512 * ((workers) + 1))

typedef struct ferrule_pool ferrule_pool;

/* A pool with no threads yet, in FERRULE_POOL_BYTES(workers) bytes of any alignment. */
ferrule_pool *ferrule_pool_init(void *memory, int64_t workers);

/* Covers [0, count) with up to `workers` threads. The caller is worker 0, and does the whole loop
 * itself when the pool is busy with another. All compute in the caller's floating-point mode. */
void ferrule_pool_run(ferrule_pool *pool, int64_t workers, ferrule_task *task, const void *closure,
                      int64_t count);

/* Ends the threads. No loop may be running. */
void ferrule_pool_stop(ferrule_pool *pool);

#endif
