/* The contract between a generated library and whatever runs it. C99. A program that knows its
 * model has an easier time with the header that `ferrule compile --header` writes. */
#ifndef FERRULE_H
#define FERRULE_H

#include "ferrule_library.h"

#if defined(__GNUC__)
#define FERRULE_EXPORT __attribute__((visibility("default")))
#define FERRULE_HIDDEN __attribute__((visibility("hidden")))
#else
#define FERRULE_EXPORT
#define FERRULE_HIDDEN
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Linked weights: read-only and page-aligned. */
extern FERRULE_HIDDEN const unsigned char ferrule_weights[];

/* A generated library defines the functions below. `dims` has one value for each symbol of its
 * manifest. A result k above 0 means the manifest's k-th error, counting from 1, and one below 0
 * is listed in ferrule_library.h. */

/* What a result means. */
FERRULE_EXPORT const char *ferrule_error(int code);

/* Checks the CPU, and repacks the weights if its code needs that. The first run does so otherwise. */
FERRULE_EXPORT int ferrule_prepare(const ferrule_context *context);

/* Checks `dims`. Sets sizes[0] to the arena's bytes, then every dimension of every output
 * whose shape does not depend on data. */
FERRULE_EXPORT int ferrule_plan(const int64_t *dims, int64_t workers, int64_t *sizes);

/* `tensors` holds the inputs and then the outputs, C-contiguous and aligned to their elements.
 * For an output whose shape depends on data, it holds a pointer and then an int64_t for each axis,
 * which the run sets to its elements, valid until the arena is next used, and to its shape.
 * The arena is aligned to FERRULE_ARENA_ALIGN, and its contents on entry are arbitrary.
 * A context that is NULL or all zeros runs on the caller's thread. If the model needs more of it,
 * the result says what. */
FERRULE_EXPORT int ferrule_run(const ferrule_context *context, void *arena, const int64_t *dims,
                               void *const *tensors);

/* Needed only if the manifest has states. A set-up that fails leaves nothing to tear down. */
FERRULE_EXPORT int ferrule_setup(void **states);
FERRULE_EXPORT void ferrule_teardown(void **states);

/* The data of the manifest's parameter with this id, or NULL if there is none. */
FERRULE_EXPORT const void *ferrule_parameter(const ferrule_context *context, int64_t id);

#ifdef __cplusplus
}
#endif

#endif
