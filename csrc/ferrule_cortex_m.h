/* What the kernels of every Cortex-M share, and the arithmetic that a Cortex-M0 lacks. */
#ifndef FERRULE_CORTEX_M_H
#define FERRULE_CORTEX_M_H

#include "ferrule_gnu.h"
#include "ferrule_scalar.h"

/* No instruction is moved from one side of this to the other. */
#define ferrule_keep_order() __asm__ volatile("" ::: "memory")

#if defined(__clang__)
#define FERRULE_UNROLL_BY(count) FERRULE_PRAGMA(clang loop unroll_count(count))
#else
#define FERRULE_UNROLL_BY FERRULE_UNROLL
#endif

/* Four bytes of a tensor, at a multiple of four. */
typedef int32_t __attribute__((may_alias)) ferrule_word;

FERRULE_INLINE int32_t i32_load_word(const int8_t *from) { return *(const ferrule_word *)(const void *)from; }

#if defined(__ARM_FEATURE_MVE)
typedef int32_t __attribute__((vector_size(16), aligned(4), may_alias)) ferrule_widest;
#else
typedef ferrule_word ferrule_widest;
#endif

/* `bytes` is a constant multiple of four, as are the addresses. */
FERRULE_INLINE void ferrule_copy_words(void *to, const void *from, int bytes) {
    const int blocks = bytes / (int)sizeof(ferrule_widest);
    FERRULE_UNROLL_BY(8) for (int i = 0; i < blocks; i++) {
        ((ferrule_widest *)to)[i] = ((const ferrule_widest *)from)[i];
        ferrule_keep_order();
    }
    for (int i = blocks * (int)sizeof(ferrule_widest) / 4; i < bytes / 4; i++) {
        ((ferrule_word *)to)[i] = ((const ferrule_word *)from)[i];
        ferrule_keep_order();
    }
}

FERRULE_INLINE void ferrule_fill_words(void *to, int8_t byte, int bytes) {
    FERRULE_UNROLL_BY(4) for (int i = 0; i < bytes / 4; i++) {
        ((ferrule_word *)to)[i] = (int32_t)((uint8_t)byte * 0x01010101u);
        ferrule_keep_order();
    }
}

#if defined(__thumb__) && !defined(__thumb2__)
/* Four sums, two addresses and two operands just fill the eight low registers, if kept in order. */
FERRULE_INLINE int32_t i32_multiply_add(int32_t total, int32_t a, int32_t w) {
    __asm__ volatile(".syntax unified\n\tmuls %1, %2, %1\n\tadds %0, %1"
                     : "+l"(total), "+l"(w) : "l"(a) : "cc", "memory");
    return total;
}

/* With no long multiplication, by halves. */
FERRULE_INLINE int32_t ferrule_multiply_high(int32_t a, int32_t b) {
    const int32_t a_high = a >> 16, a_low = a & 0xffff, b_high = b >> 16, b_low = b & 0xffff;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t second = a_low * b_high + (first & 0xffff);
    return a_high * b_high + (first >> 16) + (((second >> 15) + 1) >> 1);
}
#define i32_multiply_high ferrule_multiply_high
#else
FERRULE_INLINE int32_t ferrule_saturate(int32_t x) {
    __asm__("ssat %0, #8, %1" : "=r"(x) : "r"(x));
    return x;
}
#define i32_saturate ferrule_saturate

FERRULE_INLINE int32_t i32_multiply_add(int32_t total, int32_t a, int32_t w) {
    __asm__("mla %0, %1, %2, %0" : "+r"(total) : "r"(a), "r"(w));
    return total;
}
#endif

#endif
