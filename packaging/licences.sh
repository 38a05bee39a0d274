#!/bin/bash
# Prints the licence notices of the crates that go into the binaries.
set -euo pipefail
cd "$(dirname "$0")/.."
shopt -s nullglob nocaseglob

crates=$(cargo tree --locked --edges normal,no-proc-macro --prefix none --format '{p}' \
    -p gpu-sampler -p gpu-sampler-capi -p gpu-sampler-proxy -p gpu-sampler-preload)
echo "gpu-sampler holds Rust's standard library (MIT OR Apache-2.0) and these crates."
cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
    jq -r --arg crates "$crates" '.packages[] | "\(.name) v\(.version)" as $crate
        | select(.source and any($crates | split("\n")[]; . == $crate))
        | [$crate, .license, .manifest_path] | @tsv' |
    while IFS=$'\t' read -r crate licence manifest; do
        printf '\n==== %s: %s\n\n' "$crate" "$licence"
        cat "${manifest%/*}"/{licen[cs]e,copyright,notice}* </dev/null
    done
