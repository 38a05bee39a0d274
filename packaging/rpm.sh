#!/bin/bash
# rpm.sh TREE VERSION-RELEASE ARCH FOLDER  Packs the tree, for `make rpm`.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
mkdir -p "$4"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

rpmbuild -bb --quiet --target "$3-linux" "$here/gpu-sampler.spec" \
    --define "_topdir $work" --define "_sourcedir $here" --define "_rpmdir $(realpath "$4")" \
    --define "tree $(realpath "$1")" --define "our_version ${2%-*}" --define "our_release ${2##*-}"
echo "$4/gpu-sampler-$2.$3.rpm"
