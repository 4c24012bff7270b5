/* Runs a model on each frame of a sample. It prints the ticks and the stack that this took, and
 * then the outputs, as words in hex. sample.h has the frames, and names the outputs' type. */
#include "board.h"
#include "net.h"
#include "sample.h"

enum { FRAMES = sizeof sample / sizeof sample[0], WATCHED_WORDS = 4096, UNTOUCHED = 0x5eed5eed };

static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
static union {
    output_element elements[OUTPUT_ELEMENTS];
    uint32_t words[(OUTPUT_ELEMENTS * sizeof(output_element) + 3) / 4];
} outputs[FRAMES];

static void print_word(uint32_t word) {
    char text[] = "........\n";
    for (int digit = 7; digit >= 0; digit--, word >>= 4) text[digit] = "0123456789abcdef"[word & 15];
    board_print(text);
}

static int run(int frame) {
#ifdef HAS_STATE
    static net_state state;
    return net_step(&state, arena, sample[frame].elements, outputs[frame].elements);
#else
    return net_run(arena, sample[frame].elements, outputs[frame].elements);
#endif
}

int main(void) {
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int depth = 1; depth <= WATCHED_WORDS; depth++) top[-depth] = UNTOUCHED;

    const uint32_t start = board_ticks();
    for (int frame = 0; frame < FRAMES; frame++) {
        const int code = run(frame);
        if (code != 0) {
            board_print(net_error(code));
            return 1;
        }
    }
    const uint32_t ticks = board_ticks() - start;

    uint32_t depth = WATCHED_WORDS;
    while (depth > 0 && *(top - depth) == UNTOUCHED) depth--;
    print_word(ticks);
    print_word(4 * depth);
    for (int frame = 0; frame < FRAMES; frame++) {
        for (size_t i = 0; i < sizeof outputs[0].words / 4; i++) print_word(outputs[frame].words[i]);
    }
    return 0;
}
