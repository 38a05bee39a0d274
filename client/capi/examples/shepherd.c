/* A step shepherd: runs a command, accounts for its GPU use, and exits as it did.
 *
 *   cc shepherd.c $(pkg-config --cflags --libs gpu-sampler) -o shepherd
 *   GPU_SAMPLER_SIMULATE=healthy ./shepherd sleep 2
 */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include <gpu_sampler.h>

extern char **environ;

static void log_line(void *stream, int priority, const char *message) {
    fprintf(stream, "shepherd: <%d> %s\n", priority, message);
}

static void report(const gpu_sampler_job *job) {
    gpu_sampler_totals *totals;
    gpu_sampler_job_usage usage;
    gpu_sampler_problem problem;
    char peak[32] = "unknown";

    if (gpu_sampler_job_finish(job, &totals) || gpu_sampler_totals_job(totals, &usage, sizeof usage)) {
        fprintf(stderr, "shepherd: no totals: %s\n", gpu_sampler_last_error());
    } else {
        if (usage.memory_peak_bytes.known)
            snprintf(peak, sizeof peak, "%" PRIu64 " bytes", usage.memory_peak_bytes.value);
        fprintf(stderr, "shepherd: source %s, peak memory %s, coverage %.2f\n", usage.source, peak,
                usage.coverage);
        for (size_t i = 0; i < usage.problem_count; i++)
            if (!gpu_sampler_totals_problem(totals, i, &problem, sizeof problem))
                fprintf(stderr, "shepherd: %s: %s\n", problem.kind, problem.message);
    }
    gpu_sampler_totals_free(totals);
}

int main(int argc, char **argv) {
    gpu_sampler_monitor *monitor = NULL;
    gpu_sampler_job *job = NULL;
    pid_t pid;
    int status = 0;

    if (argc < 2) {
        fputs("usage: shepherd COMMAND...\n", stderr);
        return 2;
    }
    int error = posix_spawnp(&pid, argv[1], NULL, NULL, argv + 1, environ);
    if (error) {
        fprintf(stderr, "shepherd: %s: %s\n", argv[1], strerror(error));
        return 127;
    }

    /* Whatever happens to accounting, the job runs. */
    gpu_sampler_set_log(log_line, stderr);
    if (gpu_sampler_start(NULL, 0, &monitor) || gpu_sampler_attach_tree(monitor, pid, &job))
        fprintf(stderr, "shepherd: no GPU accounting: %s\n", gpu_sampler_last_error());

    while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
    }

    if (job)
        report(job);
    gpu_sampler_job_free(job);
    gpu_sampler_stop(monitor);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
