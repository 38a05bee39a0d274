#!/bin/bash
# slurm.sh [--systemd] DEB [OLDER]  Installs, upgrades and removes the package on a node of a real Slurm.
# With an OLDER package, it only upgrades that one under a hooked job.
# With --systemd it follows the manual, in an emulated machine. Needs what tests/slurm/ needs.
set -euo pipefail
harness=run.sh cases=(package package-with-hooks)
if [[ ${1:-} == --systemd ]]; then
    harness=run-cgroup2.sh cases=(package-by-the-manual package-accounts-by-the-manual)
    shift
fi
deb=$(realpath -e "${1:?usage: $0 [--systemd] DEB [OLDER]}")
older=${2:+$(realpath -e "$2")}
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cp -r tests/slurm/cases "$work"
cp tests/packages/package.py docs/{slurm,jobs,reports,actions}.md "$work/cases"
echo "from . import package" >>"$work/cases/__init__.py"
cp "$deb" "$work/cases/gpu-sampler_old.deb"
dpkg-deb --raw-extract "$deb" "$work/new"
sed -i '/^Version:/s/$/+upgrade/' "$work/new/DEBIAN/control"
dpkg-deb -Znone --build "$work/new" "$work/cases/new.deb" >/dev/null
if [[ $older ]]; then
    cp "$older" "$work/cases/older.deb"
    cases=(package-upgrade)
fi

# Only this run sees the added files among the cluster's cases.
# shellcheck disable=SC2016 # the inner shell expands them
unshare --mount sh -c 'mount --bind "$0" tests/slurm/cases && exec "$@"' "$work/cases" \
    tests/slurm/$harness proxy "${cases[@]}"
