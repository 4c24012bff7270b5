/* A loop is cut into units, and each worker is dealt a contiguous share of them. The same loop
 * is always dealt alike, so a layer finds its input in the cache of the core that wrote it.
 * A worker eats its share from the front, and then others' shares from the back.
 *
 * A hand-off costs what its cache misses cost. So all that passes between the caller and one
 * worker lies in one cache line, and no line is written by every thread. */
#include "ferrule_platform.h" /* first, as it chooses what the system's headers declare */

#include "pool.h"

#include <stdatomic.h>
#include <string.h>

enum {
    /* A bite is half of what is left of a share: five calls, and a tail of a sixteenth. */
    UNITS_PER_SHARE = 16,
    /* Longer than a serial kernel, or than the Python between two runs. */
    SPIN_NANOSECONDS = 1000 * 1000,
    /* Some tens of microseconds. With more threads than cores, a spinner is in someone's way. */
    SPINS_PER_YIELD = 1024,
    /* CPUs fetch cache lines in pairs. */
    SEPARATION = 128,
};

/* The caller moves IDLE or ASLEEP to OFFERED, and takes back an offer that was not accepted.
 * The worker makes every other move. */
enum state { IDLE, ASLEEP, OFFERED, RUNNING };

struct loop {
    ferrule_task *task;
    const void *closure;
    int64_t count;
    uint64_t float_mode;
    uint32_t units, workers;
};

struct worker {
    _Alignas(SEPARATION) atomic_int state;
    /* Units not yet taken, as begin << 16 | end. Empty between loops. */
    _Atomic uint32_t share;
    struct loop loop;

    _Alignas(SEPARATION) ferrule_thread thread; /* woken once for each move out of ASLEEP */
    ferrule_pool *pool;
};

_Static_assert(FERRULE_POOL_MAX_WORKERS * UNITS_PER_SHARE < 1 << 16, "a share has 16-bit ends");

struct ferrule_pool {
    atomic_bool busy; /* its holder is worker 0, and owns `threads` */
    uint32_t threads, capacity;
    struct worker workers[];
};

_Static_assert(sizeof(ferrule_pool) + SEPARATION <= FERRULE_POOL_BYTES(0) &&
                   sizeof(struct worker) <= FERRULE_POOL_BYTES(1) - FERRULE_POOL_BYTES(0),
               "a pool fits the memory that it asks for");

static uint32_t pack_share(uint32_t begin, uint32_t end) { return begin << 16 | end; }

/* count * unit / units, without overflow. */
static int64_t first_item(const struct loop *loop, uint32_t unit) {
    uint32_t spare = (uint32_t)(loop->count % loop->units);
    return loop->count / loop->units * unit + spare * unit / loop->units;
}

static void eat_share(ferrule_pool *pool, const struct loop *loop, uint32_t owner, uint32_t eater) {
    _Atomic uint32_t *share = &pool->workers[owner].share;
    for (;;) {
        uint32_t left = atomic_load_explicit(share, memory_order_relaxed);
        uint32_t begin = left >> 16, end = left & 0xffff;
        if (begin == end) return;
        uint32_t bite = (end - begin + 1) / 2;
        uint32_t first = eater == owner ? begin : end - bite;
        uint32_t rest = eater == owner ? pack_share(begin + bite, end) : pack_share(begin, first);
        if (atomic_compare_exchange_weak(share, &left, rest))
            loop->task(loop->closure, first_item(loop, first), first_item(loop, first + bite),
                       eater);
    }
}

static void take_part(ferrule_pool *pool, const struct loop *loop, uint32_t self) {
    for (uint32_t owner = self; owner < loop->workers; owner++) eat_share(pool, loop, owner, self);
    for (uint32_t owner = 0; owner < self; owner++) eat_share(pool, loop, owner, self);
}

static bool move(struct worker *worker, int from, int to) {
    return atomic_load_explicit(&worker->state, memory_order_relaxed) == from &&
           atomic_compare_exchange_strong(&worker->state, &from, to);
}

static void accept_offer(struct worker *self) {
    int64_t deadline = 0;
    for (uint32_t spins = 1; !move(self, OFFERED, RUNNING); spins++) {
        ferrule_relax();
        if (spins % SPINS_PER_YIELD != 0) continue;
        if (deadline == 0) deadline = ferrule_nanoseconds() + SPIN_NANOSECONDS;
        ferrule_yield();
        if (ferrule_nanoseconds() > deadline && move(self, IDLE, ASLEEP)) {
            ferrule_thread_sleep(&self->thread);
            deadline = 0;
        }
    }
}

static void work(void *argument) {
    struct worker *self = argument;
    ferrule_thread_sleep(&self->thread);
    for (;;) {
        accept_offer(self);
        struct loop loop = self->loop;
        if (loop.task == NULL) return;
        if (ferrule_float_mode() != loop.float_mode) ferrule_set_float_mode(loop.float_mode);
        take_part(self->pool, &loop, (uint32_t)(self - self->pool->workers));
        atomic_store_explicit(&self->state, IDLE, memory_order_release);
    }
}

static bool start_thread(ferrule_pool *pool, struct worker *worker) {
    worker->pool = pool;
    atomic_store(&worker->state, ASLEEP);
    return ferrule_thread_start(&worker->thread, work, worker);
}

/* How many workers there are for a loop: fewer than wanted if the system refuses a thread. */
static uint32_t recruit(ferrule_pool *pool, int64_t wanted) {
    if (wanted > pool->capacity) wanted = pool->capacity;
    while (pool->threads + 1 < wanted && start_thread(pool, &pool->workers[pool->threads + 1]))
        pool->threads++;
    return pool->threads + 1 < wanted ? pool->threads + 1 : (uint32_t)wanted;
}

static void offer(struct worker *worker, const struct loop *loop) {
    worker->loop = *loop;
    if (atomic_exchange(&worker->state, OFFERED) == ASLEEP) ferrule_thread_wake(&worker->thread);
}

static void deal(ferrule_pool *pool, const struct loop *loop, uint32_t index) {
    struct worker *worker = &pool->workers[index];
    uint32_t begin = loop->units * index / loop->workers;
    uint32_t end = loop->units * (index + 1) / loop->workers;
    atomic_store_explicit(&worker->share, pack_share(begin, end), memory_order_relaxed);
    if (index > 0) offer(worker, loop);
}

/* Every share is empty by now, so only a worker that is in the loop needs waiting for. */
static void dismiss(struct worker *worker) {
    if (move(worker, OFFERED, IDLE)) return;
    for (uint32_t spins = 1; atomic_load(&worker->state) == RUNNING; spins++) {
        ferrule_relax();
        if (spins % SPINS_PER_YIELD == 0) ferrule_yield();
    }
}

ferrule_pool *ferrule_pool_init(void *memory, int64_t workers) {
    ferrule_pool *pool = (void *)((char *)memory + -(uintptr_t)memory % SEPARATION);
    memset(pool, 0, sizeof *pool + (size_t)workers * sizeof *pool->workers);
    pool->capacity = (uint32_t)workers;
    return pool;
}

void ferrule_pool_run(ferrule_pool *pool, int64_t most, ferrule_task *task, const void *closure,
                      int64_t count) {
    if (count <= 0) return;
    int64_t wanted = most < count ? most : count;
    if (wanted <= 1 || atomic_exchange_explicit(&pool->busy, true, memory_order_acquire)) {
        task(closure, 0, count, 0);
        return;
    }
    uint32_t workers = recruit(pool, wanted);
    uint32_t units = workers * UNITS_PER_SHARE;
    if (units > count) units = (uint32_t)count;
    struct loop loop = {task, closure, count, ferrule_float_mode(), units, workers};

    for (uint32_t index = 0; index < workers; index++) deal(pool, &loop, index);
    take_part(pool, &loop, 0);
    for (uint32_t index = 1; index < workers; index++) dismiss(&pool->workers[index]);
    atomic_store_explicit(&pool->busy, false, memory_order_release);
}

void ferrule_pool_stop(ferrule_pool *pool) {
    for (; pool->threads > 0; pool->threads--) {
        struct worker *worker = &pool->workers[pool->threads];
        offer(worker, &(struct loop){.task = NULL});
        ferrule_thread_join(&worker->thread);
    }
}
