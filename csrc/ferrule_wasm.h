/* The products of WebAssembly's SIMD128, whose only sum of products takes pairs of halves. */
#ifndef FERRULE_WASM_H
#define FERRULE_WASM_H

#include <wasm_simd128.h>

#include "ferrule_gnu.h"
#include "ferrule_scalar.h"

FERRULE_INLINE v128_t i32x4_dot_i16(v128_t total, v128_t a, v128_t w) {
    return wasm_i32x4_add(total, wasm_i32x4_dot_i16x8(a, w));
}

FERRULE_INLINE v128_t i32x4_load_pairs(const int16_t *from) { return wasm_i16x8_load8x8(from); }

FERRULE_INLINE v128_t ferrule_even_bytes(v128_t x) { return wasm_i16x8_shr(wasm_i16x8_shl(x, 8), 8); }

FERRULE_INLINE v128_t i32x4_dot_i8(v128_t total, v128_t a, v128_t w) {
    total = i32x4_dot_i16(total, ferrule_even_bytes(a), ferrule_even_bytes(w));
    return i32x4_dot_i16(total, wasm_i16x8_shr(a, 8), wasm_i16x8_shr(w, 8));
}

#endif
