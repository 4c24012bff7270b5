/* Helium, the vector extension of the Cortex-M55. */
#ifndef FERRULE_HELIUM_H
#define FERRULE_HELIUM_H

#include <arm_mve.h>

#include "ferrule_dsp.h"

typedef int32_t ferrule_lanes __attribute__((vector_size(16)));
typedef float ferrule_floats __attribute__((vector_size(16)));

FERRULE_INLINE ferrule_floats f32x4_accumulate_by(ferrule_floats total, ferrule_floats w, float a) {
    /* Unless these stay in order, GCC loads the operands of many steps first. */
    const int32_t bits = FERRULE_BITCAST(int32_t, float, a);
    __asm__ volatile("vfma.f32 %q0, %q1, %2" : "+w"(total) : "w"(w), "r"(bits));
    return total;
}

/* Adds all 16 products of the bytes in two vectors to one core register. */
FERRULE_INLINE int32_t i32_dot_across(int32_t total, ferrule_lanes a, ferrule_lanes w) {
    __asm__("vmlava.s8 %0, %q1, %q2" : "+Te"(total) : "w"(a), "w"(w));
    return total;
}

FERRULE_INLINE ferrule_lanes i32x4_load_block(const int8_t *from) {
    return *(const ferrule_widest *)(const void *)from;
}

FERRULE_INLINE ferrule_lanes i32x4_of(int32_t a, int32_t b, int32_t c, int32_t d) {
    ferrule_lanes lanes;
    __asm__("vmov %q0[2], %q0[0], %1, %3\n\tvmov %q0[3], %q0[1], %2, %4"
            : "=w"(lanes) : "r"(a), "r"(b), "r"(c), "r"(d));
    return lanes;
}

FERRULE_INLINE ferrule_lanes i32x4_multiply_high(ferrule_lanes a, ferrule_lanes b) {
    return (ferrule_lanes)vrmulhq_s32((int32x4_t)a, (int32x4_t)b);
}

FERRULE_INLINE ferrule_lanes i32x4_saturate(ferrule_lanes x) {
    return (ferrule_lanes)vshrq_n_s32(vqshlq_n_s32((int32x4_t)x, 24), 24);
}

/* The same four products in each lane as other CPUs' dot_i8. */
FERRULE_INLINE ferrule_lanes i32x4_dot_i8(ferrule_lanes total, ferrule_lanes a, ferrule_lanes w) {
    const int16x8_t even = vmullbq_int_s8((int8x16_t)a, (int8x16_t)w);
    const int16x8_t odd = vmulltq_int_s8((int8x16_t)a, (int8x16_t)w);
    return total + (ferrule_lanes)(vmovlbq_s16(even) + vmovltq_s16(even) + vmovlbq_s16(odd) + vmovltq_s16(odd));
}

/* These touch the first `count` of four bytes. It may be negative or too large. */
FERRULE_INLINE mve_pred16_t ferrule_first(int32_t count) { return vctp32q(count < 0 ? 0 : (uint32_t)count); }
#define FERRULE_IS_WHOLE(count) (__builtin_constant_p(count) && (count) >= 4)

FERRULE_INLINE ferrule_lanes i32x4_load_i8(const int8_t *from, int32_t count) {
    return (ferrule_lanes)(FERRULE_IS_WHOLE(count) ? vldrbq_s32(from) : vldrbq_z_s32(from, ferrule_first(count)));
}

FERRULE_INLINE ferrule_lanes i32x4_load_u8(const uint8_t *from, int32_t count) {
    return (ferrule_lanes)(FERRULE_IS_WHOLE(count) ? vldrbq_u32(from) : vldrbq_z_u32(from, ferrule_first(count)));
}

FERRULE_INLINE void i32x4_store_bytes(void *to, int32_t count, ferrule_lanes x) {
    if (FERRULE_IS_WHOLE(count)) vstrbq_s32(to, (int32x4_t)x);
    else vstrbq_p_s32(to, (int32x4_t)x, ferrule_first(count));
}

#endif
