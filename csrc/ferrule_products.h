/* Products of narrow operands. Each adds, to every lane of `total`, the products of the bytes or
 * halves in that lane of `a` and `w`. In dot_u8 the bytes of `a` are unsigned. */
#ifndef FERRULE_PRODUCTS_H
#define FERRULE_PRODUCTS_H

#include "ferrule_isa.h"

#define FERRULE_DOT_BY_INSTRUCTION(name, Sums, bytes, instruction, registers)                      \
    FERRULE_INLINE Sums name(Sums total, ferrule_words_##bytes a, ferrule_words_##bytes w) {       \
        __asm__(instruction " %2, %1, %0" : "+" registers(total) : registers(a), registers(w));    \
        return total;                                                                              \
    }

/* A product and its sum are one statement, so that they need one register. */
#define FERRULE_DOT_IN_TWO(name, bytes, multiply, add)                                             \
    FERRULE_INLINE ferrule_words_##bytes name(ferrule_words_##bytes total,                         \
                                              ferrule_words_##bytes a, ferrule_words_##bytes w) {  \
        ferrule_words_##bytes product;                                                             \
        __asm__(multiply " %2, %3, %1\n\t" add " %1, %0, %0"                                       \
                : "+v"(total), "=&v"(product) : "v"(a), "v"(w));                                   \
        return total;                                                                              \
    }

/* dot_u8 for weights whose sums cannot pass 16 bits, in one word or in two words together. The ones
 * that widen those sums are read from memory, as a tile has no register left for them. */
#define FERRULE_BOUNDED_DOTS(V, words)                                                             \
    FERRULE_INLINE words V##_dot_bounded(words total, words a, words w) {                          \
        words sums;                                                                                \
        __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"                \
                : "+v"(total), "=&v"(sums) : "v"(a), "v"(w), "m"(V##_ones));                       \
        return total;                                                                              \
    }                                                                                              \
    FERRULE_INLINE words V##_dot_bounded_twice(words total, words a, words b, words v, words w) {  \
        words sums, more;                                                                          \
        __asm__("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\t"          \
                "vpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"                                         \
                : "+v"(total), "=&v"(sums), "=&v"(more)                                            \
                : "v"(a), "v"(b), "v"(v), "v"(w), "m"(V##_ones));                                  \
        return total;                                                                              \
    }

/* Before VNNI, the product of bytes saturates at 16 bits. Weights of 4 bits cannot make it, so
 * dot_nibbles keeps two sums of 16 bits in a lane. Unknown weights are multiplied as halves. */
#define FERRULE_DOTS_WITHOUT_VNNI(V, bytes, ...)                                                   \
    __attribute__((unused)) static const ferrule_words_##bytes V##_ones = {__VA_ARGS__};           \
    FERRULE_BOUNDED_DOTS(V, ferrule_words_##bytes)                                                 \
    FERRULE_DOT_IN_TWO(V##_dot_i16, bytes, "vpmaddwd", "vpaddd")                                   \
    FERRULE_DOT_IN_TWO(V##_dot_nibbles, bytes, "vpmaddubsw", "vpaddw")                             \
    FERRULE_INLINE ferrule_words_##bytes V##_add_halves(ferrule_words_##bytes x) {                 \
        __asm__("vpmaddwd %1, %0, %0" : "+v"(x) : "v"((ferrule_words_##bytes){0} + 0x10001));      \
        return x;                                                                                  \
    }                                                                                              \
    FERRULE_INLINE ferrule_words_##bytes V##_load_pairs(const int16_t *from) {                     \
        typedef const struct { int16_t pairs[bytes / 4]; } memory;                                 \
        ferrule_words_##bytes halves;                                                              \
        __asm__("vpmovsxbw %1, %0" : "=v"(halves) : "m"(*(memory *)from));                         \
        return halves;                                                                             \
    }

#define FERRULE_EIGHT_ONES 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001

#define FERRULE_DOT_BY_HALVES(V, bytes)                                                            \
    FERRULE_INLINE ferrule_words_##bytes V##_dot_u8(                                               \
        ferrule_words_##bytes total, ferrule_words_##bytes a, ferrule_words_##bytes w) {           \
        typedef ferrule_words_##bytes words;                                                       \
        typedef short halves __attribute__((vector_size(bytes)));                                  \
        typedef unsigned short naturals __attribute__((vector_size(bytes)));                       \
        const halves a_even = (halves)a & 255, a_odd = (halves)((naturals)a >> 8);                 \
        const halves w_even = (halves)((naturals)w << 8) >> 8, w_odd = (halves)w >> 8;             \
        total = V##_dot_i16(total, (words)a_even, (words)w_even);                                  \
        return V##_dot_i16(total, (words)a_odd, (words)w_odd);                                     \
    }

#if defined(__AVX512BW__)
FERRULE_DOTS_WITHOUT_VNNI(i32x16, 64, FERRULE_EIGHT_ONES, FERRULE_EIGHT_ONES)
#endif
#if defined(__AVX512VNNI__)
FERRULE_DOT_BY_INSTRUCTION(i32x16_dot_u8, ferrule_words_64, 64, "vpdpbusd", "v")
FERRULE_DOT_BY_INSTRUCTION(i32x16_dot_halves, ferrule_words_64, 64, "vpdpwssd", "v")
#elif defined(__AVX512BW__)
FERRULE_DOT_BY_HALVES(i32x16, 64)
#endif
#if defined(__AVX512BF16__)
FERRULE_DOT_BY_INSTRUCTION(f32x16_dot_bf16, ferrule_f32_64, 64, "vdpbf16ps", "v")
#endif

#if defined(__AVX2__)
FERRULE_DOTS_WITHOUT_VNNI(i32x8, 32, FERRULE_EIGHT_ONES)
#endif
#if defined(__AVXVNNI__)
FERRULE_DOT_BY_INSTRUCTION(i32x8_dot_u8, ferrule_words_32, 32, "%{vex%} vpdpbusd", "x")
FERRULE_DOT_BY_INSTRUCTION(i32x8_dot_halves, ferrule_words_32, 32, "%{vex%} vpdpwssd", "x")
#elif defined(__AVX2__)
FERRULE_DOT_BY_HALVES(i32x8, 32)
#endif

#if defined(__SSE2__)
FERRULE_INLINE ferrule_words_16 i32x4_dot_i16(ferrule_words_16 total, ferrule_words_16 a,
                                              ferrule_words_16 w) {
    typedef short halves __attribute__((vector_size(16)));
    return total + __builtin_ia32_pmaddwd128((halves)a, (halves)w);
}
FERRULE_DOT_BY_HALVES(i32x4, 16)
#endif

#if defined(__aarch64__)
FERRULE_INLINE ferrule_words_16 i32x4_dot_i8(ferrule_words_16 total, ferrule_words_16 a,
                                             ferrule_words_16 w) {
    const int8x16_t x = (int8x16_t)a, y = (int8x16_t)w;
#if defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(total, x, y);
#else
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    return vaddq_s32(total, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y))));
#endif
}
#endif
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
FERRULE_INLINE ferrule_f32_16 f32x4_dot_bf16(ferrule_f32_16 total, ferrule_words_16 a,
                                             ferrule_words_16 w) {
    return vbfdotq_f32(total, vreinterpretq_bf16_s32(a), vreinterpretq_bf16_s32(w));
}
#endif

#endif
