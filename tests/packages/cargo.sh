#!/bin/bash
# cargo.sh  Checks the last commit as Cargo's users get it: `cargo install --git`, run outside the
# checkout, and `cargo package`. PROFILE=dev saves a release build.
set -euo pipefail
cd "$(dirname "$0")/../.."
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Cargo reads a URL's default branch, and a checkout need not be on it.
repository=$CARGO_TARGET_DIR/tmp/gpu-sampler.git
rm -rf "$repository"
git init --quiet --bare "$repository"
git -C "$repository" fetch --quiet --update-shallow "$PWD" "HEAD:$(git -C "$repository" symbolic-ref HEAD)"

# Under a path that it has seen, Cargo would verify against the crates of an earlier run. The link
# shares only what is compiled.
mkdir -p "$work/target" "$CARGO_TARGET_DIR/debug"
ln -s "$CARGO_TARGET_DIR/debug" "$work/target"
cargo package --quiet --locked --allow-dirty --target-dir "$work/target" --workspace --exclude gpu-sampler-tests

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

echo "ok: cargo install and cargo package"
