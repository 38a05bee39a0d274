#!/bin/bash
# run.sh [WHEEL]  Installs the Python package into a fresh virtual environment outside the checkout, and tests it.
# Without a WHEEL, wheel.sh builds one.
set -euo pipefail
wheel=${1:+$(realpath -e "$1")}
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo build --quiet --locked -p gpu-sampler-simulator
SIMULATOR=$(realpath "${CARGO_TARGET_DIR:-target}")/debug/libgpu_sampler_simulator.so
export SIMULATOR
if [[ -z $wheel ]]; then
    tests/python/wheel.sh "$work/wheels"
    wheel=$(echo "$work"/wheels/*.whl)
fi
cp tests/python/*.py "$work"
cd "$work"

python3 -m venv fresh
install=(fresh/bin/pip install --quiet --disable-pip-version-check --no-compile)
"${install[@]}" pytest==8.4.2 mlflow-skinny==3.19.0 pandas
# With nothing on PATH, there is no compiler.
PATH=/none "${install[@]}" --no-index "$wheel"
fresh/bin/pytest --quiet -p no:cacheprovider
