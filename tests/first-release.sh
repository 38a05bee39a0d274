#!/bin/bash
# Builds the client and the proxy of version 0.1.0 from git's history, and runs them with today's program.
# Then builds that version's examples against today's libraries, and runs them.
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

target=$(realpath "${CARGO_TARGET_DIR:-target}") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export GPU_SAMPLER_BINARY=$target/debug/gpu-sampler-twin GPU_SAMPLER_RUN_DIR=$work GPU_SAMPLER_SIMULATE=healthy
ln -s "$target/debug/deps/libgpu_sampler_capi.so" "$work/libgpu_sampler.so.0"
# With the old header it is an old binary, and with today's it is old source.
for header in "$tree" .; do
    cc -Wall -Werror -I "$header/client/capi/include" "$tree/client/capi/examples/shepherd.c" \
        "$work/libgpu_sampler.so.0" -Wl,-rpath,"$work" -o "$work/shepherd"
    "$work/shepherd" sleep 2 2>&1 | grep 'peak memory 3221225472 bytes'
done

mkdir -p "$work/src/bin"
cp "$tree"/client/examples/{shepherd,tour}.rs "$work/src/bin"
cp Cargo.lock "$work"
cat >"$work/Cargo.toml" <<END
package = { name = "old-programs", version = "0.0.0", edition = "2024" }
dependencies = { gpu-sampler-client = { path = "$PWD/client" } }
END
old() { cargo run --quiet --offline --manifest-path "$work/Cargo.toml" --target-dir "$tree/target" --config profile.dev.debug=false --bin "$@"; }
old shepherd sleep 2 2>&1 | grep 'peak memory 3221225472 bytes'
old tour | grep '2 GPUs from simulated'
