"""The command that `gpu-sampler run` accounts for: the parent of every load.

It prints their pids when they are ready, and again after each request: `hold`, `work` or `rest`.
"""

import contextlib
import os
import sys
from typing import NamedTuple

from children import Child, Trouble, script


class Load(NamedTuple):
    # Taken anew at each `hold`. No two are alike, so that a mix-up shows.
    mebibytes: int
    works: bool


LOADS = [Load(32, True), Load(64, True), Load(128, False), Load(256, True)]


def main(uuid: str) -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES=uuid, CUDA_CACHE_DISABLE="1")
    with contextlib.ExitStack() as stack:
        command = script("load.py")
        children = [stack.enter_context(Child("a load", command, own_session=False)) for _ in LOADS]
        pids = [child.read() for child in children]
        print(pids, flush=True)
        for request in map(str.strip, sys.stdin):
            for load, child in zip(LOADS, children):
                if request == "hold":
                    child.ask(f"hold {load.mebibytes}")
                elif load.works:
                    child.ask(request)
            print(pids, flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Trouble as trouble:
        sys.exit(str(trouble))
