#!/bin/bash
# run.sh [WHEEL]  Installs the Python package into fresh virtual environments outside the checkout, from a
# wheel and from a git URL of the last commit, and tests each. PROFILE=dev saves two release builds.
# With a WHEEL, it tests only that.
set -euo pipefail
wheel=${1:+$(realpath -e "$1")}
cd "$(dirname "$0")/../.."
root=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cargo build --quiet --locked -p gpu-sampler-simulator
export SIMULATOR=$CARGO_TARGET_DIR/debug/libgpu_sampler_simulator.so
export CARGO_TARGET_DIR=$CARGO_TARGET_DIR/python SETUPTOOLS_RUST_CARGO_PROFILE=${PROFILE:-release}
cp tests/python/*.py "$work"

# pip reads a URL's default branch, and a checkout need not be on it.
git init --quiet --bare "$work/git"
git -C "$work/git" fetch --quiet --update-shallow "$root" "HEAD:$(git -C "$work/git" symbolic-ref HEAD)"
cd "$work"

install() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile pytest==8.4.2 "${@:2}"
}

if [[ -z $wheel ]]; then
    python3 -m pip wheel --quiet --disable-pip-version-check --wheel-dir wheels "$root/client/python"
    wheel=$(echo wheels/*.whl)
fi
install of-wheel mlflow-skinny==3.19.0 pandas
# With nothing on PATH, there is no compiler.
PATH=/none of-wheel/bin/pip install --quiet --disable-pip-version-check --no-index "$wheel"
of-wheel/bin/pytest --quiet -p no:cacheprovider
(($# == 0)) || exit 0

install of-git "git+file://$work/git#subdirectory=client/python"
of-git/bin/pytest --quiet -p no:cacheprovider -k 'known_totals_through_a_crash or program_is_installed'
