/* What the header of one model calls in its library. The names are those that exported C defines,
 * so that one text serves for the typed functions of both. C99. */
#ifndef FERRULE_LIBRARY_H
#define FERRULE_LIBRARY_H

#include "ferrule_context.h"

/* Results that any library may give, besides the codes of its model. */
enum {
    FERRULE_WRONG_CPU = -101,
    FERRULE_NO_MEMORY = -102,
    FERRULE_NULL_ARGUMENT = -103,
    FERRULE_NEEDS_WEIGHTS = -104,
    FERRULE_NEEDS_BLOCKS = -105,
    FERRULE_NEEDS_STATES = -106
};

struct ferrule_pool;

typedef struct ferrule_library {
    int (*plan_model)(const ferrule_context *context, const int64_t *dims, int64_t *sizes);
    int (*run_model)(const ferrule_context *context, void *arena, const int64_t *dims,
                     void *const *tensors);
    const char *(*fault_text)(int code);
    int (*setup)(void **states);
    void (*teardown)(void **states);
    struct ferrule_pool *(*pool_init)(void *memory, int64_t workers);
    void (*pool_run)(struct ferrule_pool *pool, int64_t workers, ferrule_task *task,
                     const void *closure, int64_t count);
    void (*pool_stop)(struct ferrule_pool *pool);
} ferrule_library;

#endif
