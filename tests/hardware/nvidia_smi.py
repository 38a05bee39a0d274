"""Stands in for nvidia-smi: node.py answers for it."""

import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as node:
    node.connect(os.environ["SIMULATED_NODE"])
    node.sendall(f"smi {' '.join(sys.argv[1:])}\n".encode())
    sys.stdout.writelines(node.makefile())
