/* Cuts stored weights into the panels that another target's kernels read. */
#include <string.h>

#include "ferrule_variant.h"

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Copies `size` bytes of each of `count` words. A constant size makes that one move each. */
static inline __attribute__((always_inline)) void copy_each(unsigned char *to, int64_t to_word,
                                                            const unsigned char *from,
                                                            int64_t from_word, int64_t count,
                                                            size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_word, from + i * from_word, size);
}

/* Copies so many neighbouring columns, given their first words in two panels. */
static void copy_columns(const ferrule_panels *to, unsigned char *target, const ferrule_panels *from,
                         const unsigned char *source, int64_t count) {
    const int64_t piece = least(to->word, from->word);
    const int64_t length = least(to->rows * to->word, from->rows * from->word);
    int64_t to_byte = 0, from_byte = 0;
    for (int64_t done = 0; done < length; done += piece) {
        unsigned char *here = target + to_byte;
        const unsigned char *there = source + from_byte;
        if (to->word == from->word)
            memcpy(here, there, (size_t)(count * piece));
        else if (piece == 2)
            copy_each(here, to->word, there, from->word, count, 2);
        else
            copy_each(here, to->word, there, from->word, count, (size_t)piece);
        if ((to_byte += piece) == to->word) to_byte = 0, target += to->width * to->word;
        if ((from_byte += piece) == from->word) from_byte = 0, source += from->width * from->word;
    }
}

/* Where a column starts, from the start of the weights. */
static int64_t column_offset(const ferrule_panels *panels, int64_t item, int64_t column) {
    const int64_t panel = item * panels->panels + column / panels->width;
    const int64_t words = panel * panels->rows * panels->width + column % panels->width;
    return panels->offset + words * panels->word;
}

/* `repacked` starts as zeros. */
void ferrule_repack(const ferrule_repacking *repacking, const unsigned char *weights,
                    unsigned char *repacked) {
    const ferrule_panels *from = &repacking->from, *to = &repacking->to;
    const int64_t columns = least(from->panels * from->width, to->panels * to->width);
    for (int64_t item = 0; item < repacking->batch; item++)
        for (int64_t column = 0, count; column < columns; column += count) {
            count = least(from->width - column % from->width, to->width - column % to->width);
            copy_columns(to, repacked + column_offset(to, item, column), from,
                         weights + column_offset(from, item, column), count);
        }
    const unsigned char *patch = weights + repacking->patches;
    unsigned char *place = repacked + to->offset;
    for (int64_t i = 0; i < repacking->patch_count; i++, patch += 2) *(place += patch[0]) = patch[1];
}
