// Preloaded into a sweep. Its call number CUT_AT among those that change a disk is the last, as if it
// were killed there. With DISK_FULL, every write to a file fails from then on instead.
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(void) {
    static int calls;
    if (++calls < atoi(getenv("CUT_AT"))) return 0;
    if (!getenv("DISK_FULL")) _exit(9);
    errno = ENOSPC;
    return 1;
}

ssize_t write(int file, const void *bytes, size_t count) {
    return file > 2 && fails() ? -1 : syscall(SYS_write, file, bytes, count);
}

int fdatasync(int file) { return fails() ? -1 : (int)syscall(SYS_fdatasync, file); }

int fsync(int file) { return fails() ? -1 : (int)syscall(SYS_fsync, file); }

int unlink(const char *path) {
    fails();
    return (int)syscall(SYS_unlinkat, -100, path, 0);
}
