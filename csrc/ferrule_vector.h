/* Vector types and their operations, in the extensions that GCC and Clang share. A file defines
 * the types that it uses: FERRULE_MASK_VECTOR(16) FERRULE_FLOAT_VECTOR(f32x16, float, 32, 16).
 * Every operation means what its scalar namesake in ferrule_scalar.h does. */
#ifndef FERRULE_VECTOR_H
#define FERRULE_VECTOR_H

#include "ferrule_halves.h"
#include "ferrule_isa.h"
#include "ferrule_products.h"

/* Vectors are passed only to inlined functions, so their calling convention doesn't matter. */
#pragma GCC diagnostic ignored "-Wpsabi"

#define FERRULE_LANES(lane, count) FERRULE_UNROLL(count) for (int lane = 0; lane < count; lane++)
#define FERRULE_HALVING(gap, lanes) FERRULE_UNROLL(4) for (int gap = lanes / 2; gap > 0; gap /= 2)

/* The mask of `a op b`, as an M. Every comparison of vectors goes through FERRULE_COMPARE. */
#define FERRULE_HOLDS(M, a, op, name, b) __builtin_convertvector(FERRULE_COMPARE(a, op, name, b), M)

/* Vectors of the given 32-bit integers. */
#define ferrule_lanes_2(...) ((boolx2){__VA_ARGS__})
#define ferrule_lanes_4(...) ((boolx4){__VA_ARGS__})
#define ferrule_lanes_8(...) ((boolx8){__VA_ARGS__})
#define ferrule_lanes_16(...) ((boolx16){__VA_ARGS__})
#define ferrule_lanes_32(...) ((boolx32){__VA_ARGS__})

#define FERRULE_MEMORY(V, T, lanes)                                                                \
    typedef T V __attribute__((vector_size(sizeof(T) * lanes)));                                   \
    typedef V V##_unaligned __attribute__((aligned(sizeof(T)), may_alias));                        \
    FERRULE_INLINE V V##_load(const T *from) { return *(const V##_unaligned *)from; }              \
    FERRULE_INLINE void V##_store(T *to, V x) { *(V##_unaligned *)to = x; }                        \
    FERRULE_INLINE V V##_load_first(const T *from, int64_t count) {                                \
        V x = {0};                                                                                 \
        ferrule_copy_first(&x, from, count, sizeof(T), sizeof(V), 1);                              \
        return x;                                                                                  \
    }                                                                                              \
    FERRULE_INLINE void V##_store_first(T *to, V x, int64_t count) {                               \
        ferrule_copy_first(to, &x, count, sizeof(T), sizeof(V), 0);                                \
    }

/* A true lane of a mask is all ones, whatever was compared. In memory it is a byte that holds 1. */
#define FERRULE_MASK_VECTOR(lanes) FERRULE_MASK(boolx##lanes, bytex##lanes, lanes)
#define FERRULE_MASK(M, B, lanes)                                                                  \
    typedef int32_t M __attribute__((vector_size(4 * lanes)));                                     \
    FERRULE_MEMORY(B, uint8_t, lanes)                                                              \
    FERRULE_INLINE M M##_unpack(B x) {                                                             \
        M wide = {0};                                                                              \
        if (!ferrule_widen_flags(&wide, &x, lanes)) FERRULE_LANES(i, lanes) wide[i] = x[i];        \
        return FERRULE_COMPARE(wide, !=, ne, (M){0});                                              \
    }                                                                                              \
    FERRULE_INLINE B M##_pack(M x) {                                                               \
        B flags;                                                                                   \
        x &= 1;                                                                                    \
        return ferrule_narrow_flags(&flags, &x, lanes) ? flags : __builtin_convertvector(x, B);    \
    }                                                                                              \
    FERRULE_INLINE M M##_load(const uint8_t *from) { return M##_unpack(B##_load(from)); }          \
    FERRULE_INLINE void M##_store(uint8_t *to, M x) { B##_store(to, M##_pack(x)); }                \
    FERRULE_INLINE M M##_load_first(const uint8_t *from, int64_t count) {                          \
        return M##_unpack(B##_load_first(from, count));                                            \
    }                                                                                              \
    FERRULE_INLINE void M##_store_first(uint8_t *to, M x, int64_t count) {                         \
        B##_store_first(to, M##_pack(x), count);                                                   \
    }                                                                                              \
    FERRULE_INLINE M M##_splat(int x) { return (M){0} - (x != 0); }                                \
    FERRULE_INLINE M M##_positions(void) {                                                         \
        M positions = {0};                                                                         \
        FERRULE_LANES(i, lanes) positions[i] = i;                                                  \
        return positions;                                                                          \
    }                                                                                              \
    FERRULE_INLINE M M##_zipped(void) {                                                            \
        return (M##_positions() >> 1) + (M##_positions() & 1) * lanes;                             \
    }                                                                                              \
    FERRULE_INLINE M M##_zipped_by_halves(void) {                                                  \
        const M at = M##_positions(), within = at & (lanes / 2 - 1);                               \
        return at - within + (within >> 1) + (at & 1) * lanes;                                     \
    }                                                                                              \
    FERRULE_INLINE M M##_low_halves(void) {                                                        \
        return M##_positions() + (M##_positions() & lanes / 2);                                    \
    }                                                                                              \
    FERRULE_INLINE M M##_first(int64_t count) {                                                    \
        const int32_t used = (int32_t)i64_minimum(i64_maximum(count, 0), lanes);                   \
        return FERRULE_COMPARE(M##_positions(), <, lt, used);                                      \
    }                                                                                              \
    FERRULE_INLINE int M##_any(M x) { return ferrule_any_set(&x, sizeof x); }                      \
    FERRULE_INLINE M M##_select(M mask, M a, M b) { return (mask & a) | (~mask & b); }             \
    FERRULE_INLINE M M##_equal(M a, M b) { return ~(a ^ b); }                                      \
    FERRULE_INLINE M M##_not_equal(M a, M b) { return a ^ b; }

/* Lane i of the result is lane from[i] of `a` and then `b`. `from` folds to a constant. */
#if defined(__clang__)
#define FERRULE_SHUFFLE(V, lanes)                                                                  \
    V picked = a;                                                                                  \
    FERRULE_LANES(i, lanes) picked[i] = from[i] < lanes ? a[from[i] % lanes] : b[from[i] % lanes]; \
    return picked;
#else
#define FERRULE_SHUFFLE(V, lanes)                                                                  \
    return __builtin_shuffle(a, b, __builtin_convertvector(from, V##_bits));
#endif

#define FERRULE_NUMBER(V, T, bits, lanes, M)                                                       \
    FERRULE_MEMORY(V, T, lanes)                                                                    \
    typedef int##bits##_t V##_bits __attribute__((vector_size(sizeof(V))));                        \
    FERRULE_INLINE V V##_splat(T x) { return x - (V){0}; }                                         \
    FERRULE_INLINE V V##_blend(V##_bits mask, V a, V b) {                                          \
        return (V)((mask & (V##_bits)a) | (~mask & (V##_bits)b));                                  \
    }                                                                                              \
    FERRULE_INLINE V V##_select(M mask, V a, V b) {                                                \
        return V##_blend(__builtin_convertvector(mask, V##_bits), a, b);                           \
    }                                                                                              \
    FERRULE_INLINE V V##_shuffle(V a, V b, M from) { FERRULE_SHUFFLE(V, lanes) }                   \
    FERRULE_INLINE V V##_zip_low(V a, V b) { return V##_shuffle(a, b, M##_zipped()); }             \
    FERRULE_INLINE V V##_zip_high(V a, V b) { return V##_shuffle(a, b, M##_zipped() + lanes / 2); } \
    FERRULE_INLINE V V##_zip_low_by_halves(V a, V b) {                                             \
        return V##_shuffle(a, b, M##_zipped_by_halves());                                          \
    }                                                                                              \
    FERRULE_INLINE V V##_zip_high_by_halves(V a, V b) {                                            \
        return V##_shuffle(a, b, M##_zipped_by_halves() + lanes / 4);                              \
    }                                                                                              \
    FERRULE_INLINE V V##_low_halves(V a, V b) { return V##_shuffle(a, b, M##_low_halves()); }      \
    FERRULE_INLINE V V##_high_halves(V a, V b) {                                                   \
        return V##_shuffle(a, b, M##_low_halves() + lanes / 2);                                    \
    }                                                                                              \
    FERRULE_INLINE V V##_swap(V x, int gap) { return V##_shuffle(x, x, M##_positions() ^ gap); }   \
    FERRULE_INLINE M V##_equal(V a, V b) { return FERRULE_HOLDS(M, a, ==, eq, b); }                \
    FERRULE_INLINE M V##_not_equal(V a, V b) { return FERRULE_HOLDS(M, a, !=, ne, b); }            \
    FERRULE_INLINE M V##_less(V a, V b) { return FERRULE_HOLDS(M, a, <, lt, b); }                  \
    FERRULE_INLINE M V##_less_equal(V a, V b) { return FERRULE_HOLDS(M, a, <=, le, b); }           \
    FERRULE_INLINE V V##_if_equal(V a, V b, V then, V otherwise) {                                 \
        return V##_blend(FERRULE_HOLDS(V##_bits, a, ==, eq, b), then, otherwise);                  \
    }                                                                                              \
    FERRULE_INLINE V V##_if_less(V a, V b, V then, V otherwise) {                                  \
        return V##_blend(FERRULE_HOLDS(V##_bits, a, <, lt, b), then, otherwise);                   \
    }                                                                                              \
    FERRULE_INLINE V V##_if_less_equal(V a, V b, V then, V otherwise) {                            \
        return V##_blend(FERRULE_HOLDS(V##_bits, a, <=, le, b), then, otherwise);                  \
    }                                                                                              \
    FERRULE_INLINE V V##_if_above(V a, V b) {                                                      \
        return V##_blend(FERRULE_HOLDS(V##_bits, a, >, gt, b), a, b);                              \
    }                                                                                              \
    FERRULE_INLINE V V##_if_below(V a, V b) {                                                      \
        return V##_blend(FERRULE_HOLDS(V##_bits, a, <, lt, b), a, b);                              \
    }

#define FERRULE_INTEGER_VECTOR(V, T, bits, lanes)                                                  \
    FERRULE_NUMBER(V, T, bits, lanes, boolx##lanes)                                                \
    typedef uint##bits##_t V##_wrapping __attribute__((vector_size(sizeof(V))));                   \
    FERRULE_INLINE V V##_add(V a, V b) { return (V)((V##_wrapping)a + (V##_wrapping)b); }          \
    FERRULE_INLINE V V##_subtract(V a, V b) { return (V)((V##_wrapping)a - (V##_wrapping)b); }     \
    FERRULE_INLINE V V##_multiply(V a, V b) { return (V)((V##_wrapping)a * (V##_wrapping)b); }     \
    FERRULE_INLINE V V##_negate(V a) { return (V)(-(V##_wrapping)a); }                             \
    FERRULE_INLINE V V##_maximum(V a, V b) { return V##_if_above(a, b); }                          \
    FERRULE_INLINE V V##_minimum(V a, V b) { return V##_if_below(a, b); }                          \
    FERRULE_INLINE V##_bits V##_is_negative(V a) {                                                 \
        return FERRULE_HOLDS(V##_bits, a, <, lt, (V){0});                                          \
    }                                                                                              \
    FERRULE_INLINE V##_bits V##_is_short(V shift) {                                                \
        return FERRULE_HOLDS(V##_bits, (V##_wrapping)shift, <, lt, (V##_wrapping){0} + bits);      \
    }                                                                                              \
    FERRULE_INLINE V V##_abs(V a) { return V##_blend(V##_is_negative(a), V##_negate(a), a); }      \
    FERRULE_INLINE V V##_shift_left(V a, V n) {                                                    \
        const V##_wrapping shifted = (V##_wrapping)a << ((V##_wrapping)n & (bits - 1));            \
        return (V)shifted & (V)V##_is_short(n);                                                    \
    }                                                                                              \
    FERRULE_INLINE V V##_shift_right(V a, V n) {                                                   \
        return V##_blend(V##_is_short(n), a >> (n & (bits - 1)), (V)V##_is_negative(a));           \
    }

#define FERRULE_FLOAT_VECTOR(V, T, bits, lanes)                                                    \
    FERRULE_NUMBER(V, T, bits, lanes, boolx##lanes)                                                \
    FERRULE_INLINE V V##_fma_by_lane(V a, V b, V c) {                                              \
        FERRULE_LANES(i, lanes) c[i] = f##bits##_fma(a[i], b[i], c[i]);                            \
        return c;                                                                                  \
    }                                                                                              \
    FERRULE_INLINE V V##_sqrt_by_lane(V a) {                                                       \
        FERRULE_LANES(i, lanes) a[i] = f##bits##_sqrt(a[i]);                                       \
        return a;                                                                                  \
    }                                                                                              \
    FERRULE_INLINE V V##_fma(V a, V b, V c) {                                                      \
        return FERRULE_NATIVE(fma, V##_fma_by_lane, a)(a, b, c);                                   \
    }                                                                                              \
    FERRULE_INLINE V V##_sqrt(V a) { return FERRULE_NATIVE(sqrt, V##_sqrt_by_lane, a)(a); }        \
    FERRULE_INLINE V V##_accumulate(V a, V b, V sum) {                                             \
        return _Generic(a, FERRULE_DOUBLES_CASE                                                    \
                        default: FERRULE_NATIVE(accumulate, V##_fma_by_lane, a))(a, b, sum);       \
    }                                                                                              \
    FERRULE_INLINE V V##_above(V a, V b) { return FERRULE_NATIVE(above, V##_if_above, a)(a, b); }  \
    FERRULE_INLINE V V##_below(V a, V b) { return FERRULE_NATIVE(below, V##_if_below, a)(a, b); }  \
    FERRULE_INLINE V V##_maximum(V a, V b) { return V##_select(V##_not_equal(a, a), a, V##_above(a, b)); } \
    FERRULE_INLINE V V##_minimum(V a, V b) { return V##_select(V##_not_equal(a, a), a, V##_below(a, b)); } \
    FERRULE_INLINE V V##_abs(V a) { return (V)((V##_bits)a & INT##bits##_MAX); }                   \
    FERRULE_INLINE T V##_lane_sum(V x) {                                                           \
        FERRULE_HALVING(gap, lanes) x += V##_swap(x, gap);                                         \
        return x[0];                                                                               \
    }                                                                                              \
    FERRULE_INLINE T V##_lane_max(V x) {                                                           \
        FERRULE_HALVING(gap, lanes) x = V##_maximum(x, V##_swap(x, gap));                          \
        return x[0];                                                                               \
    }

#endif
