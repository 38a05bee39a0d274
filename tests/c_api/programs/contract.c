/* The header's promises. Checks the one that its argument names, and prints nothing if it holds. */
#include "check.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <syslog.h>

#define FAILS(code, words, call)                                                                   \
    (CHECK((call) == GPU_SAMPLER_##code), CHECK(strstr(gpu_sampler_last_error(), words)))
#define BAD(words, call) FAILS(BAD_ARGUMENT, words, call)

static gpu_sampler_monitor *monitor;
static gpu_sampler_reading *reading;
static gpu_sampler_job *job;
static gpu_sampler_totals *totals;

static void start(void) {
    const char *options[] = {"interval=100ms"};
    OK(gpu_sampler_start(options, COUNT(options), &monitor));
    OK(gpu_sampler_wait(monitor, 0, UINT32_MAX, &reading));
    OK(gpu_sampler_attach_tree(monitor, getpid(), &job));
    OK(gpu_sampler_job_totals(job, &totals));
}

static void stop(void) {
    gpu_sampler_stop(monitor);
    gpu_sampler_reading_free(reading);
    gpu_sampler_job_free(job);
    gpu_sampler_totals_free(totals);
}

static void bad_options(void) {
    const char *cases[][2] = {
        {"colour=red", "no such name"}, {"interval", "name=value"},  {"", "name=value"},
        {"library=", "name=value"},     {"timeout=soon", "500ms"},   {"interval=1ms", "100ms"},
        {"disable=maybe", "1 or 0"},    {"\xff=\n", "no such name"}, {"start_timeout=0", "start"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        monitor = (void *)cases;
        FAILS(BAD_SETTING, cases[i][1], gpu_sampler_start(cases[i], 1, &monitor));
        CHECK(!monitor);
    }
    char huge[5000] = "";
    const char *options[] = {memset(huge, 'x', sizeof huge - 1), NULL};
    FAILS(BAD_SETTING, "xxx", gpu_sampler_start(options, 1, &monitor));
    CHECK(strlen(gpu_sampler_last_error()) < 1024);
    BAD("entry of options", gpu_sampler_start(options, 2, &monitor));
    BAD("too many", gpu_sampler_start(options, SIZE_MAX, &monitor));
    BAD("options is NULL", gpu_sampler_start(NULL, 1, &monitor));
    BAD("out is NULL", gpu_sampler_start(NULL, 0, NULL));
}

/* A null handle, a null result and impossible sizes. The arguments are the indexes, if any. */
#define GETTER(handle, name, type, ...)                                                            \
    do {                                                                                           \
        gpu_sampler_##type out;                                                                    \
        BAD(#handle " is NULL", gpu_sampler_##handle##_##name(NULL, __VA_ARGS__, sizeof out));     \
        const size_t sizes[] = {0, 1, sizeof out - 1, SIZE_MAX - 7};                               \
        for (size_t i = 0; i < COUNT(sizes); i++)                                                  \
            BAD("sizeof", gpu_sampler_##handle##_##name(handle, __VA_ARGS__, sizes[i]));           \
    } while (0)

static void bad_arguments(void) {
    CHECK(!strcmp(gpu_sampler_last_error(), ""));
    stop();
    start();
    gpu_sampler_reading *no_reading;
    gpu_sampler_job *no_job;
    gpu_sampler_totals *no_totals;
    const pid_t pids[] = {getpid(), -1}, absent = INT32_MAX;
    const char *uuids[] = {NULL};

    BAD("monitor is NULL", gpu_sampler_rearm(NULL));
    BAD("monitor is NULL", gpu_sampler_latest(NULL, &no_reading));
    BAD("monitor is NULL", gpu_sampler_wait(NULL, 0, 0, &no_reading));
    BAD("monitor is NULL", gpu_sampler_attach_pids(NULL, pids, 1, &no_job));
    BAD("monitor is NULL", gpu_sampler_attach_tree(NULL, pids[0], &no_job));
    BAD("monitor is NULL", gpu_sampler_attach_cgroup(NULL, "/", &no_job));
    BAD("out is NULL", gpu_sampler_latest(monitor, NULL));
    BAD("out is NULL", gpu_sampler_job_finish(job, NULL));
    BAD("out is NULL", gpu_sampler_reading_gpu(reading, 0, NULL, sizeof(gpu_sampler_gpu)));
    BAD("pids is NULL", gpu_sampler_attach_pids(monitor, NULL, 1, &no_job));
    BAD("at least one", gpu_sampler_attach_pids(monitor, pids, 0, &no_job));
    BAD("-1 is not a pid", gpu_sampler_attach_pids(monitor, pids, 2, &no_job));
    BAD("0 is not a pid", gpu_sampler_attach_tree(monitor, 0, &no_job));
    BAD("folder is NULL", gpu_sampler_attach_cgroup(monitor, NULL, &no_job));
    FAILS(NOT_FOUND, "no process", gpu_sampler_attach_pids(monitor, &absent, 1, &no_job));
    FAILS(NOT_FOUND, "no process", gpu_sampler_attach_tree(monitor, absent, &no_job));
    FAILS(NOT_FOUND, "cgroup", gpu_sampler_attach_cgroup(monitor, "absent", &no_job));
    BAD("job is NULL", gpu_sampler_job_set_gpus(NULL, NULL, 0));
    BAD("uuids is NULL", gpu_sampler_job_set_gpus(job, NULL, 1));
    BAD("entry of uuids", gpu_sampler_job_set_gpus(job, uuids, 1));
    BAD("job is NULL", gpu_sampler_job_totals(NULL, &no_totals));
    BAD("job is NULL", gpu_sampler_job_finish(NULL, &no_totals));
    CHECK(!no_reading && !no_job && !no_totals);

    GETTER(reading, sample, sample, &out);
    GETTER(reading, status, status, &out);
    GETTER(reading, gpu, gpu, 0, &out);
    GETTER(reading, slice, slice, 0, 0, &out);
    GETTER(reading, process, process, 0, 0, &out);
    GETTER(reading, problem, problem, 0, &out);
    GETTER(totals, job, job_usage, &out);
    GETTER(totals, gpu, gpu_usage, 0, &out);
    GETTER(totals, problem, problem, 0, &out);

    uint64_t untouched = 42;
    void *out = &untouched;
    BAD("no GPU 1", gpu_sampler_reading_gpu(reading, 1, out, 8));
    BAD("no slice 0", gpu_sampler_reading_slice(reading, 0, 0, out, 8));
    BAD("no process 3", gpu_sampler_reading_process(reading, 0, 3, out, 8));
    BAD("no problem 0", gpu_sampler_reading_problem(reading, 0, out, 8));
    BAD("no GPU 0", gpu_sampler_totals_gpu(totals, 0, out, 8));
    BAD("no problem", gpu_sampler_totals_problem(totals, SIZE_MAX, out, 8));
    CHECK(untouched == 42);
    stop();
}

static void growth(void) {
    start();
    /* Built against a header from before the struct grew: the bug of driver 535.54.03. */
    struct {
        struct { uint32_t pid, kinds; const char *mig_uuid; } process;
        unsigned char beyond[64];
    } old;
    memset(&old, 0xa5, sizeof old);
    OK(gpu_sampler_reading_process(reading, 0, 0, (void *)&old, sizeof old.process));
    CHECK(old.process.pid == 3342 && old.process.kinds == GPU_SAMPLER_COMPUTE);
    CHECK(!old.process.mig_uuid);
    for (size_t i = 0; i < sizeof old.beyond; i++)
        CHECK(old.beyond[i] == 0xa5);

    /* Built against a header that is newer than the library. */
    struct later { gpu_sampler_process process; gpu_sampler_u64 number; const char *text; } new[2];
    memset(new, 0xa5, sizeof new);
    OK(gpu_sampler_reading_process(reading, 0, 0, &new[0].process, sizeof new[0]));
    CHECK(new[0].process.memory_bytes.value == 144392192 && new[0].process.sm_percent.value == 30);
    CHECK(!new[0].number.known && !new[0].text && new[1].process.pid == 0xa5a5a5a5);
    stop();
}

/* Callers have these built in. When a struct grows, keep its line: only its size may rise. */
#define FROZEN(type, last, end)                                                                    \
    _Static_assert(offsetof(gpu_sampler_##type, last) + sizeof((gpu_sampler_##type){0}.last) == end \
                       && end % 8 == 0, #type " has changed before its end")
FROZEN(u64, value, 16);
FROZEN(f64, value, 16);
FROZEN(sample, problem_count, 64);
FROZEN(status, stuck, 40);
FROZEN(gpu, process_count, 168);
FROZEN(slice, utilization_percent, 56);
FROZEN(process, sm_percent, 48);
FROZEN(problem, gpu_index, 48);
FROZEN(job_usage, problem_count, 136);
FROZEN(gpu_usage, energy_method, 128);
FROZEN(job_usage, sm_measured_seconds, 144);
FROZEN(gpu_usage, sm_measured_seconds, 136);

static void *use_everything(void *which) {
    char own_error[32];
    size_t index = 100 + (size_t)which;
    snprintf(own_error, sizeof own_error, "no GPU %zu:", index);
    for (gpu_sampler_sample sample = {0}; sample.number < 5;) {
        gpu_sampler_reading *latest;
        gpu_sampler_job *own;
        gpu_sampler_totals *now;
        gpu_sampler_gpu gpu;
        uint64_t before = sample.number;
        BAD(own_error, gpu_sampler_reading_gpu(reading, index, &gpu, sizeof gpu));
        OK(gpu_sampler_wait(monitor, before, 1, &latest));
        OK(gpu_sampler_reading_sample(latest, &sample, sizeof sample));
        OK(gpu_sampler_reading_gpu(latest, 0, &gpu, sizeof gpu));
        CHECK(sample.number >= before && gpu.memory_used_bytes.value == 359350272);
        OK(gpu_sampler_attach_tree(monitor, getpid(), &own));
        OK(gpu_sampler_job_set_gpus(job, &gpu.uuid, 1));
        OK(gpu_sampler_job_totals(job, &now));
        OK(gpu_sampler_rearm(monitor));
        gpu_sampler_totals_free(now), gpu_sampler_job_free(own), gpu_sampler_reading_free(latest);
        CHECK(strstr(gpu_sampler_last_error(), own_error));
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[6];
    start();
    for (size_t i = 0; i < COUNT(all); i++)
        CHECK(!pthread_create(&all[i], NULL, use_everything, (void *)i));
    for (size_t i = 0; i < COUNT(all); i++)
        pthread_join(all[i], NULL);
    stop();
}

static void forked_copy(void) {
    int status;
    start();
    if (!fork()) {
        alarm(PATIENCE_SECONDS);
        OK(gpu_sampler_job_finish(job, &totals));
        OK(gpu_sampler_wait(monitor, UINT64_MAX, UINT32_MAX, &reading));
        stop();
        _exit(7);
    }
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7);
    gpu_sampler_reading *later;
    gpu_sampler_status health;
    OK(gpu_sampler_wait(monitor, 3, UINT32_MAX, &later));
    OK(gpu_sampler_reading_status(later, &health, sizeof health));
    CHECK(!health.error && health.starts == 1);
    gpu_sampler_reading_free(later);
    stop();
}

static sem_t entered, released;
static atomic_int lines;

static void hold(void *context, int priority, const char *message) {
    CHECK(context == &lines && priority == LOG_INFO && strstr(message, "1 of 1 GPUs with simulated"));
    lines++;
    sem_post(&entered);
    sem_wait(&released);
}

static void logging(void) {
    sem_init(&entered, 0, 0), sem_init(&released, 0, 0);
    OK(gpu_sampler_set_log(hold, &lines));
    OK(gpu_sampler_start(NULL, 0, &monitor));
    sem_wait(&entered);
    /* A callback that blocks holds up no reader, and cannot be pulled from under itself. */
    OK(gpu_sampler_latest(monitor, &reading));
    FAILS(BUSY, "has not returned", gpu_sampler_set_log(NULL, NULL));
    sem_post(&released);
    while (gpu_sampler_set_log(NULL, NULL) == GPU_SAMPLER_BUSY) {
    }
    stop();
    start();
    stop();
    CHECK(lines == 1);
}

static void energy_parts(void) {
    gpu_sampler_hold holds[] = {{0, 1, 1, 80}, {0, 1, 1, 0}};
    double parts[2];
    OK(gpu_sampler_energy_parts(holds, 2, parts));
    CHECK(parts[0] == 0.75 && parts[1] == 0.25);
    holds[1].sm_percent = -1;
    OK(gpu_sampler_energy_parts(holds, 2, parts));
    CHECK(parts[0] == 0.5 && parts[1] == 0.5);
    BAD("parts is NULL", gpu_sampler_energy_parts(holds, 2, NULL));
    holds[1].size = 0;
    BAD("a size above 0", gpu_sampler_energy_parts(holds, 2, parts));
}

int main(int argc, char **argv) {
    alarm(PATIENCE_SECONDS);
#define CASE(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0
    CASE(bad_options);
    CASE(bad_arguments);
    CASE(growth);
    CASE(threads);
    CASE(forked_copy);
    CASE(logging);
    CASE(energy_parts);
    return 2;
}
