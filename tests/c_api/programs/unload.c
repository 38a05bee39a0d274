/* Unloads the library while its thread runs, as Slurm does to plugins, and goes on using it. */
#include "check.h"

#include <dlfcn.h>

#define LOOK_UP(name)                                                                              \
    __typeof__(gpu_sampler_##name) *name;                                                          \
    *(void **)&name = dlsym(library, "gpu_sampler_" #name)

int main(void) {
    const char *name = "libgpu_sampler.so.0", *options[] = {"interval=100ms"};
    gpu_sampler_monitor *monitor;
    gpu_sampler_reading *reading;
    gpu_sampler_sample sample;

    alarm(PATIENCE_SECONDS);
    CHECK(!dlopen(name, RTLD_NOW | RTLD_NOLOAD));
    /* Before a thread has started, nothing but the link flag keeps it mapped. */
    void *library = dlopen(name, RTLD_NOW);
    CHECK(library && !dlclose(library));
    CHECK((library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)));
    LOOK_UP(start);
    LOOK_UP(wait);
    LOOK_UP(reading_sample);
    LOOK_UP(stop);
    OK(start(options, COUNT(options), &monitor));
    CHECK(!dlclose(library));

    OK(wait(monitor, 2, UINT32_MAX, &reading));
    OK(reading_sample(reading, &sample, sizeof sample));
    CHECK(sample.number > 2 && sample.gpu_count.value == 1);
    stop(monitor);
}
