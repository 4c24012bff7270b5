/* The DSP extension of 32-bit Arm, which multiplies two pairs of halfwords at a time. */
#ifndef FERRULE_DSP_H
#define FERRULE_DSP_H

#include "ferrule_cortex_m.h"

/* The compiler widens each operand once for a whole tile. */
FERRULE_INLINE int32_t ferrule_even_bytes(int32_t word) {
    int32_t halves;
    __asm__("sxtb16 %0, %1" : "=r"(halves) : "r"(word));
    return halves;
}

FERRULE_INLINE int32_t ferrule_odd_bytes(int32_t word) {
    int32_t halves;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(halves) : "r"(word));
    return halves;
}

FERRULE_INLINE int32_t ferrule_dot_halves(int32_t total, int32_t a, int32_t w) {
    __asm__("smlad %0, %1, %2, %0" : "+r"(total) : "r"(a), "r"(w));
    return total;
}

FERRULE_INLINE int32_t ferrule_dot_bytes(int32_t total, int32_t a, int32_t w) {
    total = ferrule_dot_halves(total, ferrule_even_bytes(a), ferrule_even_bytes(w));
    return ferrule_dot_halves(total, ferrule_odd_bytes(a), ferrule_odd_bytes(w));
}

FERRULE_INLINE int32_t ferrule_multiply_high(int32_t a, int32_t b) {
    int32_t high;
    __asm__("smmulr %0, %1, %2" : "=r"(high) : "r"(a), "r"(b));
    return high;
}

#define i32_dot_i8 ferrule_dot_bytes
#define i32_multiply_high ferrule_multiply_high

#endif
