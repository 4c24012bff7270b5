/* The helpers on 64-byte vectors, a lane at a time and as Intel's manual defines their instructions,
 * so that kernels for AVX-512 run on any x86-64 CPU. */
#include <stdint.h>
#include <string.h>

#define VECTOR(T, count) T __attribute__((vector_size(sizeof(T) * count)))
typedef VECTOR(int32_t, 16) words;
typedef VECTOR(float, 16) floats;
typedef VECTOR(int16_t, 32) halves;
typedef VECTOR(int8_t, 64) chars;
typedef VECTOR(uint8_t, 64) unsigned_chars;
typedef VECTOR(uint16_t, 16) f16_codes;
#define EACH(count) for (int i = 0; i < count; i++)
#define HELPER static __attribute__((noinline, unused))

HELPER words i32x16_dot_u8(words total, words a, words w) { /* vpdpbusd */
    EACH(64) total[i / 4] += ((unsigned_chars)a)[i] * ((chars)w)[i];
    return total;
}

HELPER words i32x16_dot_i16(words total, words a, words w) { /* vpmaddwd, vpaddd */
    EACH(32) total[i / 2] += ((halves)a)[i] * ((halves)w)[i];
    return total;
}

HELPER words i32x16_dot_nibbles(words total, words a, words w) { /* vpmaddubsw, vpaddw */
    halves sums = (halves)total;
    EACH(32) {
        const int pair = ((unsigned_chars)w)[2 * i] * ((chars)a)[2 * i] +
                         ((unsigned_chars)w)[2 * i + 1] * ((chars)a)[2 * i + 1];
        sums[i] += pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair;
    }
    return (words)sums;
}

HELPER words i32x16_add_halves(words x) {
    return i32x16_dot_i16((words){0}, x, (words){0} + 0x10001);
}

HELPER halves saturated_pairs(words a, words w) { /* vpmaddubsw */
    return (halves)i32x16_dot_nibbles((words){0}, w, a);
}

HELPER words i32x16_dot_bounded(words total, words a, words w) {
    return total + i32x16_add_halves((words)saturated_pairs(a, w));
}

HELPER words i32x16_dot_bounded_twice(words total, words a, words b, words v, words w) {
    return total + i32x16_add_halves((words)(saturated_pairs(a, v) + saturated_pairs(b, w)));
}

HELPER words i32x16_load_pairs(const int16_t *from) { /* vpmovsxbw */
    halves wide;
    EACH(32) wide[i] = ((const int8_t *)from)[i];
    return (words)wide;
}

HELPER floats f32x16_dot_bf16(floats total, words a, words w) { /* vdpbf16ps */
    const floats odd = (floats)(a & ~0xffff) * (floats)(w & ~0xffff);
    return total + odd + (floats)(a << 16) * (floats)(w << 16);
}

HELPER floats f32x16_from_f16(f16_codes x) { /* vcvtph2ps */
    floats wide;
    EACH(16) wide[i] = __builtin_ia32_vcvtph2ps((VECTOR(short, 8)){(short)x[i]})[0];
    return wide;
}

#define i32x16_dot_halves i32x16_dot_i16 /* vpdpwssd */
#define i32x16_from_u16(x) __builtin_convertvector(x, words)
#define i32x16_from_u8(x) __builtin_convertvector(x, words)
#define i32x16_from_i8(x) __builtin_convertvector(x, words)
#define u8x16_from_i32(x) __builtin_convertvector(x, VECTOR(uint8_t, 16))
