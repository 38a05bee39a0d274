#!/bin/bash
# Measures every row of docs/performance.md, against the simulated driver. Needs root, for Slurm
# and to read the sampler's memory map. Arguments choose groups: poll sstat sample memory scale.
set -euo pipefail
cd "$(dirname "$0")/../.."

make --silent
cargo build --quiet --locked --release -p gpu-sampler-tests --bin bench --bin nvml-caller
[[ -e target/bench-python/pynvml.py ]] ||
    python3 -m pip install --quiet --target target/bench-python nvidia-ml-py==13.580.82
# In memory, as /run is.
TMPDIR=/dev/shm PYTHONPATH=$PWD/target/bench-python exec target/release/bench "$@"
