#!/bin/bash
# Runs the tests of the record decoder and the wire format under Miri, where rustup can install it.
# PROPTEST_CASES sets how many inputs each property gets.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! { rustup +nightly component add miri rust-src ||
    rustup toolchain install nightly --profile minimal --no-self-update --component miri,rust-src; }; then
    echo "Miri was NOT run: rustup cannot install it here."
    exit
fi
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export PROPTEST_CASES=${PROPTEST_CASES:-2} MIRIFLAGS=-Zmiri-disable-isolation

# The decoder gets a crate to itself: the program calls dladdr as it loads, which Miri cannot.
crate=$CARGO_TARGET_DIR/miri/decoder
mkdir -p "$crate/src/backend/nvml"
cp Cargo.lock "$crate"
ln -sf "$PWD/sampler/serve/src/backend/nvml/records.rs" "$crate/src/backend/nvml/"
ln -sf "$PWD/sampler/serve/src/backend/fill.rs" "$crate/src/backend/"
echo "pub mod backend { pub mod fill; pub mod nvml { pub mod records; } }" >"$crate/src/lib.rs"
cat >"$crate/Cargo.toml" <<MANIFEST
package = { name = "gpu-sampler-serve", edition = "2024" }
test = [{ name = "records", path = "$PWD/sampler/serve/tests/records.rs" }]
[workspace]
[dependencies]
gpu-sampler-protocol.path = "$PWD/protocol"
$(grep '^proptest = ' Cargo.toml)
MANIFEST

# The skipped tests only repeat the others with more data, and Miri is slow.
cargo +nightly miri test --quiet --locked -p gpu-sampler-protocol --test wire -- --skip the_largest
cargo +nightly miri test --quiet --manifest-path "$crate/Cargo.toml" --test records -- --skip every_size
