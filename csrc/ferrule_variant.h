/* A model's code for one target, as it describes itself to library.c. */
#ifndef FERRULE_VARIANT_H
#define FERRULE_VARIANT_H

#include <stdbool.h>

#include "ferrule.h"

/* A constant of `[batch, panels, rows, width]` words. A column is the bytes of its words in turn. */
typedef struct {
    int64_t offset, panels, rows, width, word;
} ferrule_panels;

/* A constant that has the columns of a stored one, in other panels. Any further bytes are zero.
 * At `patches` in the weights lie pairs of bytes: how far to go on in it, and what to write there. */
typedef struct {
    int64_t id, batch, patches, patch_count;
    ferrule_panels from, to;
} ferrule_repacking;

typedef struct ferrule_variant {
    const char *const *features;        /* ends with NULL */
    const struct ferrule_variant *next; /* the one to try if the CPU lacks any of those */

    int (*plan)(const ferrule_context *context, const int64_t *dims, int64_t *sizes);
    int (*run)(const ferrule_context *context, void *arena, const int64_t *dims,
               void *const *tensors);
    const char *(*fault_text)(int code);
    int (*setup)(void **states);
    void (*teardown)(void **states);
    bool has_dims, has_heap, has_states, is_random;

    const unsigned char *weights; /* NULL if they are in a file */
    int64_t constants;
    const int64_t *offsets;

    int64_t repackings, repacked_bytes;
    const ferrule_repacking *repacking;
    void (*repack)(const ferrule_repacking *, const unsigned char *weights, unsigned char *repacked);
} ferrule_variant;

extern FERRULE_HIDDEN const ferrule_variant ferrule_variant_0;

/* The constants of the variant in use that were repacked, once ferrule_prepare has made them. */
extern FERRULE_HIDDEN unsigned char *ferrule_repacked;

FERRULE_HIDDEN void ferrule_repack(const ferrule_repacking *repacking, const unsigned char *weights,
                                   unsigned char *repacked);

#endif
