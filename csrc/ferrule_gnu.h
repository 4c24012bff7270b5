/* Hints for GCC and Clang. None changes a result. */
#ifndef FERRULE_GNU_H
#define FERRULE_GNU_H

/* GCC 12 vectorises loops at -O2, and gets some wrong that hold an unrolled one: it drops lanes of
 * a conditional load, and mixes up the partial sums of bytes. Ferrule makes its own vectors. */
#if !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("no-tree-loop-vectorize")
#endif

#define FERRULE_INLINE static inline __attribute__((always_inline, unused))

#define FERRULE_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define FERRULE_UNROLL(count) FERRULE_PRAGMA(clang loop unroll(full))
#else
#define FERRULE_UNROLL(count) FERRULE_PRAGMA(GCC unroll count)
#endif

/* Into the second cache: what is fetched is used too much later for the first to keep it. */
#define ferrule_prefetch(address) __builtin_prefetch(address, 0, 2)

/* Into the first cache, for what is read a moment later. */
#define ferrule_prefetch_near(address) __builtin_prefetch(address, 0, 3)

/* Keeps later loads from being hoisted, to hold registers all through the loop before. */
#define ferrule_keep_below() __asm__ volatile("" ::: "memory")

/* Keeps constants out of the 16 vector registers, all of which the loop after needs. */
#if defined(__AVX__) && !defined(__AVX512F__)
#define ferrule_free_registers()                                                                   \
    __asm__ volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                     "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")
#else
#define ferrule_free_registers() ((void)0)
#endif

/* GCC for 64-bit Windows aligns the stack to 16 bytes, but spills wider vectors as if it had aligned
 * it to them. So the assembler is told to make each aligned move an unaligned one. */
#if defined(_WIN64) && defined(__AVX__) && !defined(__clang__)
#define FERRULE_UNALIGNED(aligned, unaligned)                                                      \
    __asm__(".macro " aligned " operands:vararg\n" unaligned " \\operands\n.endm");
FERRULE_UNALIGNED("vmovaps", "vmovups")
FERRULE_UNALIGNED("vmovapd", "vmovupd")
FERRULE_UNALIGNED("vmovdqa", "vmovdqu")
FERRULE_UNALIGNED("vmovdqa32", "vmovdqu32")
FERRULE_UNALIGNED("vmovdqa64", "vmovdqu64")
#endif

#endif
