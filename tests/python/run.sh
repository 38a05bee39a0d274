#!/bin/bash
# Installs the Python package into fresh virtual environments outside the checkout, from a wheel and from a
# git URL of the last commit, and tests each. PROFILE=dev saves two release builds.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cargo build --quiet --locked -p gpu-sampler-simulator
export SIMULATOR=$CARGO_TARGET_DIR/debug/libgpu_sampler_simulator.so
export CARGO_TARGET_DIR=$CARGO_TARGET_DIR/python SETUPTOOLS_RUST_CARGO_PROFILE=${PROFILE:-release}
cp tests/python/test_*.py "$work"

# pip reads a URL's default branch, and a checkout need not be on it.
git init --quiet --bare "$work/git"
git -C "$work/git" fetch --quiet --update-shallow "$root" "HEAD:$(git -C "$work/git" symbolic-ref HEAD)"
cd "$work"

install() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check pytest==8.4.2 "$2"
}

python3 -m pip wheel --quiet --disable-pip-version-check --wheel-dir wheels "$root/client/python"
install of-wheel wheels/gpu_sampler-*-cp39-abi3-linux_*.whl
of-wheel/bin/pytest --quiet -p no:cacheprovider

install of-git "git+file://$work/git#subdirectory=client/python"
of-git/bin/pytest --quiet -p no:cacheprovider -k 'through_a_crash or program_is_installed'
