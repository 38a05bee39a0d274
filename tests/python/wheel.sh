#!/bin/bash
# wheel.sh FOLDER  Has pip build the Python package from a git URL, whose one commit holds the files as they are now.
# PROFILE=dev saves a release build.
set -euo pipefail
folder=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
repository=$(mktemp -d)
trap 'rm -rf "$repository"' EXIT
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")/python
export CARGO_TARGET_DIR SETUPTOOLS_RUST_CARGO_PROFILE=${PROFILE:-release}

git init --quiet --bare "$repository"
git=(git --git-dir "$repository" --work-tree . -c user.name=test -c user.email=test@localhost)
"${git[@]}" add --all
"${git[@]}" commit --quiet --message "The files as they are now"
python3 -m pip wheel --quiet --disable-pip-version-check --wheel-dir "$folder" \
    "git+file://$repository#subdirectory=client/python"
