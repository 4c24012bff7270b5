#include "host.h"

#include <pthread.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    HUGE_PAGE = 2 << 20,
    SMALLEST_BLOCK = 4096,
    /* The clock is read once in so many operations and bytes, so a small model never reads it. */
    WORK_PER_LOOK = 1 << 22,
    /* Some kernels do not know their work. */
    LEAST_WORK = WORK_PER_LOOK / 32,
    NANOSECONDS_TO_CANCEL = 5000000,
    NANOSECONDS_TO_SIGNAL = 50000000,
    /* A poll may have to wait for the GIL. The run then goes on for this many times as long. */
    RUNNING_PER_POLLING = 30,
    LONGEST_PAUSE = 250000000,
};

unsigned long ferrule_main_thread;

/* One run in progress, which is its context's `user`. */
typedef struct {
    const ferrule_workspace *workspace;
    int64_t work;        /* since the clock was last read */
    int64_t next_poll;   /* 0 until the clock is first read */
    int64_t last_kernel; /* when it ended, if the run is profiled */
    sigjmp_buf stop;
} progress;

/* Doubles at least, so that a loop's output is copied a constant number of times an element. */
static int grow(const ferrule_context *context, ferrule_block *block, int64_t bytes) {
    const progress *run = context->user;
    int64_t *capacity = &run->workspace->capacities[block - context->blocks];
    int64_t wanted = (bytes < 2 * block->bytes ? 2 * block->bytes : bytes) + SMALLEST_BLOCK;
    if (*capacity <= bytes) {
        /* Runs whose sizes creep up would otherwise each get new memory. */
        int64_t length = wanted < 2 * *capacity ? 2 * *capacity : wanted;
        uint8_t *data = ferrule_arena_new((size_t)length);
        if (data == NULL) return 0;
        if (block->data != NULL) {
            memcpy(data, block->data, (size_t)block->bytes);
            ferrule_arena_free(block->data, (size_t)*capacity);
        }
        block->data = data, *capacity = length;
    }
    block->bytes = wanted < *capacity ? wanted : *capacity;
    return 1;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Between kernels no other thread is at work, and the workspace owns all the run's memory. So
 * jumping out of the generated code loses nothing. */
static void poll_if_due(progress *run) {
    const ferrule_workspace *workspace = run->workspace;
    if (!workspace->cancel && (unsigned long)pthread_self() != ferrule_main_thread) return;
    int64_t now = nanoseconds();
    int64_t pause = workspace->cancel ? NANOSECONDS_TO_CANCEL : NANOSECONDS_TO_SIGNAL;
    if (now < run->next_poll) return;
    if (run->next_poll != 0) {
        if (workspace->poll(workspace->cancel)) siglongjmp(run->stop, 1);
        int64_t owed = RUNNING_PER_POLLING * (nanoseconds() - now);
        if (owed > pause) pause = owed < LONGEST_PAUSE ? owed : LONGEST_PAUSE;
    }
    run->next_poll = now + pause;
}

static void after_kernel(const ferrule_context *context, int64_t step, int64_t flops,
                         int64_t bytes) {
    progress *run = context->user;
    (void)step;
    if ((run->work += LEAST_WORK + flops + bytes) < WORK_PER_LOOK) return;
    run->work = 0;
    poll_if_due(run);
}

static void after_profiled_kernel(const ferrule_context *context, int64_t step, int64_t flops,
                                  int64_t bytes) {
    progress *run = context->user;
    ferrule_tally *tally = &run->workspace->tallies[step];
    int64_t now = nanoseconds();
    tally->calls++, tally->flops += flops, tally->bytes += bytes;
    tally->nanoseconds += now - run->last_kernel;
    run->last_kernel = now;
    after_kernel(context, step, flops, bytes);
}

static int run_until_stopped(const ferrule_binding *binding, const ferrule_context *context,
                             void *const *tensors) {
    progress *run = context->user;
    if (sigsetjmp(run->stop, 0)) return FERRULE_STOPPED;
    return binding->run(context, run->workspace->arena, binding->dims, tensors);
}

int ferrule_call(const ferrule_binding *binding, ferrule_workspace *workspace,
                 void *const *tensors) {
    for (int64_t input = 0; input < binding->inputs; input++)
        if ((uintptr_t)tensors[input] & (binding->alignments[input] - 1u))
            return FERRULE_MISALIGNED;
    progress run;
    run.workspace = workspace, run.work = run.next_poll = 0;
    ferrule_context context = binding->context;
    context.blocks = workspace->blocks, context.grow = grow, context.states = workspace->states;
    context.trace = after_kernel, context.user = &run;
    if (workspace->generator) {
        context.seed = workspace->generator->seed;
        context.run = __atomic_fetch_add(&workspace->generator->runs, 1, __ATOMIC_RELAXED);
    }
    if (workspace->tallies) context.trace = after_profiled_kernel, run.last_kernel = nanoseconds();

    int code = run_until_stopped(binding, &context, tensors);
    workspace->heap_used = workspace->heap_held = 0;
    for (int64_t i = 0; i < workspace->block_count; i++) {
        workspace->heap_used += workspace->blocks[i].bytes;
        workspace->heap_held += workspace->capacities[i];
        workspace->blocks[i].bytes = 0;
    }
    return code;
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
