"""on_node.py CASE  Runs one case on this machine, and leaves its outcome in the file `result`."""

import socket
import sys

import cases  # noqa: F401 (declares them)
from check import CASES, WORKS, Broken
from node import Node

node = Node(socket.gethostname())
try:
    node.install()
    CASES[sys.argv[1]].run(node)
except Broken as broken:
    (node.folder / "result").write_text(broken.args[0])
    raise
(node.folder / "result").write_text(WORKS)
