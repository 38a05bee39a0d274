#!/bin/bash
# The real W&B, zeus, codecarbon, nvitop and gpustat read the simulated driver directly and through the proxy.
set -euo pipefail
cd "$(dirname "$0")/../.."
BUILT=$(realpath -m "${CARGO_TARGET_DIR:-target}")/debug
tools=${BUILT%/*}/monitors
# This selects the features that `cargo test --workspace` does, so the two share their build.
cargo build --quiet --locked --workspace --lib --bins --examples
[[ -e $tools/bin/pytest ]] || {
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check --no-compile pytest==8.4.2 wandb==0.32.0 zeus==0.16.0 \
        codecarbon==3.3.3 nvitop==1.7.2 gpustat==1.1.1 nvidia-ml-py==13.615.71
}
BUILT=$BUILT "$tools/bin/pytest" --quiet -p no:cacheprovider tests/monitors "$@"
