/* What the first release lacked. The node has one GPU, whose second sample crashes. */
#include "check.h"

#include <signal.h>

int main(void) {
    alarm(PATIENCE_SECONDS);
    const char *options[] = {"interval=100ms", "fallback=procfs"};
    gpu_sampler_monitor *monitor;
    gpu_sampler_reading *reading;
    gpu_sampler_job *job, *resumed;
    gpu_sampler_sample sample = {0};
    OK(gpu_sampler_start(options, COUNT(options), &monitor));
    OK(gpu_sampler_attach_tree(monitor, getpid(), &job));
    OK(gpu_sampler_job_set_gpus(job, (const char *[]){"GPU-a"}, 1));
    for (;;) {
        OK(gpu_sampler_wait(monitor, sample.number, 1000, &reading));
        OK(gpu_sampler_reading_sample(reading, &sample, sizeof sample));
        if (sample.number > 12)
            break;
        gpu_sampler_reading_free(reading);
    }

    gpu_sampler_gpu gpu;
    OK(gpu_sampler_reading_gpu(reading, 0, &gpu, sizeof gpu));
    CHECK(gpu.memory_unattributed_bytes.value == 700 && gpu.temperature_celsius.value == 88);
    CHECK(!strcmp(gpu.vendor, "nvidia") && !strcmp(gpu.throttle_reasons, "sw_power_cap,sw_thermal"));
    CHECK(!gpu.last_xid.known && !gpu.board_index.known);
    gpu_sampler_status status;
    OK(gpu_sampler_reading_status(reading, &status, sizeof status));
    CHECK(status.confined.known && status.confined.value == 1);
    gpu_sampler_fault fault;
    OK(gpu_sampler_reading_fault(reading, &fault, sizeof fault));
    CHECK(!strcmp(fault.kind, "crash") && !strcmp(fault.call, "nvmlDeviceGetPowerUsage"));
    CHECK(fault.signal_number.value == SIGSEGV && !fault.exit_status.known && !strcmp(fault.gpu_uuid, "GPU-a"));
    const char *json;
    OK(gpu_sampler_reading_json(reading, &json));
    CHECK(strstr(json, "{\"schema\":1,") == json && strstr(json, "\"memory_unattributed_bytes\":700"));
    gpu_sampler_reading_free(reading);
    CHECK(gpu_sampler_fall_back(monitor, &reading) == GPU_SAMPLER_NOT_FOUND && !reading);

    gpu_sampler_totals *totals;
    gpu_sampler_job_usage usage;
    gpu_sampler_gpu_usage of_gpu;
    gpu_sampler_f64 percent;
    OK(gpu_sampler_job_totals(job, &totals));
    OK(gpu_sampler_totals_job(totals, &usage, sizeof usage));
    OK(gpu_sampler_totals_gpu(totals, 0, &of_gpu, sizeof of_gpu));
    CHECK(!strcmp(of_gpu.name, "Simulated H100") && !strcmp(of_gpu.sm_method, "process"));
    CHECK(of_gpu.throttled_seconds.value > 0 && usage.energy_share_joules.value > 0);
    OK(gpu_sampler_totals_timeline(totals, usage.timeline_count - 1, &percent));
    CHECK(percent.known && percent.value == 0);
    CHECK(gpu_sampler_totals_timeline(totals, usage.timeline_count, &percent) == GPU_SAMPLER_BAD_ARGUMENT);
    gpu_sampler_totals_free(totals);

    void *bytes;
    size_t length;
    OK(gpu_sampler_job_checkpoint(job, &bytes, &length));
    CHECK(gpu_sampler_resume(monitor, bytes, length - 1, &resumed) == GPU_SAMPLER_BAD_ARGUMENT);
    CHECK(!resumed && strstr(gpu_sampler_last_error(), "damaged"));
    free(bytes);
    gpu_sampler_job_free(job);
    gpu_sampler_stop(monitor);
}
