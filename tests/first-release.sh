#!/bin/bash
# Builds the client and the proxy of version 0.1.0 from git's history, and runs them with today's program.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=cbb02ca
if [[ $(git rev-parse --is-shallow-repository) == true ]] && ! git cat-file -e $commit 2>/dev/null; then
    echo "not run: this shallow clone lacks $commit. Run git fetch --unshallow."
    exit
fi
tree=$(realpath -m "${CARGO_TARGET_DIR:-target}/first-release")
if [[ ! -e $tree/Cargo.toml ]]; then
    mkdir -p "$tree"
    git archive $commit | tar -xC "$tree"
fi
cargo build --quiet --locked --manifest-path "$tree/Cargo.toml" --target-dir "$tree/target" \
    --config profile.dev.debug=false -p gpu-sampler -p gpu-sampler-proxy
FIRST_RELEASE=$tree/target/debug cargo test --quiet --workspace --test suite first_release:: -- --ignored
