/* Starts a monitor with its arguments as options. Answers each line of input with one of JSON. */
#include "check.h"

#include <inttypes.h>
#include <math.h>

static void text(const char *value) {
    if (!value) {
        printf("null");
        return;
    }
    putchar('"');
    for (; *value; value++)
        printf(*value == '"' || *value == '\\' ? "\\%c" : "%c", *value);
    putchar('"');
}
static void whole(gpu_sampler_u64 number) {
    CHECK(number.known || number.value == UINT64_MAX);
    number.known ? printf("%" PRIu64, number.value) : printf("null");
}
static void real(gpu_sampler_f64 number) {
    CHECK(number.known || isnan(number.value));
    number.known ? printf("%f", number.value) : printf("null");
}
static void integer(uint64_t number) { printf("%" PRIu64, number); }
static void fraction(double number) { printf("%f", number); }
static bool goes_on(size_t i, size_t count) {
    fputs(i == count ? "]" : i ? "," : "", stdout);
    return i < count;
}
static void flag(bool value) { printf(value ? "true" : "false"); }

#define SHOW(value)                                                                                \
    _Generic((value), const char *: text, gpu_sampler_u64: whole, gpu_sampler_f64: real,           \
             double: fraction, bool: flag, default: integer)(value)
#define FIRST(from, name) (printf("{\"" #name "\":"), SHOW(from.name))
#define NEXT(from, name) (printf(",\"" #name "\":"), SHOW(from.name))
#define USAGE(from)                                                                                \
    (NEXT(from, coverage), NEXT(from, memory_peak_bytes), NEXT(from, memory_mean_bytes),           \
     NEXT(from, sm_mean_percent), NEXT(from, sm_seconds), NEXT(from, idle_seconds),                \
     NEXT(from, energy_joules), NEXT(from, sm_measured_seconds))
/* A list of objects, each of which the loop's body opens. */
#define EACH(name, i, count)                                                                       \
    printf(",\"" name "\":[");                                                                     \
    for (size_t i = 0; goes_on(i, count); i++, putchar('}'))
#define KNOWN(count) ((count).known ? (count).value : 0)

static void show_problem(gpu_sampler_problem p) {
    FIRST(p, kind), NEXT(p, message), NEXT(p, call), NEXT(p, gpu_uuid), NEXT(p, gpu_index);
}

static void show_gpu(const gpu_sampler_reading *reading, size_t position) {
    gpu_sampler_gpu g;
    gpu_sampler_slice s;
    gpu_sampler_process p;
    OK(gpu_sampler_reading_gpu(reading, position, &g, sizeof g));
    FIRST(g, uuid), NEXT(g, name), NEXT(g, pci_address), NEXT(g, status), NEXT(g, index);
    NEXT(g, minor_number), NEXT(g, memory_total_bytes), NEXT(g, memory_used_bytes);
    NEXT(g, utilization_percent), NEXT(g, power_milliwatts), NEXT(g, energy_millijoules);
    NEXT(g, slice_count), NEXT(g, process_count);
    EACH("slices", i, KNOWN(g.slice_count)) {
        OK(gpu_sampler_reading_slice(reading, position, i, &s, sizeof s));
        FIRST(s, uuid), NEXT(s, memory_total_bytes), NEXT(s, memory_used_bytes);
        NEXT(s, utilization_percent);
    }
    EACH("processes", i, KNOWN(g.process_count)) {
        OK(gpu_sampler_reading_process(reading, position, i, &p, sizeof p));
        FIRST(p, pid), NEXT(p, kinds), NEXT(p, mig_uuid), NEXT(p, memory_bytes), NEXT(p, sm_percent);
    }
}

static void show_reading(gpu_sampler_reading *reading) {
    gpu_sampler_sample s;
    gpu_sampler_status status;
    gpu_sampler_problem problem;
    OK(gpu_sampler_reading_sample(reading, &s, sizeof s));
    OK(gpu_sampler_reading_status(reading, &status, sizeof status));
    FIRST(s, number), NEXT(s, age_seconds), NEXT(s, source), NEXT(s, driver_version);
    NEXT(s, gpu_count), NEXT(status, state), NEXT(status, error), NEXT(status, starts);
    NEXT(status, faults), NEXT(status, strikes), NEXT(status, stuck);
    EACH("gpus", i, KNOWN(s.gpu_count)) show_gpu(reading, i);
    EACH("problems", i, s.problem_count) {
        OK(gpu_sampler_reading_problem(reading, i, &problem, sizeof problem));
        show_problem(problem);
    }
    gpu_sampler_reading_free(reading);
}

static void show_totals(gpu_sampler_totals *totals) {
    gpu_sampler_job_usage job;
    gpu_sampler_gpu_usage g;
    gpu_sampler_problem problem;
    OK(gpu_sampler_totals_job(totals, &job, sizeof job));
    FIRST(job, source), NEXT(job, elapsed_seconds), USAGE(job);
    EACH("gpus", i, job.gpu_count) {
        OK(gpu_sampler_totals_gpu(totals, i, &g, sizeof g));
        FIRST(g, uuid), NEXT(g, used), NEXT(g, shared), NEXT(g, energy_method), USAGE(g);
    }
    EACH("problems", i, job.problem_count) {
        OK(gpu_sampler_totals_problem(totals, i, &problem, sizeof problem));
        show_problem(problem);
    }
    gpu_sampler_totals_free(totals);
}

int main(int argc, const char **argv) {
    gpu_sampler_monitor *monitor;
    gpu_sampler_job *job = NULL;
    gpu_sampler_reading *reading;
    gpu_sampler_totals *totals;
    char line[4096];

    alarm(PATIENCE_SECONDS);
    OK(gpu_sampler_start(argv + 1, argc - 1, &monitor));
    while (fgets(line, sizeof line, stdin)) {
        const char *verb = strtok(line, " \n"), *words[16];
        pid_t numbers[16];
        size_t count = 0;
        for (; count < COUNT(words) && (words[count] = strtok(NULL, " \n")); count++)
            numbers[count] = atoi(words[count]);

        if (!strcmp(verb, "latest")) {
            OK(gpu_sampler_latest(monitor, &reading));
            show_reading(reading);
        } else if (!strcmp(verb, "wait")) {
            OK(gpu_sampler_wait(monitor, numbers[0], numbers[1], &reading));
            show_reading(reading);
        } else if (!strcmp(verb, "totals") || !strcmp(verb, "finish")) {
            OK((*verb == 't' ? gpu_sampler_job_totals : gpu_sampler_job_finish)(job, &totals));
            show_totals(totals);
        } else {
            if (!strcmp(verb, "pids"))
                OK(gpu_sampler_attach_pids(monitor, numbers, count, &job));
            else if (!strcmp(verb, "tree"))
                OK(gpu_sampler_attach_tree(monitor, numbers[0], &job));
            else if (!strcmp(verb, "cgroup"))
                OK(gpu_sampler_attach_cgroup(monitor, words[0], &job));
            else if (!strcmp(verb, "gpus"))
                OK(gpu_sampler_job_set_gpus(job, words, count));
            else if (!strcmp(verb, "rearm"))
                OK(gpu_sampler_rearm(monitor));
            else
                CHECK(!strcmp(verb, "stop")), gpu_sampler_stop(monitor), monitor = NULL;
            putchar('{');
        }
        puts("}");
        fflush(stdout);
    }
    gpu_sampler_stop(monitor);
    gpu_sampler_job_free(job);
}
