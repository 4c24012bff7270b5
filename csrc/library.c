/* The entry points of every library. They pick the first variant that the CPU can run, and complete
 * the caller's context. This file is built for the oldest CPU, and is the same for every model. */
#include <stddef.h>
#include <sys/mman.h>

#include "ferrule_cpu.h"
#include "ferrule_variant.h"
#include "pool.h"

unsigned char *ferrule_repacked;
static const ferrule_variant *chosen;

static bool suits(const ferrule_cpu *cpu, const ferrule_variant *variant) {
    for (const char *const *feature = variant->features; *feature; feature++)
        if (!ferrule_cpu_offers(cpu, *feature)) return false;
    return true;
}

/* NULL if the CPU can run none. Threads that race here all find the same. */
static const ferrule_variant *choose(void) {
    const ferrule_variant *variant = __atomic_load_n(&chosen, __ATOMIC_RELAXED);
    if (variant) return variant;
    const ferrule_cpu cpu = ferrule_cpu_read();
    for (variant = &ferrule_variant_0; variant && !suits(&cpu, variant);) variant = variant->next;
    __atomic_store_n(&chosen, variant, __ATOMIC_RELAXED);
    return variant;
}

static const unsigned char *weights_of(const ferrule_variant *variant,
                                       const ferrule_context *context) {
    return variant->weights ? variant->weights : context ? context->weights : NULL;
}

/* Threads that race here each make a copy, and one is kept. So a fork can leave no lock held. */
static int repack(const ferrule_variant *variant, const unsigned char *weights) {
    const size_t bytes = (size_t)variant->repacked_bytes;
    unsigned char *none = NULL;
    unsigned char *own = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (own == MAP_FAILED) return FERRULE_NO_MEMORY;
    madvise(own, bytes, MADV_HUGEPAGE); /* advice: the copy works without */
    for (int64_t i = 0; i < variant->repackings; i++)
        variant->repack(&variant->repacking[i], weights, own);
    mprotect(own, bytes, PROT_READ);
    if (!__atomic_compare_exchange_n(&ferrule_repacked, &none, own, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE))
        munmap(own, bytes);
    return 0;
}

__attribute__((destructor)) static void release(void) {
    if (ferrule_repacked) munmap(ferrule_repacked, (size_t)chosen->repacked_bytes);
}

int ferrule_prepare(const ferrule_context *context) {
    const ferrule_variant *variant = choose();
    if (!variant) return FERRULE_WRONG_CPU;
    const unsigned char *weights = weights_of(variant, context);
    if (variant->constants && !weights) return FERRULE_NEEDS_WEIGHTS;
    if (!variant->repackings || __atomic_load_n(&ferrule_repacked, __ATOMIC_ACQUIRE)) return 0;
    return repack(variant, weights);
}

int ferrule_plan(const int64_t *dims, int64_t workers, int64_t *sizes) {
    const ferrule_variant *variant = choose();
    if (!variant) return FERRULE_WRONG_CPU;
    if (!sizes || (variant->has_dims && !dims)) return FERRULE_NULL_ARGUMENT;
    return variant->plan(&(ferrule_context){.workers = workers > 1 ? workers : 1}, dims, sizes);
}

static void run_serially(const ferrule_context *context, ferrule_task *task, const void *closure,
                         int64_t count) {
    (void)context;
    if (count > 0) task(closure, 0, count, 0);
}

int ferrule_run(const ferrule_context *context, void *arena, const int64_t *dims,
                void *const *tensors) {
    const int status = ferrule_prepare(context);
    if (status) return status;
    const ferrule_variant *variant = choose();
    ferrule_context serial;
    if (!context || !context->parallel_for || context->workers < 1) {
        /* A caller that was built before contexts had a seed has a shorter one. */
        const size_t known = variant->is_random ? sizeof serial : offsetof(ferrule_context, seed);
        memset(&serial, 0, sizeof serial);
        if (context) memcpy(&serial, context, known);
        serial.parallel_for = run_serially, serial.workers = 1;
        context = &serial;
    }
    if (!tensors || (variant->has_dims && !dims)) return FERRULE_NULL_ARGUMENT;
    if (variant->has_heap && !(context->blocks && context->grow)) return FERRULE_NEEDS_BLOCKS;
    if (variant->has_states && !context->states) return FERRULE_NEEDS_STATES;
    return variant->run(context, arena, dims, tensors);
}

int ferrule_setup(void **states) {
    const ferrule_variant *variant = choose();
    if (!variant) return FERRULE_WRONG_CPU;
    if (!variant->setup) return 0;
    return states ? variant->setup(states) : FERRULE_NULL_ARGUMENT;
}

void ferrule_teardown(void **states) {
    const ferrule_variant *variant = choose();
    if (variant && variant->teardown && states) variant->teardown(states);
}

const void *ferrule_parameter(const ferrule_context *context, int64_t id) {
    const ferrule_variant *variant = choose();
    if (!variant) variant = &ferrule_variant_0; /* Reading weights takes none of its instructions. */
    const unsigned char *weights = weights_of(variant, context);
    if (id < 0 || id >= variant->constants || !weights) return NULL;
    for (int64_t i = 0; i < variant->repackings; i++)
        if (variant->repacking[i].id == id)
            return ferrule_prepare(context) ? NULL : ferrule_repacked + variant->repacking[i].to.offset;
    return weights + variant->offsets[id];
}

const char *ferrule_error(int code) {
    switch (code) {
    case FERRULE_WRONG_CPU: return "the model needs instructions that this CPU lacks";
    case FERRULE_NO_MEMORY: return "out of memory for the weights in this CPU's layout";
    case FERRULE_NULL_ARGUMENT: return "an array of sizes, tensors or states is NULL";
    case FERRULE_NEEDS_WEIGHTS: return "the weights are in a file, and the context has none";
    case FERRULE_NEEDS_BLOCKS: return "sizes depend on data, and the context lacks blocks or grow";
    case FERRULE_NEEDS_STATES: return "the model calls outside code, and the context has no states";
    }
    const ferrule_variant *variant = choose();
    return variant ? variant->fault_text(code) : "no such code";
}

static int plan(const ferrule_context *context, const int64_t *dims, int64_t *sizes) {
    return ferrule_plan(dims, context->workers, sizes);
}

/* The linker gives this the names that the model's header calls it by. */
FERRULE_EXPORT const ferrule_library *ferrule_functions(void) {
    static const ferrule_library functions = {
        plan,          ferrule_run,      ferrule_error,     ferrule_setup,
        ferrule_teardown, ferrule_pool_init, ferrule_pool_run, ferrule_pool_stop,
    };
    return &functions;
}
