/* Accounts for a process across its own restarts: `resume PID FILE` keeps a checkpoint in FILE, goes
 * on from there if it finds one, and prints the totals as JSON when the process has ended. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <gpu_sampler.h>

static void check(gpu_sampler_result result) {
    if (result != GPU_SAMPLER_OK) {
        fprintf(stderr, "resume: %s\n", gpu_sampler_last_error());
        exit(1);
    }
}

static gpu_sampler_job *open_job(gpu_sampler_monitor *monitor, pid_t pid, const char *path) {
    static char bytes[1 << 20];
    gpu_sampler_job *job;
    FILE *file = fopen(path, "rb");
    if (file) {
        check(gpu_sampler_resume(monitor, bytes, fread(bytes, 1, sizeof bytes, file), &job));
        fclose(file);
    } else {
        check(gpu_sampler_attach_tree(monitor, pid, &job));
    }
    return job;
}

/* Through a draft, so that a kill leaves the checkpoint before. */
static void save(const gpu_sampler_job *job, const char *path) {
    char draft[4096];
    void *bytes;
    size_t length;
    check(gpu_sampler_job_checkpoint(job, &bytes, &length));
    snprintf(draft, sizeof draft, "%s.draft", path);
    FILE *file = fopen(draft, "wb");
    if (!file || fwrite(bytes, 1, length, file) != length || fclose(file) || rename(draft, path)) {
        perror(path);
        exit(1);
    }
    free(bytes);
}

int main(int count, char **words) {
    if (count != 3) {
        fputs("usage: resume PID FILE\n", stderr);
        return 2;
    }
    pid_t pid = atoi(words[1]);
    gpu_sampler_monitor *monitor;
    check(gpu_sampler_start(NULL, 0, &monitor));
    gpu_sampler_job *job = open_job(monitor, pid, words[2]);
    while (kill(pid, 0) == 0 || errno == EPERM) {
        save(job, words[2]);
        usleep(200000);
    }

    gpu_sampler_totals *totals;
    const char *json;
    check(gpu_sampler_job_finish(job, &totals));
    check(gpu_sampler_totals_json(totals, &json));
    puts(json);
    gpu_sampler_totals_free(totals);
    gpu_sampler_job_free(job);
    gpu_sampler_stop(monitor);
    return unlink(words[2]) != 0;
}
