/* Scalar operations that are defined for every input, where C's own are not. C99. */
#ifndef FERRULE_SCALAR_H
#define FERRULE_SCALAR_H

#include <math.h>
#include <stdint.h>

/* Without ferrule_gnu.h, its hints say nothing. */
#ifndef FERRULE_INLINE
#define FERRULE_INLINE static inline
#define FERRULE_UNROLL(count)
#define ferrule_prefetch(address) ((void)(address))
#define ferrule_keep_below() ((void)0)
#endif

/* 1.5 * 2^23, beside which a float has no bits for a fraction. Adding it rounds a small number to
 * the nearest integer, which is then in the lowest bits of the sum. */
#define FERRULE_ROUNDER 12582912.0f

#define FERRULE_BITCAST(to, from, value) ((union { from given; to result; }){value}.result)

/* Arithmetic wraps around, by way of the unsigned type `W`. Dividing by zero gives zero. */
#define FERRULE_INTEGER(name, T, W)                                                                \
    FERRULE_INLINE T name##_add(T a, T b) { return (T)((W)a + (W)b); }                             \
    FERRULE_INLINE T name##_subtract(T a, T b) { return (T)((W)a - (W)b); }                        \
    FERRULE_INLINE T name##_multiply(T a, T b) { return (T)((W)a * (W)b); }                        \
    FERRULE_INLINE T name##_negate(T a) { return (T)(0 - (W)a); }                                  \
    FERRULE_INLINE T name##_maximum(T a, T b) { return a > b ? a : b; }                            \
    FERRULE_INLINE T name##_minimum(T a, T b) { return a < b ? a : b; }                            \
    FERRULE_INLINE T name##_shift_left(T a, T n) {                                                 \
        return (W)n < 8 * sizeof(T) ? (T)((W)a << n) : 0;                                          \
    }

#define FERRULE_UNSIGNED(name, T, W)                                                               \
    FERRULE_INTEGER(name, T, W)                                                                    \
    FERRULE_INLINE T name##_abs(T a) { return a; }                                                 \
    FERRULE_INLINE T name##_divide(T a, T b) { return b ? (T)(a / b) : 0; }                        \
    FERRULE_INLINE T name##_remainder(T a, T b) { return b ? (T)(a % b) : 0; }                     \
    FERRULE_INLINE T name##_floor_divide(T a, T b) { return name##_divide(a, b); }                 \
    FERRULE_INLINE T name##_modulo(T a, T b) { return name##_remainder(a, b); }                    \
    FERRULE_INLINE T name##_shift_right(T a, T n) { return n < 8 * sizeof(T) ? (T)(a >> n) : 0; }

#define FERRULE_SIGNED(name, T, W)                                                                 \
    FERRULE_INTEGER(name, T, W)                                                                    \
    FERRULE_INLINE T name##_abs(T a) { return a < 0 ? name##_negate(a) : a; }                      \
    FERRULE_INLINE T name##_divide(T a, T b) {                                                     \
        return b == 0 ? 0 : b == -1 ? name##_negate(a) : (T)(a / b);                               \
    }                                                                                              \
    FERRULE_INLINE T name##_remainder(T a, T b) { return b == 0 || b == -1 ? 0 : (T)(a % b); }     \
    FERRULE_INLINE int name##_rounds_up(T a, T b) {                                                \
        return name##_remainder(a, b) != 0 && (a < 0) != (b < 0);                                  \
    }                                                                                              \
    FERRULE_INLINE T name##_floor_divide(T a, T b) {                                               \
        return (T)(name##_divide(a, b) - name##_rounds_up(a, b));                                  \
    }                                                                                              \
    FERRULE_INLINE T name##_modulo(T a, T b) {                                                     \
        return (T)(name##_remainder(a, b) + (name##_rounds_up(a, b) ? b : 0));                     \
    }                                                                                              \
    FERRULE_INLINE T name##_shift_right(T a, T n) {                                                \
        return (T)(a >> ((W)n < 8 * sizeof(T) ? (W)n : 8 * sizeof(T) - 1));                        \
    }

/* The maximum and the minimum are NaN if either operand is. */
#define FERRULE_FLOAT(name, T, suffix)                                                             \
    FERRULE_INLINE T name##_maximum(T a, T b) { return a > b || a != a ? a : b; }                  \
    FERRULE_INLINE T name##_minimum(T a, T b) { return a < b || a != a ? a : b; }                  \
    FERRULE_INLINE T name##_abs(T a) { return fabs##suffix(a); }                                   \
    FERRULE_INLINE T name##_sqrt(T a) { return sqrt##suffix(a); }                                  \
    FERRULE_INLINE T name##_fma(T a, T b, T c) { return fma##suffix(a, b, c); }

/* Adds to `total` the four products of the bytes in two words, of which `w` holds signed ones. */
#define FERRULE_BYTE_PRODUCT(T, a, w, shift) ((T)((a) >> shift) * (int8_t)((w) >> shift))
#define FERRULE_DOT(name, T)                                                                       \
    FERRULE_INLINE int32_t name(int32_t total, int32_t a, int32_t w) {                             \
        return (int32_t)((uint32_t)total + (uint32_t)(                                             \
            FERRULE_BYTE_PRODUCT(T, a, w, 0) + FERRULE_BYTE_PRODUCT(T, a, w, 8) +                  \
            FERRULE_BYTE_PRODUCT(T, a, w, 16) + FERRULE_BYTE_PRODUCT(T, a, w, 24)));               \
    }

/* a * b / 2^32, to the nearest integer. */
FERRULE_INLINE int32_t i32_multiply_high(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + INT64_C(0x80000000)) >> 32);
}

/* The nearest value that a signed byte holds. */
FERRULE_INLINE int32_t i32_saturate(int32_t x) { return x < -128 ? -128 : x > 127 ? 127 : x; }

FERRULE_DOT(i32_dot_u8, uint8_t)
FERRULE_DOT(i32_dot_i8, int8_t)
FERRULE_SIGNED(i8, int8_t, uint32_t)
FERRULE_SIGNED(i16, int16_t, uint32_t)
FERRULE_SIGNED(i32, int32_t, uint32_t)
FERRULE_SIGNED(i64, int64_t, uint64_t)
FERRULE_UNSIGNED(u8, uint8_t, uint32_t)
FERRULE_UNSIGNED(u16, uint16_t, uint32_t)
FERRULE_UNSIGNED(u32, uint32_t, uint32_t)
FERRULE_UNSIGNED(u64, uint64_t, uint64_t)
FERRULE_FLOAT(f32, float, f)
FERRULE_FLOAT(f64, double, )

/* a / b and a % b for operands that aren't negative, given the reciprocal of b. */
#if defined(__SIZEOF_INT128__)
FERRULE_INLINE uint64_t i64_reciprocal(int64_t b) { return u64_divide(UINT64_MAX, (uint64_t)b); }
FERRULE_INLINE int64_t i64_quotient(int64_t a, int64_t b, uint64_t reciprocal) {
    /* The product gives the quotient, or one less. */
    const int64_t low = __extension__(int64_t)((unsigned __int128)(uint64_t)a * reciprocal >> 64);
    return low + ((uint64_t)(a - low * b) > (uint64_t)(b - 1));
}
#else
FERRULE_INLINE uint64_t i64_reciprocal(int64_t b) { return (uint64_t)b; }
FERRULE_INLINE int64_t i64_quotient(int64_t a, int64_t b, uint64_t reciprocal) {
    return reciprocal ? a / b : 0;
}
#endif
FERRULE_INLINE int64_t i64_residue(int64_t a, int64_t b, uint64_t reciprocal) {
    return (b ? a : 0) - i64_quotient(a, b, reciprocal) * b;
}

#endif
