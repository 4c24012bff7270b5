/* The few vector instructions that GCC's and Clang's extensions have no portable spelling for.
 * They are reached through builtins, since <immintrin.h> takes longer to parse than a kernel. */
#ifndef FERRULE_ISA_H
#define FERRULE_ISA_H

#include <string.h>

#include "ferrule_gnu.h"
#include "ferrule_scalar.h"

/* Each FERRULE_<OPERATION>_<bytes> is a case for _Generic, or nothing without such registers. */
#define FERRULE_CASE(bytes, operation) ferrule_f32_##bytes : ferrule_##operation##_##bytes,
#define FERRULE_NATIVE(operation, fallback, x)                                                     \
    _Generic(x, FERRULE_CASE_64(operation) FERRULE_CASE_32(operation) FERRULE_CASE_16(operation)   \
             default: fallback)

/* The `fma` of a tile. Left to itself, GCC reads an operand from memory again for each product, or
 * moves the sums between registers until it must spill one. */
#if defined(__aarch64__) || defined(__ARM_FEATURE_MVE)
#define FERRULE_ACCUMULATE(a, b, sum) sum = vfmaq_f32(sum, a, b)
#elif defined(__FMA__) || defined(__AVX512F__)
#define FERRULE_ACCUMULATE(a, b, sum) __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define FERRULE_ACCUMULATE(a, b, sum) sum += a * b
#endif

/* `above(a, b)` is `a > b ? a : b` and `below(a, b)` is `a < b ? a : b`, so NaN gives `b`. */
#define FERRULE_DEFINE_NATIVE(bytes, fma, sqrt, above, below)                                      \
    typedef float ferrule_f32_##bytes __attribute__((vector_size(bytes)));                         \
    FERRULE_INLINE ferrule_f32_##bytes ferrule_fma_##bytes(                                        \
        ferrule_f32_##bytes a, ferrule_f32_##bytes b, ferrule_f32_##bytes c) { return fma; }       \
    FERRULE_INLINE ferrule_f32_##bytes ferrule_sqrt_##bytes(ferrule_f32_##bytes a) { return sqrt; } \
    FERRULE_INLINE ferrule_f32_##bytes ferrule_accumulate_##bytes(                                 \
        ferrule_f32_##bytes a, ferrule_f32_##bytes b, ferrule_f32_##bytes sum) {                   \
        FERRULE_ACCUMULATE(a, b, sum);                                                             \
        return sum;                                                                                \
    }                                                                                              \
    FERRULE_INLINE ferrule_f32_##bytes ferrule_above_##bytes(                                      \
        ferrule_f32_##bytes a, ferrule_f32_##bytes b) { return above; }                            \
    FERRULE_INLINE ferrule_f32_##bytes ferrule_below_##bytes(                                      \
        ferrule_f32_##bytes a, ferrule_f32_##bytes b) { return below; }

/* Clang is replacing its per-width builtins by generic ones. */
#if defined(__clang__) && __clang_major__ >= 18
#define FERRULE_GENERIC_OR(generic, specific) __builtin_elementwise_##generic
#else
#define FERRULE_GENERIC_OR(generic, specific) specific
#endif

#if defined(__AVX512F__)
#if defined(__clang__)
#define FERRULE_ZMM(name, a, ...) __builtin_ia32_##name##512(__VA_ARGS__, 4)
#else
#define FERRULE_ZMM(name, a, ...) __builtin_ia32_##name##512_mask(__VA_ARGS__, a, -1, 4)
#endif
FERRULE_DEFINE_NATIVE(64,
                      FERRULE_GENERIC_OR(fma(a, b, c), __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)),
                      FERRULE_GENERIC_OR(sqrt(a), FERRULE_ZMM(sqrtps, a, a)),
                      FERRULE_ZMM(maxps, a, a, b), FERRULE_ZMM(minps, a, a, b))
#define FERRULE_CASE_64(operation) FERRULE_CASE(64, operation)
#else
#define FERRULE_CASE_64(operation)
#endif

/* Code for a target with no fused multiply-add does not ask for one. */
#if defined(__FMA__)
#define FERRULE_X86_FMA(builtin) FERRULE_GENERIC_OR(fma(a, b, c), builtin(a, b, c))
#else
#define FERRULE_X86_FMA(builtin) a * b + c
#endif

#if defined(__AVX__)
FERRULE_DEFINE_NATIVE(32, FERRULE_X86_FMA(__builtin_ia32_vfmaddps256),
                      FERRULE_GENERIC_OR(sqrt(a), __builtin_ia32_sqrtps256(a)),
                      __builtin_ia32_maxps256(a, b), __builtin_ia32_minps256(a, b))
#define FERRULE_CASE_32(operation) FERRULE_CASE(32, operation)
#else
#define FERRULE_CASE_32(operation)
#endif

#if defined(__aarch64__)
#include <arm_neon.h>
FERRULE_DEFINE_NATIVE(16, vfmaq_f32(c, a, b), vsqrtq_f32(a), vbslq_f32(vcgtq_f32(a, b), a, b),
                      vbslq_f32(vcltq_f32(a, b), a, b))
#define FERRULE_CASE_16(operation) FERRULE_CASE(16, operation)
#elif defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>
FERRULE_DEFINE_NATIVE(16, vfmaq_f32(c, a, b),
                      ((ferrule_f32_16){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])}),
                      vpselq_f32(a, b, vcmpgtq_f32(a, b)), vpselq_f32(a, b, vcmpgtq_f32(b, a)))
#define FERRULE_CASE_16(operation) FERRULE_CASE(16, operation)
#elif defined(__wasm_simd128__)
FERRULE_DEFINE_NATIVE(16, a * b + c, __builtin_wasm_sqrt_f32x4(a), __builtin_wasm_pmax_f32x4(b, a),
                      __builtin_wasm_pmin_f32x4(b, a))
#define FERRULE_CASE_16(operation) FERRULE_CASE(16, operation)
#elif defined(__SSE2__) && !defined(__AVX2__)
FERRULE_DEFINE_NATIVE(16, FERRULE_X86_FMA(__builtin_ia32_vfmaddps),
                      FERRULE_GENERIC_OR(sqrt(a), __builtin_ia32_sqrtps(a)),
                      __builtin_ia32_maxps(a, b), __builtin_ia32_minps(a, b))
#define FERRULE_CASE_16(operation) FERRULE_CASE(16, operation)
#else
#define FERRULE_CASE_16(operation)
#endif

/* The same `accumulate` for doubles, as a case for _Generic. */
#define FERRULE_DEFINE_DOUBLES(bytes, statement)                                                   \
    typedef double ferrule_f64_##bytes __attribute__((vector_size(bytes)));                        \
    FERRULE_INLINE ferrule_f64_##bytes ferrule_accumulate_doubles(                                 \
        ferrule_f64_##bytes a, ferrule_f64_##bytes b, ferrule_f64_##bytes sum) {                   \
        statement;                                                                                 \
        return sum;                                                                                \
    }
#define FERRULE_X86_DOUBLES __asm__("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#if defined(__AVX512F__)
FERRULE_DEFINE_DOUBLES(64, FERRULE_X86_DOUBLES)
#define FERRULE_DOUBLES_CASE ferrule_f64_64 : ferrule_accumulate_doubles,
#elif defined(__FMA__)
FERRULE_DEFINE_DOUBLES(32, FERRULE_X86_DOUBLES)
#define FERRULE_DOUBLES_CASE ferrule_f64_32 : ferrule_accumulate_doubles,
#elif defined(__aarch64__)
FERRULE_DEFINE_DOUBLES(16, sum = vfmaq_f64(sum, a, b))
#define FERRULE_DOUBLES_CASE ferrule_f64_16 : ferrule_accumulate_doubles,
#else
#define FERRULE_DOUBLES_CASE
#endif

/* The mask of `a op b`, where `name` is what Arm calls `op`.
 *
 * For Helium, GCC 12 compares floats a lane at a time, and gives a constant predicate one bit for
 * each lane where there must be four. So a constant mask whose lanes differ is hidden from it. */
#if defined(__ARM_FEATURE_MVE) && !defined(__clang__)
FERRULE_INLINE void ferrule_hide_constant(void *mask, int bytes) {
    int32x4_t lanes;
    if (bytes != sizeof lanes) return;
    memcpy(&lanes, mask, sizeof lanes);
    const int32_t any = lanes[0] | lanes[1] | lanes[2] | lanes[3];
    const int is_mixed = (any != 0) & ((lanes[0] & lanes[1] & lanes[2] & lanes[3]) != -1);
    if (__builtin_constant_p(is_mixed) && is_mixed) __asm__("" : "+w"(lanes));
    memcpy(mask, &lanes, sizeof lanes);
}
#define FERRULE_FLOATS(x) _Generic(x, ferrule_f32_16: x, default: (ferrule_f32_16){0})
#define FERRULE_COMPARE(a, op, name, b)                                                            \
    __extension__({                                                                                \
        __auto_type mask = (a) op (b);                                                             \
        if (_Generic(a, ferrule_f32_16: !__builtin_constant_p(mask[0]), default: 0)) {             \
            const mve_pred16_t holds = vcmp##name##q_f32(FERRULE_FLOATS(a), FERRULE_FLOATS(b));    \
            const int32x4_t lanes = vpselq_s32(vdupq_n_s32(-1), vdupq_n_s32(0), holds);            \
            memcpy(&mask, &lanes, sizeof mask < sizeof lanes ? sizeof mask : sizeof lanes);        \
        }                                                                                          \
        ferrule_hide_constant(&mask, sizeof mask);                                                 \
        mask;                                                                                      \
    })
#else
#define FERRULE_COMPARE(a, op, name, b) ((a) op (b))
#endif

typedef int ferrule_words_64 __attribute__((vector_size(64)));
typedef int ferrule_words_32 __attribute__((vector_size(32)));
typedef int ferrule_words_16 __attribute__((vector_size(16)));

/* GCC converts between bytes and words a lane at a time. Clang does it well, and has no register
 * constraint for a vector of eight bytes. */
#if defined(__clang__)
#define FERRULE_WIDEN(name, bytes, T, instruction)                                                 \
    FERRULE_INLINE ferrule_words_##bytes name(T __attribute__((vector_size(bytes / 4))) x) {       \
        return __builtin_convertvector(x, ferrule_words_##bytes);                                  \
    }
#else
#define FERRULE_WIDEN(name, bytes, T, instruction)                                                 \
    FERRULE_INLINE ferrule_words_##bytes name(T __attribute__((vector_size(bytes / 4))) x) {       \
        ferrule_words_##bytes words;                                                               \
        __asm__(instruction " %x1, %0" : "=v"(words) : "v"(x));                                    \
        return words;                                                                              \
    }
#endif
#if defined(__AVX512F__)
FERRULE_WIDEN(i32x16_from_u8, 64, uint8_t, "vpmovzxbd")
FERRULE_WIDEN(i32x16_from_i8, 64, int8_t, "vpmovsxbd")
typedef uint8_t ferrule_bytes_16 __attribute__((vector_size(16)));
FERRULE_INLINE ferrule_bytes_16 u8x16_from_i32(ferrule_words_64 x) {
    ferrule_bytes_16 bytes;
    __asm__("vpmovdb %1, %0" : "=v"(bytes) : "v"(x));
    return bytes;
}
#endif
#if defined(__AVX2__)
FERRULE_WIDEN(i32x8_from_u8, 32, uint8_t, "vpmovzxbd")
FERRULE_WIDEN(i32x8_from_i8, 32, int8_t, "vpmovsxbd")
typedef uint8_t ferrule_bytes_8 __attribute__((vector_size(8)));
FERRULE_INLINE ferrule_bytes_8 u8x8_from_i32(ferrule_words_32 x) {
    typedef char chars __attribute__((vector_size(32)));
    typedef long long longs __attribute__((vector_size(32)));
    const ferrule_words_32 low_bytes = {0x0c080400, 0, 0, 0, 0x0c080400}, halves = {0, 4};
    const chars gathered = __builtin_ia32_pshufb256((chars)x, (chars)low_bytes);
    return (ferrule_bytes_8)((longs)__builtin_ia32_permvarsi256((ferrule_words_32)gathered, halves))[0];
}
#endif

/* Convert between the words of a mask and its bytes in memory, and say whether they could.
 * `lanes` is a constant. */
FERRULE_INLINE int ferrule_widen_flags(void *words, const void *flags, int lanes) {
#if defined(__AVX2__)
    if (lanes == 4 || lanes == 8) {
        uint64_t given = 0;
        memcpy(&given, flags, (size_t)lanes);
        const ferrule_words_32 wide = i32x8_from_u8((ferrule_bytes_8)given);
        memcpy(words, &wide, 4 * (size_t)lanes);
        return 1;
    }
#endif
    (void)words, (void)flags, (void)lanes;
    return 0;
}
FERRULE_INLINE int ferrule_narrow_flags(void *flags, const void *words, int lanes) {
#if defined(__AVX2__)
    typedef char chars __attribute__((vector_size(16)));
    if (lanes == 4) {
        chars all;
        memcpy(&all, words, sizeof all);
        const int packed = ((ferrule_words_16)__builtin_ia32_pshufb128(all, (chars){0, 4, 8, 12}))[0];
        memcpy(flags, &packed, sizeof packed);
        return 1;
    }
    if (lanes == 8) {
        ferrule_words_32 all;
        memcpy(&all, words, sizeof all);
        const ferrule_bytes_8 packed = u8x8_from_i32(all);
        memcpy(flags, &packed, sizeof packed);
        return 1;
    }
#endif
    (void)flags, (void)words, (void)lanes;
    return 0;
}

/* The entry for each byte of `x` in a table of 256. vpshufb looks in one row of 16 at a time, and
 * gives zero where an index has its top bit, which the saturating sum sets for the other rows. */
#define FERRULE_LOOK_UP_BY_ROWS(bytes, broadcast, r)                                               \
    FERRULE_INLINE ferrule_bytes_##bytes u8x##bytes##_look_up(ferrule_bytes_##bytes x,             \
                                                              const void *table) {                 \
        typedef const struct { uint8_t entries[16]; } row;                                         \
        ferrule_bytes_##bytes found = {0}, entries, at;                                            \
        for (int i = 0; i < 16; i++, x -= 16) {                                                    \
            __asm__("vpaddusb %4, %3, %1\n\t" broadcast " %2, %0\n\tvpshufb %1, %0, %0"            \
                    : "=&" r(entries), "=&" r(at)                                                  \
                    : "m"(((row *)table)[i]), "v"(x), "v"((ferrule_bytes_##bytes){0} + 0x70));     \
            found |= entries;                                                                      \
        }                                                                                          \
        return found;                                                                              \
    }

#if defined(__AVX2__)
typedef uint8_t ferrule_bytes_32 __attribute__((vector_size(32)));
FERRULE_LOOK_UP_BY_ROWS(32, "vbroadcasti128", "x")
#endif
#if defined(__AVX512BW__)
typedef uint8_t ferrule_bytes_64 __attribute__((vector_size(64)));
#endif
#if defined(__AVX512VBMI__)
FERRULE_INLINE ferrule_bytes_64 u8x64_look_up(ferrule_bytes_64 x, const void *table) {
    ferrule_bytes_64 quarters[4], low = x, high = x;
    __builtin_memcpy(quarters, table, sizeof quarters);
    __asm__("vpermi2b %2, %1, %0" : "+v"(low) : "v"(quarters[0]), "v"(quarters[1]));
    __asm__("vpermi2b %2, %1, %0" : "+v"(high) : "v"(quarters[2]), "v"(quarters[3]));
    return low ^ ((low ^ high) & (ferrule_bytes_64)(x > 127));
}
#elif defined(__AVX512BW__)
FERRULE_LOOK_UP_BY_ROWS(64, "vbroadcasti32x4", "v")
#elif defined(__aarch64__)
FERRULE_INLINE uint8x16_t u8x16_look_up(uint8x16_t x, const void *table) {
    uint8x16_t found = {0};
    for (int i = 0; i < 4; i++, x -= 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4((const uint8_t *)table + 64 * i), x);
    return found;
}
#endif

/* Whether any lane is set in a mask of `bytes`, which is a constant. */
FERRULE_INLINE int ferrule_any_set(const void *mask, int bytes) {
#if defined(__AVX__)
    if (bytes % 32 == 0) {
        typedef float floats __attribute__((vector_size(32)));
        ferrule_words_32 halves[2] = {{0}};
        memcpy(halves, mask, (size_t)bytes);
        return __builtin_ia32_movmskps256((floats)(halves[0] | halves[1])) != 0;
    }
#endif
    uint64_t words[8], any = 0;
    memcpy(words, mask, (size_t)bytes);
    FERRULE_UNROLL(8) for (int i = 0; i < bytes / 8; i++) any |= words[i];
    return any != 0;
}

/* Copies the first `count` elements of a vector of `bytes`, and touches no memory past them.
 * `count` may be negative or too large. All but `count` and the addresses are constants. */
FERRULE_INLINE void ferrule_copy_first(void *to, const void *from, int64_t count, int64_t element,
                                       int64_t bytes, int loading) {
    const int64_t length = i64_minimum(i64_maximum(count * element, 0), bytes);
    (void)loading;
#if defined(__AVX512F__)
    if (bytes == 64 && element % 4 == 0) {
        const unsigned short mask = (unsigned short)((1u << length / 4) - 1);
        ferrule_words_64 words = {0};
        if (loading) {
            words = __builtin_ia32_loaddqusi512_mask(from, words, mask);
            memcpy(to, &words, sizeof words);
        } else {
            memcpy(&words, from, sizeof words);
            __builtin_ia32_storedqusi512_mask(to, words, mask);
        }
        return;
    }
#endif
    if (length == bytes) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
#if defined(__AVX2__)
    if (bytes == 32 && loading && __builtin_constant_p(length) && length == 16) {
        ferrule_words_16 half;
        memcpy(&half, from, sizeof half);
        const ferrule_words_32 words = {half[0], half[1], half[2], half[3]};
        memcpy(to, &words, sizeof words);
        return;
    }
    if (bytes == 32 && element % 4 == 0 && loading) {
        const ferrule_words_32 mask = (ferrule_words_32){0, 4, 8, 12, 16, 20, 24, 28} < (int)length;
        const ferrule_words_32 words = __builtin_ia32_maskloadd256(from, mask);
        memcpy(to, &words, sizeof words);
        return;
    }
    /* On AMD's CPUs a masked store takes several times as long as these three plain ones. */
    if (bytes == 32 && element % 4 == 0) {
        typedef long long pair __attribute__((vector_size(16)));
        ferrule_words_32 words;
        memcpy(&words, from, sizeof words);
        /* GCC 12 can crash if it sees that the vector is one number in every lane. */
        __asm__("" : "+v"(words));
        ferrule_words_16 rest = {words[0], words[1], words[2], words[3]};
        char *next = to;
        if (length & 16) {
            memcpy(next, &rest, 16);
            next += 16, rest = (ferrule_words_16){words[4], words[5], words[6], words[7]};
        }
        if (length & 8) {
            const long long two = ((pair)rest)[0];
            memcpy(next, &two, 8);
            next += 8, rest = (ferrule_words_16){rest[2], rest[3], rest[2], rest[3]};
        }
        if (length & 4) {
            const int one = rest[0];
            memcpy(next, &one, 4);
        }
        return;
    }
#endif
    memcpy(to, from, (size_t)length);
}

#endif
