/* Linked against a real NVML, whose symbols it passes on. It ends a worker that is not confined
 * as the library loads. Signal 0 sends nothing, and the parent is the worker's own keeper. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void require_filter(void)
{
    if (kill(getppid(), 0) == 0 || errno != EPERM) {
        fputs("the worker is not confined", stderr);
        abort();
    }
}
