/* Widening vectors of 16-bit elements, and the instructions between f16 and f32. */
#ifndef FERRULE_HALVES_H
#define FERRULE_HALVES_H

#include "ferrule_isa.h"

#define FERRULE_HALVES(lanes, bytes)                                                               \
    typedef uint16_t ferrule_halves_##lanes __attribute__((vector_size(2 * lanes)));               \
    typedef float ferrule_floats_##lanes __attribute__((vector_size(bytes)));                      \
    FERRULE_INLINE ferrule_words_##bytes i32x##lanes##_from_u16(ferrule_halves_##lanes x) {        \
        ferrule_words_##bytes words;                                                               \
        __asm__("vpmovzxwd %1, %0" : "=v"(words) : FERRULE_OR_MEMORY(x));                          \
        return words;                                                                              \
    }                                                                                              \
    FERRULE_INLINE ferrule_floats_##lanes f32x##lanes##_from_f16(ferrule_halves_##lanes x) {       \
        ferrule_floats_##lanes floats;                                                             \
        __asm__("vcvtph2ps %1, %0" : "=v"(floats) : FERRULE_OR_MEMORY(x));                         \
        return floats;                                                                             \
    }                                                                                              \
    FERRULE_INLINE ferrule_halves_##lanes u16x##lanes##_to_f16(ferrule_floats_##lanes x) {         \
        ferrule_halves_##lanes halves;                                                             \
        __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(x));                                   \
        return halves;                                                                             \
    }

/* Given the choice, Clang would store an operand so as to read it from memory. */
#if defined(__clang__)
#define FERRULE_OR_MEMORY "v"
#else
#define FERRULE_OR_MEMORY "vm"
#endif

#if defined(__AVX512F__)
FERRULE_HALVES(16, 64)
#endif
#if defined(__AVX2__)
FERRULE_HALVES(8, 32)
#endif

#if defined(__aarch64__)
typedef uint16_t ferrule_halves_4 __attribute__((vector_size(8)));
FERRULE_INLINE ferrule_f32_16 f32x4_from_f16(ferrule_halves_4 x) {
    return vcvt_f32_f16(vreinterpret_f16_u16(x));
}
FERRULE_INLINE ferrule_halves_4 u16x4_to_f16(ferrule_f32_16 x) {
    return vreinterpret_u16_f16(vcvt_f16_f32(x));
}
#endif

#endif
