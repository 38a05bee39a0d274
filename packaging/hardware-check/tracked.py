"""`tracked.py UUID` works on that GPU in a window of the Python package's `track`.

It prints whether it has the package. Then it works between two requests, and prints the window's totals.
"""

import json
import os
import select
import sys

from load import KERNEL_NANOSECONDS, Cuda

MEBIBYTES = 64


def main(uuid: str) -> None:
    try:
        import gpu_sampler
    except ImportError:
        print("false")
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    with gpu_sampler.track() as job:
        cuda = Cuda()
        cuda.spin(0)
        cuda.hold(MEBIBYTES)
        print("true", flush=True)
        sys.stdin.readline()
        with job.window("work") as window:
            print("true", flush=True)
            while not select.select([sys.stdin], [], [], 0)[0]:
                cuda.spin(KERNEL_NANOSECONDS)
    print(json.dumps(window.totals().to_dict()))


if __name__ == "__main__":
    main(sys.argv[1])
