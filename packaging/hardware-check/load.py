"""One process that uses the first visible GPU through libcuda.

It prints its pid when it is ready, and again after each request: `hold MIB`, `work` or `rest`.
To `count SECONDS` it answers how many empty kernels it has run in a second.
"""

import ctypes
import os
import select
import sys
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

# The driver compiles this for whichever GPU it finds.
KERNEL = b"""
.version 6.0
.target sm_30
.address_size 64

.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .u64 %length, %now, %end;
    .reg .pred %early;
    ld.param.u64 %length, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, %length;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""
KERNEL_NANOSECONDS = 50_000_000
GRID, BLOCK = (64, 1, 1), (128, 1, 1)
CU_CTX_SCHED_BLOCKING_SYNC = 4


class Cuda:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            sys.exit(f"cannot load NVIDIA's CUDA driver: {error}")
        device, context, module, self._kernel = c_int(), c_void_p(), c_void_p(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuCtxCreate_v2", byref(context), CU_CTX_SCHED_BLOCKING_SYNC, device)
        self._call("cuModuleLoadData", byref(module), KERNEL)
        self._call("cuModuleGetFunction", byref(self._kernel), module, b"spin")

    def hold(self, mebibytes: int) -> None:
        self._call("cuMemAlloc_v2", byref(c_uint64()), c_size_t(mebibytes << 20))

    def spin(self, nanoseconds: int) -> None:
        length = c_uint64(nanoseconds)
        arguments = (c_void_p * 1)(ctypes.addressof(length))
        self._call("cuLaunchKernel", self._kernel, *GRID, *BLOCK, 0, None, arguments, None)
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        code = self._library[function](*arguments)
        if code != 0:
            name = c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            sys.exit(f"{function} returned {code} ({(name.value or b'unknown').decode()})")


def launches_a_second(cuda: Cuda, seconds: float) -> float:
    began, count = time.monotonic(), 0
    while time.monotonic() < began + seconds:
        cuda.spin(0)
        count += 1
    return count / (time.monotonic() - began)


def main() -> None:
    cuda, working = Cuda(), False
    # The first launch takes memory of its own, which must not pass for an allocation.
    cuda.spin(0)
    answer: float = os.getpid()
    while True:
        print(answer, flush=True)
        while working and not select.select([sys.stdin], [], [], 0)[0]:
            cuda.spin(KERNEL_NANOSECONDS)
        request, answer = sys.stdin.readline().split(), os.getpid()
        if not request:
            return
        if request[0] == "hold":
            cuda.hold(int(request[1]))
        elif request[0] == "count":
            answer = launches_a_second(cuda, float(request[1]))
        else:
            working = request[0] == "work"


if __name__ == "__main__":
    main()
