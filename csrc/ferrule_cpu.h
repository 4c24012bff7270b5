/* Which features the CPU has, by the names that targets use. The runtime and every library ask here.
 *
 * The CPU is asked directly: /proc/cpuinfo describes the wrong one under an emulator. Bits are given
 * by number, since the headers of older compilers and C libraries have no names for many. */
#ifndef FERRULE_CPU_H
#define FERRULE_CPU_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint64_t words[8];
    uint64_t saved; /* the kinds of register that the kernel saves */
} ferrule_cpu;

/* A bit of one of those words, and the registers that its instructions use. */
typedef struct {
    const char *name;
    unsigned word, bit, saved;
} ferrule_feature;

#if defined(__x86_64__)
#include <cpuid.h>

enum { LEAF_1_ECX, LEAF_7_EBX, LEAF_7_ECX, LEAF_7_EDX, LEAF_7_1_EAX, LEAF_7_1_EDX, EXTENDED_ECX, AVX10 };
enum { YMM = 0x06, ZMM = 0xe6, APX = 1 << 19 }; /* in XCR0 */

static const ferrule_feature ferrule_features[] = {
    {"sse3", LEAF_1_ECX, 0, 0},
    {"ssse3", LEAF_1_ECX, 9, 0},
    {"sse4.1", LEAF_1_ECX, 19, 0},
    {"sse4.2", LEAF_1_ECX, 20, 0},
    {"sse4a", EXTENDED_ECX, 6, 0},
    {"popcnt", LEAF_1_ECX, 23, 0},
    {"lzcnt", EXTENDED_ECX, 5, 0},
    {"movbe", LEAF_1_ECX, 22, 0},
    {"bmi", LEAF_7_EBX, 3, 0},
    {"bmi2", LEAF_7_EBX, 8, 0},
    {"tbm", EXTENDED_ECX, 21, 0},
    {"gfni", LEAF_7_ECX, 8, 0},
    {"f16c", LEAF_1_ECX, 29, YMM},
    {"fma", LEAF_1_ECX, 12, YMM},
    {"fma4", EXTENDED_ECX, 16, YMM},
    {"xop", EXTENDED_ECX, 11, YMM},
    {"avx", LEAF_1_ECX, 28, YMM},
    {"avx2", LEAF_7_EBX, 5, YMM},
    {"avxifma", LEAF_7_1_EAX, 23, YMM},
    {"avxneconvert", LEAF_7_1_EDX, 5, YMM},
    {"avxvnni", LEAF_7_1_EAX, 4, YMM},
    {"avxvnniint8", LEAF_7_1_EDX, 4, YMM},
    {"avxvnniint16", LEAF_7_1_EDX, 10, YMM},
    {"avx512f", LEAF_7_EBX, 16, ZMM},
    {"avx512bf16", LEAF_7_1_EAX, 5, ZMM},
    {"avx512bitalg", LEAF_7_ECX, 12, ZMM},
    {"avx512bw", LEAF_7_EBX, 30, ZMM},
    {"avx512cd", LEAF_7_EBX, 28, ZMM},
    {"avx512dq", LEAF_7_EBX, 17, ZMM},
    {"avx512fp16", LEAF_7_EDX, 23, ZMM},
    {"avx512ifma", LEAF_7_EBX, 21, ZMM},
    {"avx512vbmi", LEAF_7_ECX, 1, ZMM},
    {"avx512vbmi2", LEAF_7_ECX, 6, ZMM},
    {"avx512vl", LEAF_7_EBX, 31, ZMM},
    {"avx512vnni", LEAF_7_ECX, 11, ZMM},
    {"avx512vpopcntdq", LEAF_7_ECX, 14, ZMM},
    {"avx10.1", AVX10, 0, ZMM},
    {"avx10.2", AVX10, 1, ZMM},
    {"apxf", LEAF_7_1_EDX, 21, APX},
};

/* Each leaf is read once, because a virtual machine traps each CPUID. */
static inline ferrule_cpu ferrule_cpu_read(void) {
    enum { HAS_XGETBV = 1 << 27, HAS_AVX10 = 1 << 19 };
    ferrule_cpu cpu = {{0}, 0};
    unsigned a, b, c, d;
    if (__get_cpuid(1, &a, &b, &c, &d)) cpu.words[LEAF_1_ECX] = c;
    if (__get_cpuid(0x80000001, &a, &b, &c, &d)) cpu.words[EXTENDED_ECX] = c;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
        cpu.words[LEAF_7_EBX] = b, cpu.words[LEAF_7_ECX] = c, cpu.words[LEAF_7_EDX] = d;
        if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d))
            cpu.words[LEAF_7_1_EAX] = a, cpu.words[LEAF_7_1_EDX] = d;
    }
    if (cpu.words[LEAF_7_1_EDX] & HAS_AVX10 && __get_cpuid_count(0x24, 0, &a, &b, &c, &d))
        cpu.words[AVX10] = (b & 0xff) >= 2 ? 3 : 1; /* a bit for each version */
    if (cpu.words[LEAF_1_ECX] & HAS_XGETBV) {
        __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
        cpu.saved = a;
    }
    return cpu;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

enum { HWCAP, HWCAP2 };

static const ferrule_feature ferrule_features[] = {
    {"fma", HWCAP, 0, 0},
    {"neon", HWCAP, 1, 0},
    {"crc", HWCAP, 7, 0},
    {"lse", HWCAP, 8, 0},
    {"fp16", HWCAP, 10, 0},
    {"rdm", HWCAP, 12, 0},
    {"fcma", HWCAP, 14, 0},
    {"rcpc", HWCAP, 15, 0},
    {"sha3", HWCAP, 17, 0},
    {"dotprod", HWCAP, 20, 0},
    {"sve", HWCAP, 22, 0},
    {"sve2", HWCAP2, 1, 0},
    {"frint", HWCAP2, 8, 0},
    {"i8mm", HWCAP2, 13, 0},
    {"bf16", HWCAP2, 14, 0},
    {"cssc", HWCAP2, 34, 0},
    {"mops", HWCAP2, 43, 0},
};

static inline ferrule_cpu ferrule_cpu_read(void) {
    return (ferrule_cpu){{getauxval(AT_HWCAP), getauxval(AT_HWCAP2)}, 0};
}

#else
static const ferrule_feature ferrule_features[] = {{"", 0, 0, 0}};
static inline ferrule_cpu ferrule_cpu_read(void) { return (ferrule_cpu){{0}, 0}; }
#endif

/* Whether the CPU and the kernel both support a feature. An unknown one is absent. */
static inline bool ferrule_cpu_offers(const ferrule_cpu *cpu, const char *name) {
    for (size_t i = 0; i < sizeof ferrule_features / sizeof *ferrule_features; i++) {
        const ferrule_feature *feature = &ferrule_features[i];
        if (strcmp(feature->name, name) == 0)
            return (cpu->words[feature->word] >> feature->bit & 1) &&
                   (cpu->saved & feature->saved) == feature->saved;
    }
    return false;
}

#endif
