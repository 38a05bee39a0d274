#!/bin/bash
# Measures every row of docs/performance.md, against the simulated driver. Needs root, for Slurm
# and to read the sampler's memory map. Arguments choose groups: poll sstat step agent sample memory scale records.
set -euo pipefail
cd "$(dirname "$0")/../.."

make --silent
cargo build --quiet --locked --release -p gpu-sampler-tests --bin bench --bin nvml-caller
# Simulated nodes run the program under this name.
ln -sf stage/bin/gpu-sampler target/release/gpu-sampler-twin
# Version 0.1.0, in which each step had a sampler of its own.
if [[ ! -e target/bench-0.1.0/target/release/stage/complete ]]; then
    mkdir -p target/bench-0.1.0
    git archive cbb02ca | tar -xC target/bench-0.1.0
    make --silent -C target/bench-0.1.0
fi
[[ -e target/bench-python/pynvml.py ]] ||
    python3 -m pip install --quiet --target target/bench-python nvidia-ml-py==13.580.82
# In memory, as /run is.
TMPDIR=/dev/shm PYTHONPATH=$PWD/target/bench-python exec target/release/bench "$@"
