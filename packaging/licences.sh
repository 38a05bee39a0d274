#!/bin/bash
# licences.sh [python]  Prints the licence notices of the crates that go into the packages, or into a wheel.
set -euo pipefail
cd "$(dirname "$0")/.."
shopt -s nullglob nocaseglob

tree() {
    cargo tree --locked --edges normal,no-proc-macro --prefix none --format '{p}' "$@"
}

metadata() {
    cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" "$@"
}

manifests=(Cargo.toml)
crates=$(tree -p gpu-sampler -p gpu-sampler-capi -p gpu-sampler-proxy -p gpu-sampler-preload)
if [[ ${1:-} == python ]]; then
    manifests+=(client/python/Cargo.toml)
    crates+=$'\n'$(tree --manifest-path client/python/Cargo.toml)
fi
echo "gpu-sampler holds Rust's standard library (MIT OR Apache-2.0) and these crates."
for manifest in "${manifests[@]}"; do metadata --manifest-path "$manifest"; done |
    jq -r --arg crates "$crates" '.packages[] | "\(.name) v\(.version)" as $crate
        | select(.source and any($crates | split("\n")[]; . == $crate))
        | [$crate, .license, .manifest_path] | @tsv' | sort -u |
    while IFS=$'\t' read -r crate licence manifest; do
        printf '\n==== %s: %s\n\n' "$crate" "$licence"
        cat "${manifest%/*}"/{licen[cs]e,copyright,notice}* </dev/null
    done
