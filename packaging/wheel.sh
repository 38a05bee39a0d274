#!/bin/bash
# wheel.sh BUILT VERSION ARCH FOLDER  Packs the module and the program in BUILT, for `make wheel`.
# FOLDER has the source distribution, whose description of the package it takes.
set -euo pipefail
root=$(dirname "$0")/.. built=$1 name=gpu_sampler-$2 folder=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
about=$work/$name.dist-info

install -D -m 644 -t "$work/gpu_sampler" "$root"/client/python/gpu_sampler/{*.py,*.pyi,py.typed}
install "$built/lib_native.so" "$work/gpu_sampler/_native.abi3.so"
install -D "$built/gpu-sampler" "$work/$name.data/scripts/gpu-sampler"
install -D -m 644 -t "$about/licenses" "$root"/LICENSE-*
"$root/packaging/licences.sh" python >"$about/licenses/LICENSE-THIRD-PARTY"
tar -xOf "$folder/$name.tar.gz" "$name/PKG-INFO" >"$about/METADATA"

glibc=$(readelf -V "$built"/{lib_native.so,gpu-sampler} | grep -oP 'GLIBC_2\.\K\d+' | sort -n | tail -n 1)
printf '%s\n' "Wheel-Version: 1.0" "Generator: gpu-sampler" "Root-Is-Purelib: false" \
    "Tag: cp39-abi3-manylinux_2_${glibc}_$3" >"$about/WHEEL"
python3 -m wheel pack --dest-dir "$folder" "$work"
