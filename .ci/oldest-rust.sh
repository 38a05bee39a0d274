#!/bin/bash
# Checks the workspace with the compiler that `rust-version` names, from rustup or conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}/rust-$version

if rustup toolchain install --profile minimal --no-self-update "$version" >/dev/null; then
    with=(rustup run "$version")
else
    conda=$CARGO_TARGET_DIR/conda
    [[ -x $conda/bin/rustc ]] || micromamba create --quiet -y -p "$conda" -c conda-forge "rust=$version"
    with=(env "PATH=$conda/bin:$PATH")
fi
"${with[@]}" rustc --version | grep -F "rustc $version."
"${with[@]}" cargo check --quiet --locked --workspace
