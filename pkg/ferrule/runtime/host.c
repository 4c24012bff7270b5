#include "host.h"

#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { HUGE_PAGE = 2 << 20, SMALLEST_BLOCK = 4096 };

/* Doubles at least, so that a loop's output is copied a constant number of times an element. */
static int grow(const ferrule_context *context, ferrule_block *block, int64_t bytes) {
    (void)context;
    int64_t wanted = (bytes < 2 * block->bytes ? 2 * block->bytes : bytes) + SMALLEST_BLOCK;
    uint8_t *data = ferrule_arena_new((size_t)wanted);
    if (data == NULL) return 0;
    if (block->data != NULL) {
        memcpy(data, block->data, (size_t)block->bytes);
        ferrule_arena_free(block->data, (size_t)block->bytes);
    }
    *block = (ferrule_block){data, wanted};
    return 1;
}

typedef struct {
    ferrule_tally *tallies;
    int64_t last;
} stopwatch;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void trace(const ferrule_context *context, int64_t step, int64_t flops, int64_t bytes) {
    stopwatch *watch = context->user;
    ferrule_tally *tally = &watch->tallies[step];
    int64_t now = nanoseconds();
    tally->calls++, tally->flops += flops, tally->bytes += bytes;
    tally->nanoseconds += now - watch->last;
    watch->last = now;
}

int ferrule_call(const ferrule_binding *binding, const ferrule_workspace *workspace,
                 void *const *tensors) {
    for (int64_t input = 0; input < binding->inputs; input++)
        if ((uintptr_t)tensors[input] & (binding->alignments[input] - 1u))
            return FERRULE_MISALIGNED;
    ferrule_context context = binding->context;
    context.blocks = workspace->blocks, context.grow = grow, context.states = workspace->states;
    if (workspace->generator) {
        context.seed = workspace->generator->seed;
        context.run = __atomic_fetch_add(&workspace->generator->runs, 1, __ATOMIC_RELAXED);
    }
    stopwatch watch = {workspace->tallies, workspace->tallies ? nanoseconds() : 0};
    if (workspace->tallies) context.trace = trace, context.user = &watch;
    return binding->run(&context, workspace->arena, binding->dims, tensors);
}

static size_t round_to_huge_pages(size_t bytes) {
    return (bytes + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

/* From half a huge page up, the memory that rounding wastes is worth the TLB misses it saves. */
static bool is_large(size_t bytes) { return bytes >= HUGE_PAGE / 2; }

static size_t mapped_bytes(size_t bytes) {
    if (is_large(bytes)) return round_to_huge_pages(bytes);
    return bytes > 0 ? bytes : 1;
}

void *ferrule_arena_new(size_t bytes) {
    size_t length = mapped_bytes(bytes);
    size_t slack = is_large(bytes) ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (slack == 0) return start;

    size_t before = round_to_huge_pages((uintptr_t)start) - (uintptr_t)start;
    if (before > 0) munmap(start, before);
    munmap(start + before + length, slack - before);
    madvise(start + before, length, MADV_HUGEPAGE); /* advice: the arena works without */
    return start + before;
}

void ferrule_arena_free(void *arena, size_t bytes) { munmap(arena, mapped_bytes(bytes)); }
