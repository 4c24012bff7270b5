/* oneDNN's primitives as plain calls on float32 tensors. Each gives 0, or oneDNN's status.
 *
 * A call's primitive is made when it first runs, and again if its shapes or threads change. oneDNN
 * picks the layout of weights and the size of its workspace only then, for the CPU that it finds, so
 * those two are on the heap. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#if DNNL_VERSION_MAJOR != 2
#error "The backend onednn needs version 2 of oneDNN."
#endif

#define TRY(call)                                  \
    do {                                           \
        const dnnl_status_t status = (call);       \
        if (status != dnnl_success) return status; \
    } while (0)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MOST_OPERANDS = 4, ALIGNMENT = 64 };

/* Weak, so that they are those of whichever OpenMP library oneDNN was built with, if any. */
extern int omp_get_max_threads(void) __attribute__((weak));
extern void omp_set_num_threads(int) __attribute__((weak));
extern int omp_pause_resource_all(int) __attribute__((weak));

/* A forked child has none of OpenMP's threads, and would wait for them for ever. So they end before
 * a fork, and when a model closes, which may unload that handler. The next call starts new ones. */
static void end_threads(void) {
    enum { PAUSE_SOFT = 1 };
    if (omp_pause_resource_all) omp_pause_resource_all(PAUSE_SOFT);
}

static void end_threads_before_forks(void) { pthread_atfork(end_threads, NULL, NULL); }

typedef struct {
    const float *data;
    dnnl_memory_desc_t layout;
} tensor;

typedef struct {
    int role;
    tensor value;
} operand;

typedef struct {
    const void *descriptor; /* of the operation, or NULL for a reorder */
    const operand *operands;
    int count;
    int sum;
    int constant; /* whether the weights are the same in every run */
} request;

typedef struct {
    dnnl_primitive_t primitive;
    int64_t threads;
    dnnl_memory_t given[MOST_OPERANDS], workspace;
    dnnl_memory_t packed; /* the weights, if the primitive wants another layout */
    dnnl_primitive_t packer;
    int is_packed;
} plan;

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    plan *plans;
    int64_t plan_count;
    void *workspace;
    size_t workspace_bytes;
} library;

typedef struct {
    library *library;
    int64_t slot, threads;
} site;

static inline tensor row_major(const float *data, int rank, const int64_t *shape) {
    tensor result = {data, {0}};
    dnnl_memory_desc_init_by_strides(&result.layout, rank, shape, dnnl_f32, NULL);
    return result;
}

static inline tensor channels_last(const float *data, int rank, const int64_t *shape) {
    const dnnl_format_tag_t tags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
    tensor result = {data, {0}};
    dnnl_memory_desc_init_by_tag(&result.layout, rank, shape, dnnl_f32, tags[rank - 3]);
    return result;
}

static inline dnnl_memory_desc_t any_layout(tensor x) {
    dnnl_memory_desc_t any = {0};
    dnnl_memory_desc_init_by_tag(&any, x.layout.ndims, x.layout.dims, dnnl_f32, dnnl_format_tag_any);
    return any;
}

static int is_empty(tensor x) {
    for (int axis = 0; axis < x.layout.ndims; axis++)
        if (x.layout.dims[axis] == 0) return 1;
    return 0;
}

static const dnnl_memory_desc_t *layout_of(const_dnnl_memory_t memory) {
    const dnnl_memory_desc_t *layout = NULL;
    dnnl_memory_get_memory_desc(memory, &layout);
    return layout;
}

static void forget(plan *p) {
    dnnl_primitive_destroy(p->primitive);
    dnnl_primitive_destroy(p->packer);
    dnnl_memory_destroy(p->packed);
    dnnl_memory_destroy(p->workspace);
    for (int i = 0; i < MOST_OPERANDS; i++) dnnl_memory_destroy(p->given[i]);
    *p = (plan){0};
}

static void library_close(library *l) {
    for (int64_t i = 0; i < l->plan_count; i++) forget(&l->plans[i]);
    dnnl_stream_destroy(l->stream);
    dnnl_engine_destroy(l->engine);
    free(l->plans);
    free(l->workspace);
    free(l);
    end_threads();
}

static int library_open(void **state) {
    /* oneDNN's threads outlive the model, so unloading the model must not unload their code. */
    Dl_info where;
    if (dladdr(dnnl_version(), &where)) {
        void *pinned = dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
        if (pinned) dlclose(pinned);
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, end_threads_before_forks);
    library *l = calloc(1, sizeof *l);
    if (!l) return dnnl_out_of_memory;
    dnnl_status_t status = dnnl_engine_create(&l->engine, dnnl_cpu, 0);
    if (!status) status = dnnl_stream_create(&l->stream, l->engine, dnnl_stream_default_flags);
    if (status) library_close(l);
    else *state = l;
    return status;
}

static dnnl_status_t describe(library *l, const request *r, dnnl_primitive_desc_t *description) {
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t after = NULL;
    dnnl_status_t status = dnnl_primitive_attr_create(&attributes);
    if (!status) status = dnnl_post_ops_create(&after);
    if (!status && r->sum) status = dnnl_post_ops_append_sum(after, 1);
    if (!status) status = dnnl_primitive_attr_set_post_ops(attributes, after);
    /* oneDNN's own workspace belongs to a thread, and a model may move between threads. */
    if (!status)
        status = dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user);
    if (!status && r->descriptor)
        status = dnnl_primitive_desc_create(description, r->descriptor, attributes, l->engine, NULL);
    else if (!status)
        status = dnnl_reorder_primitive_desc_create(description, &r->operands[0].value.layout,
                                                    l->engine, &r->operands[1].value.layout,
                                                    l->engine, attributes);
    dnnl_post_ops_destroy(after);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

static dnnl_status_t plan_packing(library *l, plan *p, const dnnl_memory_desc_t *given,
                                  const dnnl_memory_desc_t *wanted) {
    if (dnnl_memory_desc_equal(given, wanted)) return dnnl_success;
    dnnl_primitive_desc_t description;
    TRY(dnnl_memory_create(&p->packed, wanted, l->engine, DNNL_MEMORY_ALLOCATE));
    TRY(dnnl_reorder_primitive_desc_create(&description, given, l->engine, wanted, l->engine, NULL));
    const dnnl_status_t status = dnnl_primitive_create(&p->packer, description);
    dnnl_primitive_desc_destroy(description);
    return status;
}

static dnnl_status_t reserve_workspace(library *l, size_t bytes) {
    if (bytes <= l->workspace_bytes) return dnnl_success;
    void *larger = aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    if (!larger) return dnnl_out_of_memory;
    free(l->workspace);
    l->workspace = larger;
    l->workspace_bytes = bytes;
    return dnnl_success;
}

static dnnl_status_t fill_plan(library *l, plan *p, const request *r,
                               const_dnnl_primitive_desc_t description) {
    for (int i = 0; i < r->count; i++) {
        const dnnl_memory_desc_t *given = &r->operands[i].value.layout;
        TRY(dnnl_memory_create(&p->given[i], given, l->engine, DNNL_MEMORY_NONE));
        if (r->operands[i].role == DNNL_ARG_WEIGHTS)
            TRY(plan_packing(l, p, given,
                             dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0)));
    }
    const dnnl_memory_desc_t *workspace =
        dnnl_primitive_desc_query_md(description, dnnl_query_scratchpad_md, 0);
    TRY(reserve_workspace(l, dnnl_memory_desc_get_size(workspace)));
    TRY(dnnl_memory_create(&p->workspace, workspace, l->engine, DNNL_MEMORY_NONE));
    return dnnl_primitive_create(&p->primitive, description);
}

static int suits(const plan *p, const request *r, int64_t threads) {
    if (!p->primitive || p->threads != threads) return 0;
    for (int i = 0; i < r->count; i++)
        if (!dnnl_memory_desc_equal(layout_of(p->given[i]), &r->operands[i].value.layout)) return 0;
    return 1;
}

static dnnl_status_t find_plan(site at, const request *r, plan **found) {
    library *l = at.library;
    if (at.slot >= l->plan_count) {
        const int64_t count = 2 * at.slot + 1;
        plan *plans = realloc(l->plans, (size_t)count * sizeof *plans);
        if (!plans) return dnnl_out_of_memory;
        memset(plans + l->plan_count, 0, (size_t)(count - l->plan_count) * sizeof *plans);
        l->plans = plans;
        l->plan_count = count;
    }
    plan *p = *found = &l->plans[at.slot];
    if (suits(p, r, at.threads)) return dnnl_success;
    forget(p);
    p->threads = at.threads;
    dnnl_primitive_desc_t description;
    TRY(describe(l, r, &description));
    const dnnl_status_t status = fill_plan(l, p, r, description);
    dnnl_primitive_desc_destroy(description);
    return status;
}

static dnnl_status_t run_plan(site at, const request *r) {
    library *l = at.library;
    plan *p;
    TRY(find_plan(at, r, &p));
    TRY(dnnl_memory_set_data_handle(p->workspace, l->workspace));
    dnnl_exec_arg_t arguments[MOST_OPERANDS + 1] = {{DNNL_ARG_SCRATCHPAD, p->workspace}};
    for (int i = 0; i < r->count; i++) {
        const int role = r->operands[i].role, packs = role == DNNL_ARG_WEIGHTS && p->packed;
        TRY(dnnl_memory_set_data_handle(p->given[i], (void *)r->operands[i].value.data));
        if (packs && !p->is_packed) {
            const dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, p->given[i]}, {DNNL_ARG_TO, p->packed}};
            TRY(dnnl_primitive_execute(p->packer, l->stream, COUNT(ends), ends));
            p->is_packed = r->constant;
        }
        arguments[i + 1] = (dnnl_exec_arg_t){role, packs ? p->packed : p->given[i]};
    }
    TRY(dnnl_primitive_execute(p->primitive, l->stream, r->count + 1, arguments));
    return dnnl_stream_wait(l->stream);
}

static int execute(site at, request r) {
    /* oneDNN skips a call with any empty operand, which would leave the result unwritten. */
    for (int i = 0; i < r.count; i++)
        if (is_empty(r.operands[i].value)) return dnnl_invalid_arguments;
    const int threads = omp_get_max_threads ? omp_get_max_threads() : 0;
    if (threads) omp_set_num_threads((int)at.threads);
    const dnnl_status_t status = run_plan(at, &r);
    if (threads) omp_set_num_threads(threads);
    return status;
}

static inline int reorder(site at, tensor x, tensor y) {
    if (is_empty(y)) return 0;
    const operand operands[] = {{DNNL_ARG_FROM, x}, {DNNL_ARG_TO, y}};
    return execute(at, (request){.operands = operands, .count = COUNT(operands)});
}

static inline size_t element_count(tensor x) {
    return dnnl_memory_desc_get_size(&x.layout) / sizeof(float);
}

/* ReLU in place. oneDNN's own turns NaN into 0. Compilers vectorise the loop of fixed length. */
static inline void rectify(tensor y) {
    enum { BLOCK = 16 };
    float *data = (float *)y.data, *const end = data + element_count(y);
    for (; end - data >= BLOCK; data += BLOCK)
        for (int i = 0; i < BLOCK; i++) data[i] = data[i] < 0 ? 0 : data[i];
    for (; data < end; data++) *data = *data < 0 ? 0 : *data;
}

/* oneDNN's activations clamp their inputs, which loses NaN. */
static inline void restore_nans(tensor x, tensor y) {
    for (size_t i = 0, count = element_count(y); i < count; i++)
        if (x.data[i] != x.data[i]) ((float *)y.data)[i] = x.data[i];
}

/* With `sum`, the result is added to what y holds. `gaps` is each dilation less 1. */
static inline int convolution(site at, tensor x, tensor weights, tensor bias, tensor y,
                              const int64_t *strides, const int64_t *gaps, const int64_t *before,
                              const int64_t *after, int constant, int sum, int relu) {
    if (is_empty(y)) return 0;
    const dnnl_memory_desc_t any = any_layout(weights);
    dnnl_convolution_desc_t descriptor;
    TRY(dnnl_dilated_convolution_forward_desc_init(
        &descriptor, dnnl_forward_inference, dnnl_convolution_direct, &x.layout, &any, &bias.layout,
        &y.layout, strides, gaps, before, after));
    const operand operands[] = {
        {DNNL_ARG_SRC, x}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_BIAS, bias}, {DNNL_ARG_DST, y}};
    TRY(execute(at, (request){&descriptor, operands, COUNT(operands), sum, constant}));
    if (relu) rectify(y);
    return 0;
}

static inline int average_pool(site at, tensor x, tensor y, const int64_t *sizes,
                               const int64_t *strides, const int64_t *gaps, const int64_t *before,
                               const int64_t *after) {
    if (is_empty(y)) return 0;
    dnnl_pooling_v2_desc_t descriptor;
    TRY(dnnl_pooling_v2_forward_desc_init(&descriptor, dnnl_forward_inference,
                                          dnnl_pooling_avg_include_padding, &x.layout, &y.layout,
                                          strides, sizes, gaps, before, after));
    const operand operands[] = {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}};
    return execute(at, (request){&descriptor, operands, .count = COUNT(operands)});
}

static inline int matmul(site at, tensor a, tensor b, tensor y, int constant) {
    if (is_empty(y)) return 0;
    if (is_empty(a)) {
        memset((void *)y.data, 0, dnnl_memory_desc_get_size(&y.layout));
        return 0;
    }
    const dnnl_memory_desc_t right = constant ? any_layout(b) : b.layout;
    dnnl_matmul_desc_t descriptor;
    TRY(dnnl_matmul_desc_init(&descriptor, &a.layout, &right, NULL, &y.layout));
    const operand operands[] = {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, y}};
    return execute(at, (request){&descriptor, operands, COUNT(operands), .constant = constant});
}

static inline int unary(site at, dnnl_alg_kind_t kind, tensor x, tensor y) {
    if (is_empty(y)) return 0;
    dnnl_eltwise_desc_t descriptor;
    TRY(dnnl_eltwise_forward_desc_init(&descriptor, dnnl_forward_inference, kind, &x.layout, 0, 0));
    const operand operands[] = {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}};
    TRY(execute(at, (request){&descriptor, operands, .count = COUNT(operands)}));
    restore_nans(x, y);
    return 0;
}

static inline int binary(site at, dnnl_alg_kind_t kind, tensor a, tensor b, tensor y) {
    if (is_empty(y)) return 0;
    dnnl_binary_desc_t descriptor;
    TRY(dnnl_binary_desc_init(&descriptor, kind, &a.layout, &b.layout, &y.layout));
    const operand operands[] = {{DNNL_ARG_SRC_0, a}, {DNNL_ARG_SRC_1, b}, {DNNL_ARG_DST, y}};
    return execute(at, (request){&descriptor, operands, .count = COUNT(operands)});
}
