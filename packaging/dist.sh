#!/bin/bash
# dist.sh TARGET  Builds every package of the last commit into TARGET/dist, with checksums, for `make dist`.
set -euo pipefail
mkdir -p "$1"
target=$(realpath "$1")
cd "$(dirname "$0")/.."
source=$target/dist-source dist=$target/dist

rm -rf "$source" "$dist"
mkdir "$source"
# With the present time, or Cargo might take an earlier build for a newer one.
git archive HEAD | tar -xmC "$source"
for arch in x86_64 aarch64; do
    make -C "$source" deb rpm wheel ARCH=$arch CARGO_TARGET_DIR="$target/dist-build" PACKAGES="$dist"
done
cd "$dist"
sums=$(sha256sum -- *)
tee SHA256SUMS <<<"$sums"
