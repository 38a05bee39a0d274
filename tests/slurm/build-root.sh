#!/bin/bash
# build-root.sh FOLDER  Installs Debian 13 with Slurm there, unless this same script already has.
set -euo pipefail
root=$1
cmp -s "$0" "$root/built-by" && exit

# shellcheck disable=SC2016 # apt expands it
mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
[[ $mirror ]] || { echo "apt knows no Debian mirror: run apt-get update, or set MIRROR" >&2; exit 1; }

install_packages() {
    set -eu
    cd /tmp
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/fast
    apt-get update
    apt-get install -y --no-install-recommends munge slurmd slurmctld slurmdbd slurm-client \
        slurm-wlm-mysql-plugin slurm-wlm-nvml-plugin mariadb-server \
        busybox hwloc-nox iproute2 patchelf procps python3
    # Only unpacked, because they depend on NVIDIA's driver.
    apt-get download libhwloc-contrib-plugins python3-pynvml
    for package in *.deb; do dpkg-deb --extract "$package" /opt/contrib; done
    rm ./*.deb
    apt-get clean
    useradd --create-home --uid 2000 jobuser
}

rm -rf --one-file-system "$root"
mkdir -p "$root"
# Whatever these mount goes away with their namespace.
private=(unshare --mount --pid --fork --kill-child)
"${private[@]}" --mount-proc debootstrap --variant=minbase --components=main,contrib trixie "$root" "$mirror"
cp /etc/hosts "$root/etc/hosts"
"${private[@]}" chroot "$root" env DEBIAN_FRONTEND=noninteractive LC_ALL=C \
    bash -c "mount -t proc proc /proc; $(declare -f install_packages); install_packages"
cp "$0" "$root/built-by"
