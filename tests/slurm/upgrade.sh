#!/bin/bash
# upgrade.sh COMMIT  Replaces that release with this tree, file by file, under a running job and step.
# Needs what run.sh needs.
set -euo pipefail
commit=$(git -C "$(dirname "$0")" rev-parse --verify "${1:?usage: $0 COMMIT}^{commit}")
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

older=target/older-$commit
mkdir -p "$older"
git archive "$commit" | tar -xC "$older"
make --silent -C "$older" install PROFILE=dev PREFIX=/opt/stage DESTDIR="$work/older"
make --silent install PROFILE=dev PREFIX=/opt/stage DESTDIR="$work/newer"
mv "$work/newer/opt/stage" "$work/older/opt/stage/newer"
PRODUCT=$work/older/opt/stage tests/slurm/run.sh proxy upgrade
