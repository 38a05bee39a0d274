#!/bin/bash
# cargo.sh  Checks the last commit as Cargo's users get it: `cargo install --git`, run outside the
# checkout, and `cargo publish --dry-run`. PROFILE=dev saves a release build.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# In a folder that it has used before, Cargo takes older builds of our crates for these.
export CARGO_TARGET_DIR=$work/target

cargo publish --dry-run --quiet --locked --allow-dirty --workspace

# Cargo reads a URL's default branch, and a checkout need not be on it.
repository=$work/gpu-sampler.git
git init --quiet --bare "$repository"
git -C "$repository" fetch --quiet --update-shallow "$PWD" "HEAD:$(git -C "$repository" symbolic-ref HEAD)"

cd "$work"
cargo install --quiet --locked --profile "${PROFILE:-release}" --root prefix --git "file://$repository" gpu-sampler
[[ $(ls prefix/bin) == gpu-sampler ]]

sampler() {
    env -i PATH="$work/prefix/bin:/usr/bin:/bin" GPU_SAMPLER_RUN_DIR="$work/run" gpu-sampler --simulate healthy "$@"
}
sampler --once --json | jq -e '.gpus[0].processes[0].pid == 3342'
sampler run --interval 100ms --report report.json -- sleep 1
jq -e '.exit_code == 0 and .memory_peak_bytes > 0' report.json
sampler doctor | tail -n 1

echo "ok: cargo install and cargo publish --dry-run"
