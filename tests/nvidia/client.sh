#!/bin/bash
# NVIDIA's Python client reads the simulated driver and gets the scenario's figures.
# shellcheck source=tests/nvidia/common.sh
source "$(dirname "$0")/common.sh"

# Each release, with the size of record that it expects of the _v3 lists.
releases=(13.580.82:24 12.535.77:32)

library=$work/libnvidia-ml.so.1
cp "$target/debug/libgpu_sampler_simulator.so" "$library"

for release in "${releases[@]}"; do
    version=${release%:*}
    package=$(wheel nvidia-ml-py "$version")
    { echo "records = { v3 = ${release#*:} }" && cat tests/nvidia/node.toml; } >"$library.toml"
    SAMPLER=$target/debug/gpu-sampler GPU_SAMPLER_RUN_DIR=$work/run LD_LIBRARY_PATH=$work PYTHONPATH=$package \
        python3 -B tests/nvidia/test_client.py --quiet ||
        fail "nvidia-ml-py $version misreads the simulated driver"
    echo "ok: nvidia-ml-py $version (${release#*:}-byte records) gets the scenario's figures"
done
