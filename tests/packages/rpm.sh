#!/bin/bash
# rpm.sh RPM  Has rpm install, upgrade and remove the package, in a throwaway copy of this machine. Needs root.
set -euo pipefail
package=$(realpath -e "${1:?usage: $0 RPM}")
[[ ${IS_INSIDE:-} ]] || IS_INSIDE=1 exec unshare --mount --pid --fork "$0" "$package"
work=$(mktemp -d)
trap 'umount --lazy "$work" && rmdir "$work"' EXIT
mount -t tmpfs none "$work"
mkdir "$work"/{upper,work,root}
mount -t overlay overlay -o "lowerdir=/,upperdir=$work/upper,workdir=$work/work" "$work/root"
mount -t proc proc "$work/root/proc"
mount --rbind /dev "$work/root/dev"
cp "$package" "$work/root/package.rpm"

# Only a system of rpms has the C library in rpm's database, so contents.sh checks the requirements.
chroot "$work/root" bash -euc '
    rpm --quiet --install --nodeps /package.rpm
    rpm --verify --nodeps gpu-sampler
    gpu-sampler --once --simulate healthy | grep -q simulated
    gpu-sampler off >/dev/null && gpu-sampler on >/dev/null
    rpm --quiet --upgrade --replacepkgs --nodeps /package.rpm
    rpm --verify --nodeps gpu-sampler
    rpm --erase gpu-sampler'
left=$(cd "$work/upper" && find . -ipath '*gpu?sampler*' ! -type c)
[[ -z $left ]] || { printf 'the package leaves:\n%s\n' "$left" >&2; exit 1; }
echo "ok: rpm installs, upgrades and removes ${package##*/}"
