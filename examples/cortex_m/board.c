/* Start-up, a clock, and output by semihosting. */
#include "board.h"

#include <stdint.h>
#include <string.h>

enum { WRITE_TEXT = 0x04, EXIT = 0x18, SUCCEEDED = 0x20026, FAILED = 0x20023 };

extern char data_start[], data_end[], data_source[], bss_start[], bss_end[], stack_top[];
int main(void);

static void ask_host(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { ask_host(WRITE_TEXT, (uintptr_t)text); }

static void fault(void) { ask_host(EXIT, FAILED); }

/* SysTick counts down in 24 bits, and interrupts each time round. */
static volatile struct { uint32_t control, reload, count; } *const systick = (void *)0xe000e010;
static volatile uint32_t laps;

static void lap(void) { laps++; }

uint32_t board_ticks(void) {
    uint32_t before, count;
    do {
        before = laps;
        count = systick->count;
    } while (before != laps);
    return before << 24 | (-count & 0xffffff);
}

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* turns the FPU on */
    __asm__ volatile("dsb; isb");
#endif
    memcpy(data_start, data_source, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    systick->reload = 0xffffff;
    systick->count = 0;
    systick->control = 7; /* runs from the core's clock, with its interrupt */
    ask_host(EXIT, main() == 0 ? SUCCEEDED : FAILED);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault, [14] = lap}};
