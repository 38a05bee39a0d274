"""on_node.py CASE  Runs one case on this machine, and leaves its outcome in the file `result`."""

import socket
import sys
import traceback

import cases  # noqa: F401 (declares them)
from check import CASES, WORKS, Broken
from node import Node

node = Node(socket.gethostname())
outcome = WORKS
try:
    case = CASES[sys.argv[1]]
    node.install(case.gpus, case.configless, case.dynamic)
    case.run(node)
except Broken as broken:
    traceback.print_exc()
    outcome = broken.args[0]
except Exception:  # noqa: BLE001 (under systemd, only the result ends the machine)
    traceback.print_exc()
    outcome = "the case itself failed"
(node.folder / "result").write_text(outcome)
