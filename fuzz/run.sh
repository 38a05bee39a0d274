#!/bin/bash
# Fuzzes each target for SECONDS, on stable Rust. Copy a failing input from fuzz/artifacts to
# fuzz/seeds, and `cargo test` replays it from then on. With 0 seconds it only builds.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo_fuzz_version=0.13.2
# A sampler never frees what it has shown to a driver: four mappings for each start. Fresh
# processes keep this target well under the kernel's usual limit of 65,530.
session_runs=10000

if [[ ! ${1-} =~ ^(0|[1-9][0-9]*)$ ]]; then
    echo "usage: $0 SECONDS [TARGET...]" >&2
    exit 2
fi
seconds=$1
targets=("${@:2}")

cargo fuzz --version >/dev/null 2>&1 ||
    cargo install --locked --debug cargo-fuzz --version "$cargo_fuzz_version"
((${#targets[@]})) || mapfile -t targets < <(cargo fuzz list)
((${#targets[@]}))

# cargo-fuzz has no --locked.
cargo metadata --locked --manifest-path fuzz/Cargo.toml --format-version 1 >/dev/null
options=(--sanitizer none --release --debug-assertions)
log=$(mktemp)
trap 'rm "$log"' EXIT

cargo fuzz build "${options[@]}"
((seconds)) || exit 0
for target in "${targets[@]}"; do
    mkdir -p "fuzz/corpus/$target"
    limit=-1
    [[ $target != session ]] || limit=$session_runs
    runs=0
    end=$((SECONDS + seconds))
    while left=$((end - SECONDS)) && ((left > 0)); do
        cargo fuzz run "${options[@]}" "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
            -max_total_time="$left" -runs="$limit" -timeout=30 -print_final_stats=1 >"$log" 2>&1 || {
            grep -v '^#[0-9]' "$log" >&2
            exit 1
        }
        runs=$((runs + $(sed -n 's/^stat::number_of_executed_units: *//p' "$log")))
    done
    echo "ok: $target, $runs runs in $seconds s, $(grep -o 'cov: [0-9]*' "$log" | tail -n 1)"
done
