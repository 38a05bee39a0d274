/* Stands in for libcuda.so.1: it tells node.py what this process holds, and when it works. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SUCCESS = 0, NO_DEVICE = 100 };

static int node = -1;
static uint64_t queued_nanoseconds;

/* Returns once the simulated driver knows. */
static int tell(const char *what, uint64_t number) {
    char done;
    dprintf(node, "%s %llu\n", what, (unsigned long long)number);
    return read(node, &done, 1) == 1 ? SUCCESS : NO_DEVICE;
}

int cuInit(unsigned flags) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("SIMULATED_NODE"));
    node = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(node, (struct sockaddr *)&address, sizeof address) != 0) return NO_DEVICE;
    dprintf(node, "cuda %d %s\n", getpid(), getenv("CUDA_VISIBLE_DEVICES"));
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) { return SUCCESS; }
int cuCtxCreate_v2(void **context, unsigned flags, int device) { return tell("context", 0); }
int cuModuleLoadData(void **module, const char *image) { return SUCCESS; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return SUCCESS; }
int cuMemAlloc_v2(uint64_t *address, size_t bytes) { return tell("hold", bytes); }

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **arguments, void **extra) {
    queued_nanoseconds = *(uint64_t *)arguments[0];
    return tell("launch", queued_nanoseconds);
}

int cuCtxSynchronize(void) {
    usleep(queued_nanoseconds / 1000);
    return SUCCESS;
}

int cuGetErrorName(int code, const char **name) {
    *name = "CUDA_ERROR_NO_DEVICE";
    return SUCCESS;
}
