/* All that the thread pool needs of a system: Windows, or POSIX with one refinement for Linux.
 * Include it before any other header. */
#ifndef FERRULE_PLATFORM_H
#define FERRULE_PLATFORM_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdbool.h>
#include <stdint.h>

/* The floating-point mode is rounding and flushing to zero, without the sticky status flags. */
#if defined(__x86_64__)
static inline uint64_t ferrule_float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static inline void ferrule_set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static inline void ferrule_relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
static inline uint64_t ferrule_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void ferrule_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
static inline void ferrule_relax(void) { __asm__ volatile("isb"); }
#else
#include <fenv.h>
static inline uint64_t ferrule_float_mode(void) { return (uint64_t)fegetround(); }
static inline void ferrule_set_float_mode(uint64_t mode) { fesetround((int)mode); }
static inline void ferrule_relax(void) {}
#endif

#if defined(_WIN32)
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

/* A thread that sleeps until it is woken. A wake that comes first is remembered. */
typedef struct {
    void (*run)(void *);
    void *argument;
    HANDLE handle, alarm;
} ferrule_thread;

static inline DWORD WINAPI ferrule_thread_main(void *argument) {
    const ferrule_thread *self = argument;
    self->run(self->argument);
    return 0;
}

static inline bool ferrule_thread_start(ferrule_thread *thread, void (*run)(void *), void *argument) {
    *thread = (ferrule_thread){run, argument, NULL, CreateEventW(NULL, FALSE, FALSE, NULL)};
    if (!thread->alarm) return false;
    thread->handle = CreateThread(NULL, 0, ferrule_thread_main, thread, 0, NULL);
    if (!thread->handle) CloseHandle(thread->alarm);
    return thread->handle != NULL;
}

static inline void ferrule_thread_join(ferrule_thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    CloseHandle(thread->alarm);
}

static inline void ferrule_thread_sleep(ferrule_thread *self) {
    WaitForSingleObject(self->alarm, INFINITE);
}

static inline void ferrule_thread_wake(ferrule_thread *thread) { SetEvent(thread->alarm); }
static inline void ferrule_yield(void) { SwitchToThread(); }

static inline int64_t ferrule_nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)rate.QuadPart);
}

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#if defined(__linux__) && !defined(__ANDROID__)
#define FERRULE_STEERS_THREADS
#endif

/* The same, on a condition variable, since macOS has no unnamed semaphores. */
typedef struct {
    void (*run)(void *);
    void *argument;
    pthread_t handle;
    pthread_mutex_t lock;
    pthread_cond_t alarm;
    bool is_woken;
#ifdef FERRULE_STEERS_THREADS
    bool is_steered;   /* whether the waker narrowed this thread's affinity... */
    cpu_set_t allowed; /* ...from this */
#endif
} ferrule_thread;

static inline void *ferrule_thread_main(void *argument) {
    const ferrule_thread *self = argument;
    self->run(self->argument);
    return NULL;
}

/* Signals are blocked in the new thread, so that they reach the application's own. */
static inline bool ferrule_thread_start(ferrule_thread *thread, void (*run)(void *), void *argument) {
    sigset_t all, before;
    *thread = (ferrule_thread){.run = run,
                               .argument = argument,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .alarm = PTHREAD_COND_INITIALIZER};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool started = pthread_create(&thread->handle, NULL, ferrule_thread_main, thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
#if defined(__linux__)
    if (started) pthread_setname_np(thread->handle, "ferrule");
#endif
    return started;
}

static inline void ferrule_thread_join(ferrule_thread *thread) {
    pthread_join(thread->handle, NULL);
    pthread_cond_destroy(&thread->alarm);
    pthread_mutex_destroy(&thread->lock);
}

static inline void ferrule_thread_sleep(ferrule_thread *self) {
    pthread_mutex_lock(&self->lock);
    while (!self->is_woken) pthread_cond_wait(&self->alarm, &self->lock);
    self->is_woken = false;
    pthread_mutex_unlock(&self->lock);
#ifdef FERRULE_STEERS_THREADS
    if (self->is_steered) sched_setaffinity(0, sizeof self->allowed, &self->allowed);
#endif
}

/* Linux likes to wake a thread on the waker's core, where one of the two then waits out a time
 * slice. So there the sleeper is barred from that core until it is up. */
static inline void ferrule_thread_wake(ferrule_thread *thread) {
#ifdef FERRULE_STEERS_THREADS
    thread->is_steered = false;
    if (sched_getaffinity(0, sizeof thread->allowed, &thread->allowed) == 0) {
        cpu_set_t others = thread->allowed;
        CPU_CLR(sched_getcpu(), &others);
        thread->is_steered = pthread_setaffinity_np(thread->handle, sizeof others, &others) == 0;
    }
#endif
    pthread_mutex_lock(&thread->lock);
    thread->is_woken = true;
    pthread_mutex_unlock(&thread->lock);
    pthread_cond_signal(&thread->alarm);
}

static inline void ferrule_yield(void) { sched_yield(); }

static inline int64_t ferrule_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
#endif

#endif
