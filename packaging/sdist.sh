#!/bin/bash
# sdist.sh FOLDER  Packs the Python package with the crates that it is built from, for `make sdist`.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A source distribution has its project at the top, so the paths that lead there are moved.
tar -c --exclude=target --exclude=build --exclude='*.egg-info' Cargo.* LICENSE-* client protocol sampler tests | tar -xC "$work"
mv "$work"/client/python/{pyproject.toml,README.md,gpu_sampler} "$work"
sed -i -e 's|"\.\./\.\./|"|' -e 's|^path = "Cargo.toml"|path = "client/python/Cargo.toml"|' "$work/pyproject.toml"
printf '%s\n' 'include Cargo.*' 'graft client' 'graft protocol' 'graft sampler' 'graft tests' >"$work/MANIFEST.in"
python3 -m build --quiet --sdist --outdir "$folder" "$work"
